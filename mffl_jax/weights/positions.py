"""Resamples a ViT's position embeddings for another size of frame or length of clip."""

import math
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mffl_jax.weights.spec import Variables


def with_positions_for(variables: Variables, shapes: Any) -> Variables:
    """Any other difference from `shapes` stays, for the caller to refuse."""
    flat, wanted = flatten_dict(variables), flatten_dict(shapes)
    for path, resample in (
        (("params", "embedding", "positions"), _in_space),
        (("params", "frame_positions"), _in_time),
    ):
        if path in flat and path in wanted and flat[path].ndim == 2 and len(flat[path]) != wanted[path].shape[0]:
            flat[path] = resample(flat[path], wanted[path].shape[0])
    return unflatten_dict(flat)


def _in_space(table: np.ndarray, rows: int) -> np.ndarray:
    """Bicubic, with antialiasing, as timm does it. The first row is the class token's."""
    before, after = (math.isqrt(count - 1) for count in (len(table), rows))
    if (before**2 + 1, after**2 + 1) != (len(table), rows):
        return table
    grid = jax.image.resize(table[1:].reshape(before, before, -1), (after, after, table.shape[1]), "cubic")
    return np.concatenate([table[:1], np.reshape(grid, (after**2, -1))])


def _in_time(table: np.ndarray, frames: int) -> np.ndarray:
    """Rows repeat or are skipped, as in transformers' TimeSformer."""
    return table[np.arange(frames) * len(table) // frames]
