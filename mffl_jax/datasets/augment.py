"""A training clip's random changes. Each draw is made once for the whole clip."""

from collections.abc import Callable

import cv2
import numpy as np

from mffl_jax.datasets.randaugment import draw_operations
from mffl_jax.media.preprocessing import Preprocessing, gather, resize, resize_short_side, training_indices


def training_clip(
    length: int,
    load: Callable[[int], np.ndarray],
    preprocessing: Preprocessing,
    augment: str,
    rng: np.random.Generator,
) -> np.ndarray:
    """Samples, decodes and augments a clip of `length` frames -> uint8 [T, size, size, 3]."""
    indices = training_indices(length, preprocessing.num_frames, rng)
    change = _paper(preprocessing, rng) if augment == "paper" else preprocessing.fit
    flip = augment != "none" and rng.random() < 0.5
    # One frame goes through every step before the next, which keeps it in the processor's cache.
    return gather(indices, lambda i: cv2.flip(change(load(i)), 1) if flip else change(load(i)))


def _paper(preprocessing: Preprocessing, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    operations, crop_seed = draw_operations(rng), rng.integers(2**63)
    boxes: dict[tuple[int, ...], tuple[int, int, int, int]] = {}

    def change(frame: np.ndarray) -> np.ndarray:
        frame = resize_short_side(frame, preprocessing.training_side)
        for operation in operations:
            frame = operation(frame)
        # A video can change its size part-way.
        if frame.shape not in boxes:
            boxes[frame.shape] = random_box(frame.shape[0], frame.shape[1], np.random.default_rng(crop_seed))
        top, left, height, width = boxes[frame.shape]
        return resize(frame[top : top + height, left : left + width], preprocessing.size, preprocessing.size)

    return change


def random_box(height: int, width: int, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """RandomResizedCrop's (top, left, height, width): 8-100% of the area, at a ratio from 3:4 to 4:3."""
    for _ in range(10):
        area = rng.uniform(0.08, 1) * height * width
        ratio = np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3)))
        rows, columns = round(np.sqrt(area / ratio)), round(np.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return int(rng.integers(height - rows + 1)), int(rng.integers(width - columns + 1)), rows, columns
    side = min(height, width)
    return (height - side) // 2, (width - side) // 2, side, side
