"""The paper's RandAugment (PyTorchVideo's, magnitude 7, 4 layers) on uint8 frames, with look-up tables and OpenCV.

A clip shares its operations and their strengths; image statistics are each frame's own.
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

Operation = Callable[[np.ndarray], np.ndarray]

_LEVELS = np.arange(256, dtype=np.float32)
_GREY = np.array([[0.2989, 0.587, 0.114, -0.4999]], np.float32)
_BLUR = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def draw_operations(rng: np.random.Generator) -> list[Operation]:
    """Four different operations out of 14, each then skipped with probability one half."""
    drawn = []
    for index in rng.choice(len(OPERATIONS), 4, replace=False):
        strength = np.clip(rng.normal(7, 0.5), 0, 10) / 10 * rng.choice((-1, 1))
        if rng.random() < 0.5:
            drawn.append(partial(OPERATIONS[index], u=float(strength)))
    return list(drawn)


# In each operation, u is the magnitude on a 0-1 scale, with a random sign.


def brightness(x: np.ndarray, u: float) -> np.ndarray:
    return _look_up(x, _LEVELS * (1 + 0.9 * u))


def contrast(x: np.ndarray, u: float) -> np.ndarray:
    return _look_up(x, _LEVELS * (1 + 0.9 * u) - 0.9 * u * cv2.mean(_grey(x))[0])


def saturation(x: np.ndarray, u: float) -> np.ndarray:
    return _blend(x, cv2.cvtColor(_grey(x), cv2.COLOR_GRAY2RGB), 1 + 0.9 * u)


def sharpness(x: np.ndarray, u: float) -> np.ndarray:
    blurred = cv2.filter2D(x, -1, _BLUR)
    blurred[[0, -1]], blurred[:, [0, -1]] = x[[0, -1]], x[:, [0, -1]]
    return _blend(x, blurred, 1 + 0.9 * u)


def auto_contrast(x: np.ndarray, u: float) -> np.ndarray:
    def stretch(channel: np.ndarray) -> np.ndarray:
        low, high = cv2.minMaxLoc(channel)[:2]
        return _look_up(channel, (_LEVELS - low) * 255 / (high - low)) if high > low else channel

    return cv2.merge([stretch(channel) for channel in cv2.split(x)])


def equalize(x: np.ndarray, u: float) -> np.ndarray:
    def flatten(channel: np.ndarray) -> np.ndarray:
        counts = cv2.calcHist([channel], [0], None, [256], [0, 256]).ravel().astype(int)
        step = (channel.size - counts[counts > 0][-1]) // 255
        return _look_up(channel, (counts.cumsum() - counts + step // 2) // step) if step else channel

    return cv2.merge([flatten(channel) for channel in cv2.split(x)])


def invert(x: np.ndarray, u: float) -> np.ndarray:
    return ~x


def posterize(x: np.ndarray, u: float) -> np.ndarray:
    return x & np.uint8(0xFF00 >> (4 - int(4 * abs(u))) & 0xFF)


def solarize(x: np.ndarray, u: float) -> np.ndarray:
    return _look_up(x, np.where(int(255 * (1 - abs(u))) <= _LEVELS, 255 - _LEVELS, _LEVELS))


def rotate(x: np.ndarray, u: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(30 * u)), np.sin(np.radians(30 * u))
    return _warp(x, [[cos, -sin, 0], [sin, cos, 0]])


def shear_x(x: np.ndarray, u: float) -> np.ndarray:
    return _warp(x, [[1, 0.3 * u, 0.3 * u * x.shape[0] / 2], [0, 1, 0]])


def shear_y(x: np.ndarray, u: float) -> np.ndarray:
    return _warp(x, [[1, 0, 0], [0.3 * u, 1, 0.3 * u * x.shape[1] / 2]])


def translate_x(x: np.ndarray, u: float) -> np.ndarray:
    return _warp(x, [[1, 0, 0.45 * u * x.shape[1]], [0, 1, 0]])


def translate_y(x: np.ndarray, u: float) -> np.ndarray:
    return _warp(x, [[1, 0, 0], [0, 1, 0.45 * u * x.shape[0]]])


OPERATIONS = (
    *(brightness, contrast, saturation, sharpness, auto_contrast, equalize, invert, posterize, solarize),
    *(rotate, shear_x, shear_y, translate_x, translate_y),
)


def _look_up(x: np.ndarray, table: np.ndarray) -> np.ndarray:
    return cv2.LUT(x, table.clip(0, 255).astype(np.uint8))


def _grey(x: np.ndarray) -> np.ndarray:
    return cv2.transform(x, _GREY)


def _blend(x: np.ndarray, y: np.ndarray, share: float) -> np.ndarray:
    # OpenCV rounds, and the original truncates.
    return cv2.addWeighted(x, share, y, 1 - share, -0.4999)


def _warp(x: np.ndarray, rows: list[list[float]]) -> np.ndarray:
    """`rows` maps an output position to its source, both measured from the frame's centre. Borders are black."""
    height, width = x.shape[:2]
    matrix, centre = np.array(rows, float), np.array([width - 1, height - 1]) / 2
    matrix[:, 2] += centre - matrix[:, :2] @ centre
    return cv2.warpAffine(x, matrix, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
