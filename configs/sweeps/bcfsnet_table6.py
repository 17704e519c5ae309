"""The threshold of BCFS-Net's mask on Outdoor Fire."""

from mffl_jax.experiments.sweep_definition import Sweep, threshold_sweep


def get_sweep() -> Sweep:
    published = {
        0.6: "94.50 95.95 89.00",
        0.5: "96.14 96.46 90.17",
        0.4: "97.77 96.46 89.87",
        0.3: "96.50 96.96 91.63",
        0.2: "95.32 95.32 91.86",
    }
    return threshold_sweep("BCFS-Net, Table 6: thresholds on Outdoor Fire", "outdoor_fire", published)
