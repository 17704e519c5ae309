"""MFFLNet against other methods on the three splits of LFVR."""

from mffl_jax.experiments.costs import VIDEO_METHODS
from mffl_jax.experiments.sweep_definition import Row, Sweep


def get_sweep() -> Sweep:
    # The paper does not say what these baselines started from. Each has published Kinetics-400 weights.
    k400 = {"init.weights": "k400"}
    rows = [
        Row("TimeSformer, 32 frames", VIDEO_METHODS["TimeSformer"] | k400, ("85.67", "81.14")),
        Row("VideoSwin, 32 frames", VIDEO_METHODS["VideoSwin"] | k400, ("89.40", "86.41")),
        Row("I3D, 32 frames", VIDEO_METHODS["I3D"] | k400, ("89.64", "86.76")),
        Row("LGAE, 32 frames", None, ("91.27", "88.93")),
        Row("MFFLNet, 16 frames", {"data.num_frames": 16}, ("95.34", "95.17")),
        Row("MFFLNet, 32 frames", {}, ("95.64", "95.46")),
    ]
    # The paper does not say which F1 it reports, so its figure may belong beside either.
    columns = {"Accuracy": "accuracy", "F1 (macro)": "macro_f1", "F1 (fire)": "fire_f1"}
    return Sweep("MFFLNet, Table 8: other methods on LFVR", "lfvr", rows, columns, seeds=1, folds=(1, 2, 3))
