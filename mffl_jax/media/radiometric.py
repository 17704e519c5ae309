"""Tells a thermal camera's measurements from a grey picture."""

import numpy as np

from mffl_jax.media.frames import MediaError

_QUARTER = 2**14
_LEAST_SPREAD = 2**12  # 16 of a screen's 256 levels


def refusal(name: str) -> MediaError:
    return MediaError(
        f"{name} holds radiometric values or other measurements, not a picture. "
        "Export it as an 8-bit picture, with the palette and range that the camera shows."
    )


def check_grey(values: np.ndarray, name: str) -> None:
    """Refuses 16-bit grey unless it is widened from 8 bits, or spreads from dark to bright as a picture does.

    A thermal scene is one narrow band of values, and would be shown as a blank.
    """
    sample = values[:: max(len(values) // 256, 1)]
    if not (sample % 257).any() or not (sample % 256).any():
        return
    darkest, low, high, brightest = np.percentile(sample, [1, 25, 75, 99])
    if not darkest < _QUARTER < brightest or high - low < _LEAST_SPREAD:
        raise refusal(name)
