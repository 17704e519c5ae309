"""How a clip becomes a model's input: the paper's frame sampling, resizing and centre crop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from mffl_jax.media.shrinking import shape_at

CLIP_SECONDS = 2.0  # the length of FSVR's clips, and so of what `cut` writes and `predict` judges


@dataclass(frozen=True)
class Preprocessing:
    """The settings that travel with a model's weights."""

    num_frames: int
    size: int
    resize: str  # "crop": short side to `size`, then the centre; "squeeze": the whole frame, antialiased
    test_views: int

    @classmethod
    def of(cls, data: Any) -> Preprocessing:
        """From a config's `data` section."""
        return cls(data.num_frames, data.size, data.resize, data.test_views)

    @property
    def training_side(self) -> int:
        """The short side that random crops are taken from: 256 for the paper's 224."""
        return round(self.size * 256 / 224)

    def fit(self, frame: np.ndarray) -> np.ndarray:
        """[H, W, 3] -> [size, size, 3]."""
        if self.resize == "squeeze":
            return resize(frame, self.size, self.size, antialias=True)
        frame = resize_short_side(frame, self.size)
        top, left = ((side - self.size) // 2 for side in frame.shape[:2])
        return frame[top : top + self.size, left : left + self.size]


def training_indices(length: int, num_frames: int, rng: np.random.Generator) -> np.ndarray:
    """A random frame from each of `num_frames` equal segments, both ends included."""
    bounds = _segment_bounds(length, num_frames)
    return rng.integers(bounds[:-1], bounds[1:], endpoint=True)


def view_indices(length: int, num_frames: int, views: int) -> np.ndarray:
    """[views, num_frames]: each view takes the same place in every segment."""
    offsets = (length - 1) * np.arange(1, views + 1) // (num_frames * (views + 1))
    return offsets[:, None] + _segment_bounds(length, num_frames)[:-1]


def _segment_bounds(length: int, num_frames: int) -> np.ndarray:
    # np.round sends halves to the even integer, as MMAction2's UniformSample does.
    return np.round((length - 1) / num_frames * np.arange(num_frames + 1)).astype(int)


def gather(indices: np.ndarray, load: Callable[[int], np.ndarray]) -> np.ndarray:
    """The frames at `indices`, loading each only once and in rising order."""
    frames = {index: load(index) for index in sorted(set(indices.ravel().tolist()))}
    stacked = np.stack([frames[index] for index in indices.ravel().tolist()])
    return stacked.reshape(*indices.shape, *stacked.shape[1:])


def resize_short_side(frame: np.ndarray, side: int, antialias: bool = False) -> np.ndarray:
    return resize(frame, *shape_at(frame.shape[0], frame.shape[1], side), antialias)


def resize(frame: np.ndarray, height: int, width: int, antialias: bool = False) -> np.ndarray:
    """Without `antialias` this is the paper's resize: OpenCV's bilinear."""
    if frame.shape[:2] == (height, width):
        return frame
    shrinks = height < frame.shape[0] or width < frame.shape[1]
    method = cv2.INTER_AREA if antialias and shrinks else cv2.INTER_LINEAR
    return cv2.resize(frame, (width, height), interpolation=method)
