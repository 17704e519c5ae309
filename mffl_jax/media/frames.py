"""What every reader gives, and the limits that they share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mffl_jax.errors import UserError

MAX_IMAGE_PIXELS = 16384 * 16384
MAX_VIDEO_PIXELS = 8192 * 8192


class MediaError(UserError):
    """A file or stream that cannot be read whole."""


class LostStretchError(MediaError):
    """Follows the last frame of a video that was read to its end, but that lost a long stretch to damage."""


@dataclass(frozen=True)
class Frame:
    time: float | None  # seconds from the first frame; None for an image
    duration: float  # never reaches across frames that are missing
    # uint8 [H, W, 3]; a call, because most frames are never looked at. Given the short side that the caller will
    # reduce it to, it may come at that size already, within rounding.
    pixels: Callable[..., np.ndarray]
    # Built on data that was lost, so parts may be smeared or stale. A fire in it counts; no fire proves nothing.
    damaged: bool = False


def check_size(width: int, height: int, limit: int, name: str) -> None:
    if width * height > limit:
        raise MediaError(f"{name} is {width}x{height}, past the limit of {limit:,} pixels.")
