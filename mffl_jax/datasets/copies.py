"""Finds what must stay in one split: copies, near copies, variants of a picture, and files of one source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import PurePosixPath

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mffl_jax.datasets.looks import ALIKE, Looks, joined, matches
from mffl_jax.labels.names import source_key
from mffl_jax.media.preprocessing import resize

# Of 63 bits. Resizing and recompression move a few; unrelated pictures differ in about 31.
NEAR = 8
_NEAR_MIRRORED = 4  # stricter, since mirror images give unrelated pictures more chances to meet
_PART = 21  # bits in a third of a hash
_FLIPS = [sum(1 << bit for bit in bits) for count in range(NEAR // 3 + 1) for bits in combinations(range(_PART), count)]


@dataclass(frozen=True, slots=True)
class Appearance:
    first: int  # the perceptual hash of the first frame
    mirrored: int  # and of its mirror image
    looks: np.ndarray  # of all the frames

    @classmethod
    def of(cls, first: np.ndarray, frames: Looks) -> Appearance:
        return cls(perceptual_hash(first), perceptual_hash(cv2.flip(first, 1)), frames.array())


def related_groups(items: Sequence[Appearance], names: Sequence[str], sources: Sequence[str | None]) -> list[int]:
    """A group number for each item. Items that share a source, a picture or a frame share one."""
    count, firsts = len(items), [item.first for item in items]
    group = copy_groups(firsts, [source and source_key(source) for source in sources])
    both = copy_groups([*firsts, *(item.mirrored for item in items)], near=_NEAR_MIRRORED)
    group = _join(group, *_same_key(both.astype(str).tolist()) % count)
    group = _join(group, *_same_key(_originals(names)))
    frames, owners = joined([item.looks for item in items])
    (keys,) = np.nonzero(frames["key"])
    for left, right in matches(frames[keys], frames, ALIKE):
        group = _join(group, owners[keys[left]], owners[right])
    return group.tolist()


def _originals(names: Sequence[str]) -> list[str | None]:
    """Roboflow names each cropped, turned or tinted variant of `a.jpg` like `a_jpg.rf.<hash>.jpg`."""
    parts = [re.split(r"\.rf\.[0-9a-z]", PurePosixPath(name).name.lower()) for name in names]
    keys = [re.sub(r"[\W_]+", "_", first) for first, *_ in parts]
    varied = {key for key, pieces in zip(keys, parts, strict=True) if len(pieces) > 1}
    return [key if key in varied else None for key in keys]


def _same_key(keys: Sequence[str | None]) -> np.ndarray:
    """[2, N]: each position that has a key, and the first with that key."""
    first: dict[str, int] = {}
    return np.array([(i, first.setdefault(key, i)) for i, key in enumerate(keys) if key], int).reshape(-1, 2).T


def perceptual_hash(frame: np.ndarray) -> int:
    """Whether each of the lowest spatial frequencies is above their median."""
    small = resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), 32, 32, antialias=True)
    frequencies = cv2.dct(small.astype(np.float32))[:8, :8].ravel()[1:]
    # The margin keeps rounding noise from deciding the bits of a plain picture.
    return int.from_bytes(np.packbits(frequencies > np.median(frequencies) + 0.01).tobytes())


def copy_groups(hashes: Sequence[int], sources: Sequence[str | None] = (), near: int = NEAR) -> np.ndarray:
    """A group number for each item. Items that look alike, or name the same source, share one."""
    unique, node_of = np.unique(np.array(hashes, np.uint64), return_inverse=True)
    group = np.arange(len(unique))
    for left, right in _near_pairs(unique, near):
        group = _join(group, left, right)
    return _join(group, *node_of[_same_key(sources)])[node_of]


def _near_pairs(hashes: np.ndarray, limit: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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
                near = np.bitwise_count(in_order[left] ^ in_order[right]) <= limit
                yield order[left[near]], order[right[near]]
                right += 1


def _join(group: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if (group[left] == group[right]).all():
        return group
    links = coo_array((np.ones(len(left), bool), (group[left], group[right])), shape=(len(group), len(group)))
    return connected_components(links, directed=False)[1][group]
