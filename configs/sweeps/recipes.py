"""The paper prints one learning rate and its code applies another; no log says which gave the tables."""

from mffl_jax.experiments.sweep_definition import MFFLNET_COLUMNS, Row, Sweep


def get_sweep() -> Sweep:
    published = ("79.54 ± 0.19", "79.22 ± 0.15")
    rows = [
        Row("Printed rate, 2e-5", {}, published),
        Row("Released rate, 2e-5 x 4/256", {"train.learning_rate": 3.125e-7}, published),
        Row("Printed rate, identity start", {"model.zero_shortcut": True}),
        Row("Improved", {}, config="fsvr_improved"),
    ]
    return Sweep(
        "MFFLNet: training recipes on FSVR", "fsvr", rows, MFFLNET_COLUMNS | {"Balanced accuracy": "balanced_accuracy"}
    )
