"""Draws results on snapshots, and on a copy of the picture or video. An outline leaves the flame itself in view."""

import bisect
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from mffl_jax.detection.footage import Footage
from mffl_jax.detection.results import Result
from mffl_jax.detection.tiles import around, region
from mffl_jax.media.writing import encode_jpeg, write_video

_log = logging.getLogger(__name__)
_COLOURS = {"normal": (40, 130, 70), "unseen": (90, 90, 90), "fire": (210, 40, 30)}
_OTHER_COLOUR = (200, 120, 0)
_OUTLINE_COLOUR = (255, 0, 255)  # one that neither flames nor smoke have
_LONGEST_STILL_SECONDS = 0.5


def caption(result: Result) -> str:
    """The percentage is the score that the threshold sees."""
    if result.score is None:
        return f"{result.label} {result.probabilities[result.label]:.0%}"
    return "unseen" if result.label == "unseen" else f"{result.label} {result.score:.0%} risk"


def write_annotated(footage: Footage, results: Sequence[Result], folder: Path) -> Path:
    """A new JPEG for an image, or an MP4 for a video or a sequence."""
    starts, is_image = [result.start or 0.0 for result in results], results[0].start is None

    def drawn() -> Iterator[tuple[float, np.ndarray]]:
        shown = previous = 0.0
        # A damaged file has been reported already, and its good part is still worth seeing.
        for frame in footage.frames(on_error=lambda _: None):
            time = frame.time or 0.0
            # Stills a minute apart are played as a time-lapse.
            shown = shown + min(time - previous, _LONGEST_STILL_SECONDS) if footage.path.is_dir() else time
            previous = time
            yield shown, draw(frame.pixels(), results[max(bisect.bisect(starts, time + 1e-3) - 1, 0)])

    path = claim_path(folder, footage.path.absolute().stem, ".jpg" if is_image else ".mp4")
    try:
        if is_image:
            path.write_bytes(encode_jpeg(next(drawn())[1], quality=90))
        else:
            write_video(path, drawn(), quality=23)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def save_snapshot(folder: Path, result: Result) -> Path | None:
    assert result.frame is not None
    try:
        path = claim_path(folder, f"{result.source}-{result.start or 0:.0f}", ".jpg")
        path.write_bytes(encode_jpeg(_with_close_ups(result.frame, result), quality=90))
    except OSError as error:
        # A full disk must not silence an alarm.
        _log.error("Could not save a snapshot in %s: %s", folder, error.strerror)
        return None
    return path


def _with_close_ups(frame: np.ndarray, result: Result) -> np.ndarray:
    """A faint plume shows only as a change, so below the frame its place is enlarged, before and now."""
    if result.before is None or not result.box:
        return outline(frame, result)
    (left, top, right, bottom), (height, width) = result.box, frame.shape[:2]
    side = max(2 * (right - left) * width, 2 * (bottom - top) * height, min(height, width) / 6)
    place = around(((left + right) / 2, (top + bottom) / 2), min(side, width / 3), frame)
    close_ups = []
    for text, picture, across in (("before", result.before, width // 2), ("now", frame, width - width // 2)):
        close_up = cv2.resize(region(picture, place), (across, width // 2), interpolation=cv2.INTER_CUBIC)
        close_ups.append(_labelled(close_up, text, _COLOURS["unseen"]))
    return np.vstack([outline(frame, result), np.hstack(close_ups)])


def claim_path(folder: Path, name: str, suffix: str) -> Path:
    """Creates an empty file under a name that nobody has, not even another process that asks at the same moment."""
    stem = re.sub(r"[^\w.-]+", "_", name)[-60:].lstrip("._-")
    for number in itertools.count(1):
        path = folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        return path
    raise AssertionError


def outline(frame: np.ndarray, result: Result) -> np.ndarray:
    frame = frame.copy()
    if result.box:
        size, thickness = np.array(frame.shape[1::-1]), max(round(min(frame.shape[:2]) / 240), 2)
        # Just outside the box, but inside the frame.
        corners = np.reshape(result.box, (2, 2)) * size + [[-thickness], [thickness]]
        first, second = corners.clip(0, size - 1).round().astype(int).tolist()
        cv2.rectangle(frame, first, second, _OUTLINE_COLOUR, thickness)
    return frame


def draw(frame: np.ndarray, result: Result) -> np.ndarray:
    # The caption must not cover the fire either.
    below = result.box and result.box[0] < 0.5 and result.box[1] < 0.15 and result.box[3] < 0.85
    return _labelled(outline(frame, result), caption(result), _COLOURS.get(result.label, _OTHER_COLOUR), bool(below))


def _labelled(frame: np.ndarray, text: str, colour: tuple[int, int, int], below: bool = False) -> np.ndarray:
    scale = max(min(frame.shape[:2]) / 600, 0.35)
    thickness, margin, font = max(round(2 * scale), 1), round(10 * scale), cv2.FONT_HERSHEY_SIMPLEX
    (width, height), _ = cv2.getTextSize(text, font, scale, thickness)
    top = max(len(frame) - height - 2 * margin, 0) if below else 0
    frame[top : top + height + 2 * margin, : width + 2 * margin] = colour
    cv2.putText(frame, text, (margin, top + height + margin), font, scale, (255, 255, 255), thickness, cv2.LINE_AA)
    return frame
