"""The threshold of BCFS-Net's mask on Fire Smoke."""

from mffl_jax.experiments.sweep_definition import Sweep, threshold_sweep


def get_sweep() -> Sweep:
    published = {
        0.6: "79.45 79.00 68.50",
        0.5: "81.03 80.67 71.00",
        0.4: "83.28 81.66 72.50",
        0.3: "78.42 78.33 67.50",
        0.2: "79.90 79.90 69.50",
    }
    return threshold_sweep("BCFS-Net, Table 7: thresholds on Fire Smoke", "fire_smoke", published)
