"""MFFLNet against its baselines on FSVR, with and without pre-training."""

from mffl_jax.experiments.costs import VIDEO_METHODS
from mffl_jax.experiments.sweep_definition import FROM_SCRATCH, UNIFORMER, Row, Sweep


def get_sweep() -> Sweep:
    rows = [
        Row("MViTv2, from scratch", VIDEO_METHODS["MViTv2"] | FROM_SCRATCH, ("56.30 ± 0.95", "54.30 ± 0.71")),
        Row("UniFormerV2, from scratch", UNIFORMER | FROM_SCRATCH, ("59.82 ± 0.13", "58.57 ± 0.43")),
        Row("MFFLNet, from scratch", FROM_SCRATCH, ("60.58 ± 0.18", "59.56 ± 0.99")),
        Row("UniFormerV2, K710", UNIFORMER, ("78.01 ± 0.08", "77.46 ± 0.10")),
        Row("MFFLNet, K710", {}, ("79.54 ± 0.19", "79.22 ± 0.15")),
    ]
    return Sweep("MFFLNet, Table 4: baselines on FSVR", "fsvr", rows)
