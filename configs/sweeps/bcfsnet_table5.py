"""The threshold of BCFS-Net's mask on BoWFire."""

from mffl_jax.experiments.sweep_definition import Sweep, threshold_sweep


def get_sweep() -> Sweep:
    published = {
        0.6: "84.50 84.44 86.50",
        0.5: "89.00 88.89 77.61",
        0.4: "86.60 86.66 73.21",
        0.3: "84.38 84.44 68.80",
        0.2: "82.31 82.22 64.49",
    }
    return threshold_sweep("BCFS-Net, Table 5: thresholds on BoWFire", "bowfire", published)
