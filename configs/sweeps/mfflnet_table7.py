"""MFFLNet against other methods on FSVR, by pre-training and number of frames."""

from mffl_jax.experiments.costs import VIDEO_METHODS
from mffl_jax.experiments.sweep_definition import FROM_SCRATCH, UNIFORMER, Row, Sweep


def get_sweep() -> Sweep:
    k400, eight = {"init.weights": "k400"}, {"data.num_frames": 8}
    rows = [
        Row(
            "MViTv2, from scratch, 16 frames", VIDEO_METHODS["MViTv2"] | FROM_SCRATCH, ("56.30 ± 0.95", "54.30 ± 0.71")
        ),
        Row(
            "VideoSwin, from scratch, 16 frames",
            VIDEO_METHODS["VideoSwin"] | FROM_SCRATCH,
            ("57.08 ± 0.62", "55.68 ± 0.81"),
        ),
        Row(
            "TimeSformer, from scratch, 16 frames",
            VIDEO_METHODS["TimeSformer"] | FROM_SCRATCH,
            ("58.00 ± 1.55", "57.61 ± 2.16"),
        ),
        Row("UniFormerV2, from scratch, 16 frames", UNIFORMER | FROM_SCRATCH, ("59.82 ± 0.13", "58.57 ± 0.43")),
        Row("MFFLNet, from scratch, 16 frames", FROM_SCRATCH, ("60.58 ± 0.18", "59.56 ± 0.99")),
        Row("TimeSformer, K400, 16 frames", VIDEO_METHODS["TimeSformer"] | k400, ("69.89 ± 0.68", "69.34 ± 1.11")),
        Row("VideoSwin, K400, 16 frames", VIDEO_METHODS["VideoSwin"] | k400, ("71.35 ± 1.90", "70.57 ± 2.24")),
        Row("MViTv2, K400, 16 frames", VIDEO_METHODS["MViTv2"] | k400, ("72.41 ± 0.95", "71.30 ± 1.14")),
        Row("UniFormerV2, K400, 16 frames", UNIFORMER | k400, ("78.33 ± 0.88", "77.86 ± 0.98")),
        Row("MFFLNet, K400, 16 frames", k400, ("78.66 ± 0.89", "78.26 ± 0.94")),
        Row("UniFormerV2, K710, 8 frames", UNIFORMER | eight, ("77.31 ± 0.18", "76.70 ± 0.26")),
        Row("UniFormerV2, K710, 16 frames", UNIFORMER, ("78.01 ± 0.08", "77.46 ± 0.10")),
        Row("MFFLNet, K710, 8 frames", eight, ("78.70 ± 0.21", "78.26 ± 0.31")),
        Row("MFFLNet, K710, 16 frames", {}, ("79.54 ± 0.19", "79.22 ± 0.15")),
    ]
    return Sweep("MFFLNet, Table 7: other methods on FSVR", "fsvr", rows)
