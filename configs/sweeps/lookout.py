"""What a lookout gains from earlier frames, from MFFL, and from a second look by CLIP."""

from typing import Any

from mffl_jax.experiments.sweep_definition import Row, Sweep


def get_sweep() -> Sweep:
    networks: dict[str, dict[str, Any]] = {
        "No earlier frames": {"data.num_frames": 1},
        "Plain differences": {},
        "MFConv3D with FSTFL": {"model.mffl": True},
    }
    rows = [
        Row(name + ", second look" * second_look, {"data.folds": 3, **overrides}, second_look=second_look)
        for name, overrides in networks.items()
        for second_look in (False, True)
    ]
    return Sweep("The lookout, in three folds by site", "lookout", rows, {}, seeds=1, alarms=True)
