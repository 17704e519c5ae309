"""What each part of MFFL adds."""

from mffl_jax.experiments.sweep_definition import Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("Baseline", {"model.mffl_blocks": ()}, ("77.40 ± 0.39", "76.95 ± 0.48")),
        Row("FSTFL", {"model.mfconv3d": False}, ("78.46 ± 0.27", "78.08 ± 0.27")),
        Row("FSTFL + MFConv3D", {}, ("79.54 ± 0.19", "79.22 ± 0.15")),
    ]
    return Sweep("MFFLNet, Table 6: components of MFFL on FSVR", "fsvr", rows)
