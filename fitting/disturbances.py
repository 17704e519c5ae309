"""Things that must not alarm a lookout, to lay over real quiet stills. They share no code with those it trains on.

Each takes a frame, its number in the sequence, and a generator that is the same for every frame of the sequence.
"""

from collections.abc import Callable

import cv2
import numpy as np

Disturbance = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
ONSET = 11  # stills


def _moved(frame: np.ndarray, degrees: float = 0, zoom: float = 1, shift: tuple[float, float] = (0, 0)) -> np.ndarray:
    motion = cv2.getRotationMatrix2D((frame.shape[1] / 2, frame.shape[0] / 2), degrees, zoom)
    motion[:, 2] = motion[:, 2] + shift
    return cv2.warpAffine(frame, motion, frame.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _ellipse(frame: np.ndarray, centre: np.ndarray, axes: tuple[int, int], blur: float) -> np.ndarray:
    mask = np.zeros(frame.shape[:2], np.float32)
    cv2.ellipse(mask, (centre * frame.shape[1::-1]).astype(int).tolist(), axes, 0, 0, 360, (1,), -1)
    return cv2.GaussianBlur(mask, (0, 0), blur)[..., None]


def mast_shake(frame: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    x, y, turn = rng.uniform(-1, 1, (number + 1, 3))[-1]
    return _moved(frame, 0.3 * turn, shift=(4 * x, 4 * y))


def exposure_steps(frame: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    return frame * (1.0 if number < ONSET else 1.35 if number < ONSET + 5 else 0.65)


def cloud_shadows(frame: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    for width in (30, 70, 140):
        centre = np.array([(rng.random() + rng.uniform(0.01, 0.04) * number) % 1, rng.uniform(0.55, 0.9)])
        frame = frame * (1 - 0.35 * _ellipse(frame, centre, (width, width // 3), width / 12))
    return frame


def lens_drop(frame: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    radius = int(rng.integers(10, 35))
    drop = _ellipse(frame, rng.uniform((0.2, 0.45), (0.8, 0.7)), (radius, radius), radius / 6) * (number >= ONSET)
    return frame + drop * (cv2.GaussianBlur(frame, (0, 0), radius / 3) + 20.0 - frame)


def clock(frame: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    corner = (rng.uniform((0.02, 0.1), (0.5, 0.98)) * frame.shape[1::-1]).astype(int).tolist()
    text = f"2021-08-14 13:{number:02}:{number * 7 % 60:02}"
    return cv2.putText(frame.copy(), text, corner, cv2.FONT_HERSHEY_DUPLEX, 0.7, (255, 255, 255), 2, cv2.LINE_AA)


def pan(frame: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    return frame if number < ONSET else _moved(frame, shift=(rng.uniform(30, 150), 0))


def zoom(frame: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    return frame if number < ONSET else _moved(frame, zoom=rng.uniform(1.1, 1.6))


DISTURBANCES: tuple[Disturbance, ...] = (mast_shake, exposure_steps, cloud_shadows, lens_drop, clock, pan, zoom)


def disturbed(disturbance: Disturbance, frame: np.ndarray, number: int, seed: int) -> np.ndarray:
    """As a camera would send it, in a JPEG."""
    changed = disturbance(frame, number, np.random.default_rng(seed)).round().clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", changed, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], cv2.IMREAD_COLOR))
