"""The papers' cost tables, measured here beside the published figures."""

from collections.abc import Sequence

from mffl_jax.config import load_config
from mffl_jax.experiments.benchmark import measure_step

_FSVR_TRAINING_CLIPS = 6000
# Parameters (M), "GFLOPs", seconds for an epoch and milliseconds for a test clip, on two V100s.
_TABLE_9 = {
    "MViTv2": (50.92, 185, 641, 60),
    "VideoSwin": (87.64, 282, 385, 58),
    "TimeSformer": (85.80, 563, 1133, 136),
    "UniFormerV2": (123.74, 652, 732, 82),
    "MFFLNet": (99.32, 644, 710, 80),
}
# The column headed "FLOPs", which holds parameters (M).
_TABLE_4 = {
    **{"VGG16": 14.82, "DenseNet121": 7.16, "ResNet50": 23.58, "Xception": 21.12, "InceptionV3": 21.94},
    **{
        "EfficientNetB0": 15.73,
        "MVMNet": 7.24,
        "DarkC-DCN": 53.06,
        "Transformer": 99.03,
        "TransFire": 103.38,
    },
    "BCFS-Net": 7.24,
}
_OURS = {
    "UniFormerV2": ("fsvr", "model.name=uniformerv2"),
    "MFFLNet": ("fsvr",),
    "VGG16": ("fire_smoke", "model.name=vgg16", "model.dfm=False", "model.wsm=False"),
    "BCFS-Net": ("fire_smoke",),
}


def mfflnet_table9(overrides: Sequence[str]) -> list[list[object]]:
    """The paper's "GFLOPs" are the multiply-adds of two test views."""
    names = ("parameters (M)", "multiply-adds (G)", "epoch (s)", "test clip (ms)")
    rows: list[list[object]] = [["MFFLNet, Table 9", *(cell for name in names for cell in (name, "paper"))]]
    for name, published in _TABLE_9.items():
        ours = ["-"] * 4
        if name in _OURS:
            parameters, operations, training, inference = _measure(name, overrides)
            epoch = _FSVR_TRAINING_CLIPS / training
            ours = [f"{parameters:.2f}", f"{2 * operations:.0f}", f"{epoch:.0f}", f"{2000 / inference:.1f}"]
        rows.append([name, *(cell for pair in zip(ours, published, strict=True) for cell in pair)])
    return rows


def bcfsnet_table4(overrides: Sequence[str]) -> list[list[object]]:
    rows: list[list[object]] = [
        ["BCFS-Net, Table 4", "parameters (M)", "paper", "multiply-adds (G)", "test image (ms)"]
    ]
    for name, published in _TABLE_4.items():
        if name in _OURS:
            parameters, operations, _, inference = _measure(name, overrides)
            rows.append([name, f"{parameters:.2f}", published, f"{operations:.2f}", f"{1000 / inference:.2f}"])
        else:
            rows.append([name, "-", published, "-", "-"])
    return rows


def _measure(name: str, overrides: Sequence[str]) -> tuple[float, float, float, float]:
    base, *settings = _OURS[name]
    config = load_config(base, [*(f"--config.{setting}" for setting in settings), *overrides])
    inference = measure_step(config, "infer")
    training = measure_step(config, "train")["examples_per_s"] if base == "fsvr" else 0.0
    return (
        inference["parameters"] / 1e6,
        inference["multiply_adds"] / 1e9,
        training,
        inference["examples_per_s"],
    )
