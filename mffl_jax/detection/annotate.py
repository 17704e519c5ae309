"""Draws results on a copy of the picture or video."""

import bisect
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mffl_jax.detection.alarms import unused_path
from mffl_jax.detection.tiles import Box, region
from mffl_jax.media.preprocessing import resize
from mffl_jax.media.reading import MediaError, read_frames
from mffl_jax.media.writing import encode_jpeg, write_video

_COLOURS = {"normal": (40, 130, 70), "fire": (210, 40, 30)}
_OTHER_COLOUR = (200, 120, 0)
_HEAT_COLOUR = (255, 0, 255)  # one that neither flames nor smoke have


@dataclass(frozen=True)
class Mark:
    start: float | None
    label: str
    probability: float
    box: Box
    heat: np.ndarray | None


def write_annotated(source: Path, marks: Sequence[Mark], folder: Path) -> Path:
    """A new JPEG for an image, or MP4 for a video."""
    starts = [mark.start or 0.0 for mark in marks]

    def drawn() -> Iterator[tuple[float, np.ndarray]]:
        # A damaged file has been reported already, and its good part is still worth seeing.
        with contextlib.suppress(MediaError):
            for frame in read_frames(source):
                time = frame.time or 0.0
                yield time, draw(frame.pixels(), marks[max(bisect.bisect(starts, time + 1e-3) - 1, 0)])

    is_image = marks[0].start is None
    path = unused_path(folder, source.stem, ".jpg" if is_image else ".mp4")
    if is_image:
        path.write_bytes(encode_jpeg(next(drawn())[1], quality=90))
    else:
        write_video(path, drawn(), quality=23)
    return path


def draw(frame: np.ndarray, mark: Mark) -> np.ndarray:
    frame = frame.copy()
    if mark.heat is not None:
        tile = region(frame, mark.box)
        share = 0.6 * resize(mark.heat, tile.shape[0], tile.shape[1])
        tile[:] = cv2.blendLinear(tile, np.full_like(tile, _HEAT_COLOUR), 1 - share, share)
    text, scale = f"{mark.label} {mark.probability:.0%}", max(min(frame.shape[:2]) / 500, 0.4)
    thickness, margin = max(round(2 * scale), 1), round(10 * scale)
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
    frame[: height + 2 * margin, : width + 2 * margin] = _COLOURS.get(mark.label, _OTHER_COLOUR)
    cv2.putText(
        frame,
        text,
        (margin, height + margin),
        cv2.FONT_HERSHEY_SIMPLEX,
        scale,
        (255, 255, 255),
        thickness,
        cv2.LINE_AA,
    )
    return frame
