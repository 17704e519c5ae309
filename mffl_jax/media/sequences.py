"""One camera's stills, or a recorder's consecutive segments, as one video."""

import contextlib
import dataclasses
import itertools
import math
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from PIL import ExifTags, Image

from mffl_jax.errors import UserError
from mffl_jax.media.reading import Frame, MediaError

_UNIX = re.compile(r"(?<!\d)([12]\d{9})(?:\.?(\d{3}))?(?!\d)")
_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)(?:\D|\D?at\D)?(\d\d)\D?(\d\d)(?:\D?(\d\d)(?:[._-]?(\d{3})(?!\d))?)?(?:\s?([ap])m\b)?",
    re.IGNORECASE,
)
# Names give whole seconds, so segments this close are taken to touch.
_SEAM_SECONDS = 1.5


def file_time(path: Path) -> float | None:
    """Unix seconds from the name, or else from EXIF. A date and time with no zone is read as UTC."""
    if (seconds := _date_in(path.stem)) is not None:
        return seconds
    if match := _UNIX.search(path.stem):
        return float(f"{match[1]}.{match[2] or 0}")
    with contextlib.suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError), Image.open(path) as image:
        exif = image.getexif()
        taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal) or exif.get(ExifTags.Base.DateTime)
        return _date_in(str(taken))
    return None


def _date_in(text: str) -> float | None:
    for match in _DATE.finditer(text):
        year, month, day, hour, minute, second, thousandths = (int(part or 0) for part in match.groups()[:7])
        hour = hour % 12 + 12 * (match[8].lower() == "p") if match[8] else hour
        with contextlib.suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, 1000 * thousandths, UTC).timestamp()
    return None


def name_order(path: Path) -> list[str | int]:
    """frame_9 comes before frame_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path).lower())]


def sequence_frames(
    files: Sequence[Path],
    read: Callable[[Path], Iterator[Frame]],
    on_error: Callable[[Path, MediaError], None],
    interval: float | None = None,
) -> Iterator[Frame]:
    """Times count from the first file. With `interval`, stills follow in name order at that step."""
    files = sorted(files, key=name_order)
    times = [None if interval else file_time(file) for file in files]
    timed = sorted((time, place) for place, time in enumerate(times) if time is not None)
    if 0 < len(timed) < len(files):
        # Cameras leave empty files, which have no EXIF. They are reported below like any unreadable file.
        for file in (file for file, time in zip(files, times, strict=True) if time is None and file.stat().st_size):
            raise UserError(
                f"{file} has no time in its name or its EXIF, though {files[timed[0][1]].name} has. "
                "Move it away, or give --interval to take the files in name order."
            )
    starts = {files[place]: time - timed[0][0] for time, place in timed}
    _refuse_several_cameras(starts)
    steps = [b - a for a, b in itertools.pairwise(starts.values()) if b > a]
    usual = interval or (statistics.median(steps) if steps else 1.0)
    following = dict(zip(starts, [*list(starts.values())[1:], math.inf], strict=False))

    end = 0.0
    for file in [*starts, *(file for file in files if file not in starts)]:
        start, is_video = starts.get(file, end), False
        try:
            for frame in read(file):
                if frame.time is None:
                    if not (starts or interval or len(files) == 1):
                        raise UserError(
                            f"{file} has no time in its name or its EXIF. Give --interval SECONDS, to take the stills "
                            "in name order at that step."
                        )
                    # A still stands for the time until the next, unless some are missing.
                    until_next = following.get(file, math.inf) - start
                    frame = dataclasses.replace(
                        frame, time=0.0, duration=until_next if until_next < 1.5 * usual else usual
                    )
                elif not is_video:
                    is_video, start = True, start if start > end + _SEAM_SECONDS else end
                yield (placed := dataclasses.replace(frame, time=round(start + (frame.time or 0), 6)))
                end = (placed.time or 0) + frame.duration
        except MediaError as error:
            on_error(file, error)
            end = max(end, start + (interval or 0))


def _refuse_several_cameras(starts: dict[Path, float]) -> None:
    """Folders for each day follow one another; folders for each camera overlap."""
    folders = [folder for folder, _ in itertools.groupby(file.parent for file in starts)]
    if len(folders) > len(set(folders)):
        twice = next(folder for folder in folders if folders.count(folder) > 1)
        raise UserError(
            f"The times in {twice} overlap another folder's. A sequence is one camera: give each by itself."
        )
