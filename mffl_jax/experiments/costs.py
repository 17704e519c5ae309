"""The methods of the papers' tables, and their costs, measured here beside the published figures."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from mffl_jax.config import did_you_mean, flatten, load_config
from mffl_jax.errors import UserError
from mffl_jax.experiments.benchmark import measure_step

_log = logging.getLogger(__name__)
_FSVR_TRAINING_CLIPS = 6000
# Parameters (M), "GFLOPs", seconds for an epoch and milliseconds for a test clip, on two V100s.
_TABLE_9: dict[str, Sequence[object]] = {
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
# The overrides that make each method of the papers' tables. The others are known only by their published figures.
VIDEO_METHODS: dict[str, dict[str, Any]] = {
    **{name: {"model.name": name.lower()} for name in ("MViTv2", "VideoSwin", "TimeSformer", "UniFormerV2")},
    "MFFLNet": {},
    "TimeSformer, divided": {"model.name": "timesformer_divided"},
    "I3D": {"model.name": "i3d"},
}
IMAGE_METHODS: dict[str, dict[str, Any]] = {
    "VGG16": {"model.name": "vgg16", "model.dfm": False, "model.wsm": False},
    **{
        name: {"model.name": name.lower()}
        for name in ("DenseNet121", "ResNet50", "Xception", "InceptionV3", "EfficientNetB0")
    },
    "BCFS-Net": {},
}

Table = list[list[object]]


def cost_tables(overrides: Sequence[str]) -> Iterator[Table]:
    """An override of a network's field applies to the networks that have it, and data.num_frames to video."""
    for_images = [override for override in overrides if _field(override) != "data.num_frames"]
    video, images = _configs("fsvr", VIDEO_METHODS, overrides), _configs("fire_smoke", IMAGE_METHODS, for_images)
    known = {field for config in (*video.values(), *images.values()) for field in flatten(config)}
    for field in map(_field, overrides):
        if field == "model.name":
            raise UserError("The cost tables choose their own networks. For one network, use --job train or infer.")
        if field not in known:
            raise UserError(f"No network of the cost tables has the field {field}. {did_you_mean(field, known)}")
    yield _mfflnet_table9(_measure(video, ("infer", "train")))
    yield _bcfsnet_table4(_measure(images, ("infer",)))


def _mfflnet_table9(measured: Mapping[str, Any]) -> Table:
    """The paper's "GFLOPs" are the multiply-adds of two test views."""
    names = ("parameters (M)", "multiply-adds (G)", "epoch (s)", "test clip (ms)")
    rows: Table = [["MFFLNet, Table 9", *(cell for name in names for cell in (name, "paper"))]]
    for name in VIDEO_METHODS:
        ours, published = ["-"] * 4, _TABLE_9.get(name, ["-"] * 4)
        if name in measured:
            parameters, operations, inference, training = measured[name]
            epoch = _FSVR_TRAINING_CLIPS / training
            ours = [f"{parameters:.2f}", f"{2 * operations:.0f}", f"{epoch:.0f}", f"{2000 / inference:.1f}"]
        rows.append([name, *(cell for pair in zip(ours, published, strict=True) for cell in pair)])
    return rows


def _bcfsnet_table4(measured: Mapping[str, Any]) -> Table:
    rows: Table = [["BCFS-Net, Table 4", "parameters (M)", "paper", "multiply-adds (G)", "test image (ms)"]]
    for name, published in _TABLE_4.items():
        if name in measured:
            parameters, operations, inference = measured[name]
            rows.append([name, f"{parameters:.2f}", published, f"{operations:.2f}", f"{1000 / inference:.2f}"])
        else:
            rows.append([name, "-", published, "-", "-"])
    return rows


def _field(override: str) -> str:
    return override.removeprefix("--config.").partition("=")[0]


def _configs(base: str, methods: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, ConfigDict]:
    configs = {}
    for name, settings in methods.items():
        own = [f"--config.{field}={value}" for field, value in settings.items()]
        if name == "MFFLNet":
            own += [override for override in overrides if _field(override).startswith("model.block")]
        fields = set(flatten(load_config(base, own))) - {"model.name", "model.block"}
        configs[name] = load_config(base, [*own, *(override for override in overrides if _field(override) in fields)])
    return configs


def _measure(configs: Mapping[str, ConfigDict], jobs: Sequence[str]) -> dict[str, tuple[float, ...]]:
    """Parameters (M), multiply-adds (G), and each job's examples a second."""
    measured, failures = {}, {}
    for name, config in configs.items():
        try:
            results = [measure_step(config, job) for job in jobs]
        except UserError as error:
            # One network may lack its library, memory or pixels. The others still have their rows.
            failures[name] = error
        else:
            counts = results[0]["parameters"] / 1e6, results[0]["multiply_adds"] / 1e9
            measured[name] = (*counts, *(result["examples_per_s"] for result in results))
        jax.clear_caches()
    for name, failure in failures.items():
        if not measured:
            raise failure
        _log.warning("%s was not measured. %s", name, failure)
    return measured
