"""Chooses the one frame of a window that each tile is judged on."""

from collections.abc import Sequence

import cv2
import numpy as np

from mffl_jax.detection.tiles import masked, region
from mffl_jax.labels.boxes import Box
from mffl_jax.media.frames import Frame
from mffl_jax.media.preprocessing import resize_short_side

CANDIDATES = 8
_SIDE = 224
_LEAST_GAIN = 3  # levels of glow; noise gives less


def flaring_frames(frames: Sequence[Frame], boxes: Sequence[Box], ignored: Sequence[Box]) -> list[int]:
    """Flames flicker, and a small one shows best at its height. Where nothing flares, the newest frame knows most."""
    candidates = sorted(set(np.linspace(0, len(frames) - 1, CANDIDATES).round().astype(int).tolist()))
    glows = [_glow(resize_short_side(frames[i].pixels(_SIDE), _SIDE, antialias=True), ignored) for i in candidates]
    newest = max(range(len(candidates)), key=lambda i: (not frames[candidates[i]].damaged, i))
    # A stream may change its size within a window.
    glows = [cv2.resize(glow, glows[newest].shape[::-1]) for glow in glows]
    usual = np.sort(glows, axis=0)[(len(glows) - 1) // 2]
    flares = [cv2.subtract(glow, usual) for glow in glows]
    heights = np.array([[region(flare, box).max() for box in boxes] for flare in flares], float)
    heights[newest] += _LEAST_GAIN
    return [candidates[i] for i in heights.argmax(axis=0)]


def _glow(pixels: np.ndarray, ignored: Sequence[Box]) -> np.ndarray:
    """How bright, and how much redder than blue."""
    red, _, blue = cv2.split(masked(pixels, ignored))
    return cv2.blur(cv2.multiply(cv2.subtract(red, blue), red, scale=1 / 255), (5, 5))
