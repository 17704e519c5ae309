"""The one reader: an image, a video or a stream becomes upright RGB frames with times."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mffl_jax.errors import UserError
from mffl_jax.media.frames import Frame, LostStretchError, MediaError
from mffl_jax.media.stills import decode_image, read_still
from mffl_jax.media.streams import stream_frames
from mffl_jax.media.videos import video_frames

__all__ = ["Frame", "LostStretchError", "MediaError", "decode_frames", "decode_image", "read_frames", "stream_frames"]


def read_frames(path: Path, threads: int = 0, rate: float | None = None) -> Iterator[Frame]:
    """`threads` is for the decoder; 0 uses every core. `rate` is a raw stream's frames a second."""
    try:
        with path.open("rb") as file:
            yield from decode_frames(file, str(path), threads, rate)
    except OSError as error:
        raise MediaError(f"{path}: {error.strerror or error}.") from error


def decode_frames(
    file: BinaryIO, name: str, threads: int = 0, rate: float | None = None, count: int | None = None
) -> Iterator[Frame]:
    """Gives every frame that can be read, then ends with an error unless that was the whole file.

    The content, not the name, says what it is. `count` is the number of frames that a built dataset recorded for the
    file. Its values are then not judged again, and an animation that was counted without repeats has none.
    """
    if rate is not None and not (math.isfinite(rate) and 1e-4 <= rate <= 1e4):
        raise UserError(f"A rate of {rate:g} frames a second is not between 0.0001 and 10000.")
    still = read_still(file, name, check_values=count is None)
    if isinstance(still, np.ndarray):
        yield Frame(None, 0.0, lambda short_side=0: still)
    else:
        yield from video_frames(file, name, still, threads, rate, count)
