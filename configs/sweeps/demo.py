"""Table 6 in small, on the demo's synthetic clips."""

from mffl_jax.experiments.sweep_definition import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("Baseline", {"model.mffl_blocks": ()}),
        Row("FSTFL", {"model.mfconv3d": False}),
        Row("FSTFL + MFConv3D", {}),
    ]
    return Sweep("Components of MFFL on the synthetic demo", "demo", rows, seeds=1)
