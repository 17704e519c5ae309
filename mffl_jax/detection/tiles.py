"""Covers a whole frame with the square pictures that the networks take."""

import math
from collections.abc import Sequence

import numpy as np

from mffl_jax.labels.boxes import Box
from mffl_jax.media.preprocessing import Preprocessing, resize

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)

_STRETCH = 1.15  # a tile may be squeezed by this much, if that saves another
_OVERLAP = 1.2  # finer tiles are this much larger than their pitch, so that a fire on a seam is whole in one
_MOST_IN_A_LINE = 16
MASK_GREY = 114
_LEAST_EVIDENCE, _SHARE_OF_PEAK = 0.1, 0.5


def tile_boxes(height: int, width: int, level: int) -> list[Box]:
    """Level 0 is the squeezed frame, 1 is squares as tall as the frame, and n adds n rows of smaller ones."""
    if level == 0:
        return [WHOLE]
    boxes = []
    for rows in sorted({1, level}):
        side = min(height, width) * (1 if rows == 1 else _OVERLAP / rows)
        pitch = side * _STRETCH if rows == 1 else side / _OVERLAP
        down, across = (_spans(side / length, pitch / length) for length in (height, width))
        boxes += [(left, top, right, bottom) for top, bottom in down for left, right in across]
    return boxes


def _spans(side: float, pitch: float) -> list[tuple[float, float]]:
    count = min(math.ceil(1 / pitch - 0.1), _MOST_IN_A_LINE)
    side = max(side, 1 / count)
    return [(float(start), min(float(start) + side, 1.0)) for start in np.linspace(0, 1 - side, count)]


def region(frame: np.ndarray, box: Box) -> np.ndarray:
    """A view of at least one pixel."""
    height, width = frame.shape[:2]
    left, top = min(round(box[0] * width), width - 1), min(round(box[1] * height), height - 1)
    return frame[top : max(round(box[3] * height), top + 1), left : max(round(box[2] * width), left + 1)]


def box_of_evidence(evidence: np.ndarray, tile: Box) -> Box | None:
    """Around the cells of a tile's [h, w] map that have a good part of its highest value. None if that is low."""
    if evidence.max() < _LEAST_EVIDENCE:
        return None
    rows, columns = np.nonzero(evidence >= _SHARE_OF_PEAK * evidence.max())
    cells = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]]) / evidence.shape[::-1]
    left, top, right, bottom = (tile[:2] + cells * np.subtract(tile[2:], tile[:2])).ravel().tolist()
    return left, top, right, bottom


def enclosing(boxes: Sequence[Box]) -> Box:
    left, top, right, bottom = zip(*boxes, strict=True)
    return round(min(left), 4), round(min(top), 4), round(max(right), 4), round(max(bottom), 4)


def overlaps(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def around(centre: tuple[float, float], pixels: float, frame: np.ndarray) -> Box:
    """A square of this side, moved and shrunk as far as it must be to lie in the frame."""
    sides = min(pixels, *frame.shape[:2]) / np.array(frame.shape[1::-1])
    left, top = (centre - sides / 2).clip(0, 1 - sides).tolist()
    return left, top, left + float(sides[0]), top + float(sides[1])


def masked(frame: np.ndarray, ignored: Sequence[Box]) -> np.ndarray:
    if ignored:
        frame = frame.copy()
        for box in ignored:
            region(frame, box)[:] = MASK_GREY
    return frame


def cut_tiles(
    frame: np.ndarray, boxes: Sequence[Box], ignored: Sequence[Box], preprocessing: Preprocessing
) -> np.ndarray:
    """[len(boxes), size, size, 3], each resized as in the model's training."""
    frame = masked(frame, ignored)
    size, antialias = preprocessing.size, preprocessing.resize == "squeeze"
    return np.stack([resize(region(frame, box), size, size, antialias) for box in boxes])
