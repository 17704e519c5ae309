"""A lookout's input: a still, after earlier stills of the same view that are moved and exposed to match it.

Training and alarms both make it here.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from mffl_jax.media.preprocessing import resize, resize_short_side

SCAN = "scan"  # the `resize` of a model that takes these clips, at any size, and gives a map
SIDE = 480  # larger stills are reduced to this short side
STEP_SECONDS = 50.0  # stills closer than this are one moment, and stills "a minute apart" never are
_ENOUGH_SECONDS = 150.0  # a young plume hardly changes in less
_SPARE_SECONDS = 400.0  # kept beyond the longest lag, for cameras that send a still every few minutes

_TRACKING_SIDE, _GRID = 240, 12
_FAINTEST_CORNER, _FEWEST_CORNERS, _AGREEING_SHARE = 2e-4, 10, 0.25
_ALIKE = 0.5  # the least correlation of a corner with its match
_SHAKE = 0.04  # of the short side; a picture that has moved further is another view
_STEADY_PIXELS = 0.15
_LEVELS, _FEWEST_AT_A_LEVEL = 16, 20


def lags(num_frames: int) -> list[float]:
    """How many seconds old each earlier frame should be, oldest first: ..., 9 minutes, 3 and 1."""
    return [60.0 * 3**power for power in reversed(range(num_frames - 1))]


def oldest_useful(num_frames: int) -> float:
    return max(lags(num_frames), default=0) + _SPARE_SECONDS


def reduced(frame: np.ndarray, side: int = SIDE) -> np.ndarray:
    return resize_short_side(frame, side, antialias=True) if min(frame.shape[:2]) > side else frame


@dataclass(eq=False)
class Still:
    time: float
    load: Callable[[], np.ndarray]  # a call, because most earlier stills are never looked at

    @cached_property
    def full(self) -> np.ndarray:
        return self.load()

    @cached_property
    def pixels(self) -> np.ndarray:
        return reduced(self.full)

    @cached_property
    def relief(self) -> np.ndarray:
        """Local contrast, which a change of exposure leaves alone."""
        grey = reduced(cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY), _TRACKING_SIDE).astype(np.float32)
        return (128 + 400 * (grey - (mean := cv2.blur(grey, (9, 9)))) / (mean + 24)).clip(0, 255).astype(np.uint8)

    @cached_property
    def corners(self) -> np.ndarray:
        """[N, 2] in `relief`: the best of each square of a grid, so that no mast or caption outvotes the land."""
        strength = cv2.cornerMinEigenVal(self.relief, 5)
        height, width = (max(side // _GRID, 1) for side in strength.shape)
        found = []
        # The outer squares hold captions and the lens's rim, which stay when the view changes.
        for top in range(height, len(strength) - 2 * height + 1, height):
            for left in range(width, strength.shape[1] - 2 * width + 1, width):
                _, best, _, (x, y) = cv2.minMaxLoc(strength[top : top + height, left : left + width])
                found += [(left + x, top + y)] * (best > _FAINTEST_CORNER)
        return np.array(found, np.float32).reshape(-1, 2)


@dataclass(frozen=True)
class Comparison:
    now: Still
    earlier: list[tuple[Still, np.ndarray]]  # oldest first, each with its `_motion`

    def clip(self, full: bool = False) -> np.ndarray:
        """uint8 [T, H, W, 3], with the newest frame last."""
        now = self.now.full if full else self.now.pixels
        matched = {
            still: _matched(still.full if full else still.pixels, now, motion * [1, 1, len(now)])
            for still, motion in dict(self.earlier).items()
        }
        return np.stack([*(matched[still] for still, _ in self.earlier), now])


def compare(now: Still, history: Sequence[Still], wanted: Sequence[float]) -> Comparison | None:
    """For each wanted age, takes the nearest still that shows the same view. None if that view is too new."""
    oldest = max(wanted, default=0) + _SPARE_SECONDS
    ages = {still: age for still in history if STEP_SECONDS <= (age := now.time - still.time) <= oldest}
    motions: dict[Still, np.ndarray | None] = {}
    chosen = []
    for lag in wanted:
        for still in sorted(ages, key=lambda still: abs(math.log(ages[still] / lag))):
            if still not in motions:
                motions[still] = _motion(now, still)
            if (motion := motions[still]) is not None:
                chosen.append((still, motion))
                break
        if not chosen or ages[chosen[0][0]] < min(_ENOUGH_SECONDS, 0.9 * wanted[0]):
            return None
    return Comparison(now, chosen)


def _motion(now: Still, earlier: Still) -> np.ndarray | None:
    """The [2, 3] map from places in `now` to those in `earlier`, with its shift in frame heights."""
    if now.full.shape != earlier.full.shape or len(now.corners) < _FEWEST_CORNERS:
        return None
    moved, tracked, _ = cv2.calcOpticalFlowPyrLK(
        now.relief, earlier.relief, now.corners, now.corners.copy(), winSize=(13, 13), maxLevel=2
    )
    # A tracker stays put where it finds nothing, which would pass for a steady camera.
    here, there = _patches(now.relief, now.corners), _patches(earlier.relief, moved)
    tracked = (tracked.ravel() > 0) & ((here * there).sum(axis=1) > _ALIKE)
    if tracked.sum() < _FEWEST_CORNERS:
        return None
    motion, agreeing = cv2.estimateAffinePartial2D(now.corners[tracked], moved[tracked], ransacReprojThreshold=0.5)
    if motion is None or agreeing.sum() < max(_FEWEST_CORNERS, _AGREEING_SHARE * len(now.corners)):
        return None
    if _furthest(motion, now.relief) > _SHAKE * min(now.relief.shape):
        return None
    return motion / [1, 1, len(now.relief)]


def _patches(relief: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[N, 81], of unit length, so that the product of two is their correlation."""
    around = (np.indices((9, 9), np.float32) - 4).reshape(2, 1, -1)
    patches = cv2.remap(relief, places[:, :1] + around[1], places[:, 1:] + around[0], cv2.INTER_LINEAR) - 128.0
    return patches / np.linalg.norm(patches, axis=1, keepdims=True).clip(1)


def _furthest(motion: np.ndarray, frame: np.ndarray) -> float:
    """How far it moves any of the frame's corners."""
    height, width = frame.shape[:2]
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    return float(np.hypot(*(motion @ corners - corners[:2])).max())


def _matched(earlier: np.ndarray, now: np.ndarray, motion: np.ndarray) -> np.ndarray:
    # Moving a picture also softens it, so a steady camera's is left in place.
    if _furthest(motion, now) > _STEADY_PIXELS:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        earlier = cv2.warpAffine(earlier, motion, now.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    before, after = (resize(frame, 60, 80).reshape(-1, 3).astype(int) for frame in (earlier, now))
    return cv2.LUT(earlier, np.stack([_tone_curve(before[:, c], after[:, c]) for c in range(3)], axis=-1)[None])


def _tone_curve(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """What became of each grey level. It goes by medians, so that smoke is not taken for a change of exposure."""
    band = before * _LEVELS // 256
    counts = np.bincount(band, minlength=_LEVELS)
    changes = (after - before)[np.lexsort((after - before, band))]
    common = counts >= _FEWEST_AT_A_LEVEL
    levels = np.bincount(band, before, _LEVELS)[common] / counts[common]
    medians = changes[(counts.cumsum() - counts // 2 - 1)[common]]
    return (np.arange(256) + np.interp(np.arange(256), levels, medians)).round().clip(0, 255).astype(np.uint8)
