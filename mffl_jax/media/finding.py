"""Finds the images and videos among a user's files."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

_log = logging.getLogger(__name__)
IMAGE_SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jfif",
        ".png",
        ".bmp",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".ppm",
        ".pgm",
        ".heic",
        ".heif",
        ".hif",
        ".jpe",
        ".mpo",
        ".pnm",
        ".jp2",
    ]
)
VIDEO_SUFFIXES = frozenset(
    [
        ".mp4",
        ".m4v",
        ".mov",
        ".mkv",
        ".webm",
        ".avi",
        ".mpg",
        ".mpeg",
        ".ts",
        ".mts",
        ".m2ts",
        ".wmv",
        ".asf",
        ".flv",
        ".3gp",
        ".ogv",
        ".gif",
        ".mxf",
        ".vob",
        ".dav",
        ".h264",
        ".h265",
        ".264",
        ".265",
        ".hevc",
        ".mjpeg",
        ".mjpg",
        ".y4m",
        *(".avc", ".h263", ".h266", ".vvc", ".obu", ".ivf", ".m1v", ".m2v", ".mpv", ".mp4v", ".mjp"),
        *(".dhav", ".ifv", ".m2t", ".m2p", ".mpe", ".trp", ".tod", ".dv", ".divx"),
        *(".3g2", ".3gpp", ".f4v", ".qt", ".nut", ".ogm", ".rm", ".rmvb", ".wtv", ".apng"),
    ]
)


def is_clutter(path: Path) -> bool:
    """What operating systems and archivers leave among a user's files."""
    return path.name.startswith(".") or path.name in (
        "__MACOSX",
        "@eaDir",
        "$RECYCLE.BIN",
        "System Volume Information",
        "lost+found",
    )


def _refuse(error: OSError) -> None:
    raise error


def find_files(folder: Path, on_error: Callable[[OSError], None] = _refuse) -> list[Path]:
    """Every file under `folder` but clutter, in the same order on every machine."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
        here = Path(parent)
        # A link to an enclosing folder would be walked for ever.
        folders[:] = [
            name
            for name in folders
            if not is_clutter(here / name) and not here.resolve().is_relative_to((here / name).resolve())
        ]
        found += [here / name for name in names if not is_clutter(here / name)]
    return sorted(found)


def is_media(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES


def media_files(root: Path, on_error: Callable[[OSError], None] = _refuse) -> list[Path]:
    files = find_files(root, on_error)
    expected = (".csv", ".txt", ".md", ".json", ".xml", ".db", ".ini", ".pdf")
    if others := [file for file in files if not is_media(file) and file.suffix.lower() not in expected]:
        _log.warning(
            "Passing over %d files that are not named as images or videos, such as %s.",
            len(others),
            others[0],
        )
    return [file for file in files if is_media(file)]
