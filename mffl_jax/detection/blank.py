"""Tells a picture with nothing to see, as from a covered lens or a lost signal, from a scene, however dark."""

from collections.abc import Sequence

import cv2
import numpy as np

from mffl_jax.detection.tiles import region
from mffl_jax.labels.boxes import Box

_SIDE = 96  # averaging down to this removes most of a sensor's noise
# Cameras write their name and clock here, even over a blank picture.
_CAPTION_SHARE = 0.14
_FAINTEST_EDGE = 1.2  # in grey levels, after the smoothing; a step of about five gives this
_SHADING = 0.008  # and this share of the brightness, with which compression's steps grow
_LEAST_SHARE = 0.002


def is_blank(frame: np.ndarray, ignored: Sequence[Box] = ()) -> bool:
    step = max(min(frame.shape[:2]) // (4 * _SIDE), 1)
    size = (min(_SIDE, frame.shape[1]), min(_SIDE, frame.shape[0]))
    colours = cv2.resize(frame[::step, ::step].astype(np.float32), size, interpolation=cv2.INTER_AREA)
    hidden = np.zeros(colours.shape[:2], np.uint8)
    for box in (*ignored, (0, 0, 1, _CAPTION_SHARE), (0, 1 - _CAPTION_SHARE, 1, 1)):
        region(hidden, box)[:] = 1
    if hidden.all():
        return True
    seen = colours[hidden == 0]
    # Light through a cover is uneven, and a slope would look like an edge where the visible part ends.
    y, x = np.argwhere(hidden == 0).T / _SIDE
    colours[hidden == 0] -= _best_fit(np.stack([x**0, x, y, x * x, x * y, y * y]), seen.T.astype(float)).T
    visible = 1 - hidden.astype(np.float32)[..., None].repeat(3, axis=-1)

    def smoothed(sigma: float) -> np.ndarray:
        """From the visible pixels alone, so that nothing shows through a mask."""
        total, weight = (cv2.GaussianBlur(x, (0, 0), sigma) for x in (colours * visible, visible))
        return (total / weight.clip(1e-6))[hidden == 0]

    fine = smoothed(1)
    edges, grain = abs(fine - smoothed(2.5)).max(axis=-1), np.median(abs(colours[hidden == 0] - fine))
    # Noise leaves edges of its own, about as high as its grain. A busy scene has much grain, and far higher edges.
    faintest = _FAINTEST_EDGE + _SHADING * seen.max(axis=-1) + min(1.5 * grain, 4)
    return bool((edges > faintest).mean() < _LEAST_SHARE)


def _best_fit(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Least squares of [C, N] by [K, N]. A large product would wake BLAS's threads, which then spin for 0.1 s."""
    weights = np.linalg.lstsq(np.einsum("kn,ln->kl", terms, terms), np.einsum("kn,cn->kc", terms, values))[0]
    return np.einsum("kc,kn->cn", weights, terms)
