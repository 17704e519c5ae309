"""Finds exact and near copies by a perceptual hash."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mffl_jax.media.preprocessing import resize

# Of 63 bits. Resizing and recompression move a few; unrelated pictures differ in about 31.
NEAR = 8
_PART = 21  # bits in a third of a hash
_FLIPS = [sum(1 << bit for bit in bits) for count in range(NEAR // 3 + 1) for bits in combinations(range(_PART), count)]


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
    for left, right in _near_pairs(unique):
        group = _join(group, left, right)
    first: dict[str, int] = {}
    pairs = [(node, first.setdefault(s, node)) for node, s in zip(node_of, sources, strict=False) if s]
    return _join(group, *np.array(pairs, int).reshape(-1, 2).T)[node_of]


def _near_pairs(hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Near hashes differ in at most two bits of one of their thirds, so only such hashes are compared."""
    for shift in range(1, 64, _PART):  # the lowest bit is padding
        thirds = (hashes >> shift).astype(np.int64) % 2**_PART
        order = np.argsort(thirds)
        thirds, in_order = thirds[order], hashes[order]
        starts = np.bincount(thirds + 1, minlength=2**_PART + 1).cumsum()
        for flip in _FLIPS:
            (left,) = np.nonzero(thirds ^ flip >= thirds)
            right, ends = starts[thirds[left] ^ flip], starts[(thirds[left] ^ flip) + 1]
            while (more := right < ends).any():
                left, right, ends = left[more], right[more], ends[more]
                near = np.bitwise_count(in_order[left] ^ in_order[right]) <= NEAR
                yield order[left[near]], order[right[near]]
                right += 1


def _join(group: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if (group[left] == group[right]).all():
        return group
    links = coo_array((np.ones(len(left), bool), (group[left], group[right])), shape=(len(group), len(group)))
    return connected_components(links, directed=False)[1][group]
