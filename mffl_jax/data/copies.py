"""Finds exact and near copies by a perceptual hash."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mffl_jax.data.preprocessing import resize

# Of 63 bits. Resizing and recompression move a few; unrelated pictures differ in about 31.
NEAR = 8
_ROWS_AT_ONCE = 64


def perceptual_hash(frame: np.ndarray) -> int:
    """Whether each of the lowest spatial frequencies is above their median."""
    small = resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), 32, 32, antialias=True)
    frequencies = cv2.dct(small.astype(np.float32))[:8, :8].ravel()[1:]
    # The margin keeps rounding noise from deciding the bits of a plain picture.
    return int.from_bytes(np.packbits(frequencies > np.median(frequencies) + 0.01).tobytes())


def copy_groups(hashes: Sequence[int], sources: Sequence[str | None] = ()) -> np.ndarray:
    """A group number for each item. Items that look alike, or name the same source, share one."""
    unique, node_of = np.unique(np.array(hashes, np.uint64), return_inverse=True)
    group = np.arange(len(unique))
    for start in range(0, len(unique), _ROWS_AT_ONCE):
        distances = np.bitwise_count(unique[start : start + _ROWS_AT_ONCE, None] ^ unique[start:])
        rows, columns = np.divmod(np.flatnonzero(distances <= NEAR), distances.shape[1])
        group = _join(group, rows + start, columns + start)
    first: dict[str, int] = {}
    pairs = [(node, first.setdefault(s, node)) for node, s in zip(node_of, sources, strict=False) if s]
    return _join(group, *np.array(pairs, int).reshape(-1, 2).T)[node_of]


def _join(group: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if (group[left] == group[right]).all():
        return group
    links = coo_array((np.ones(len(left), bool), (group[left], group[right])), shape=(len(group), len(group)))
    return connected_components(links, directed=False)[1][group]
