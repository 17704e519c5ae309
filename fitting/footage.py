"""The labelled pictures that the default model's head is fitted on, each with its source."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mffl_jax.labels.boxes import NamedBox, class_of, label_file, read_box_names, read_boxes
from mffl_jax.labels.spans import read_spans
from mffl_jax.media.finding import media_files
from mffl_jax.media.preprocessing import resize_short_side
from mffl_jax.media.reading import read_frames

HELP = "a folder with boxes/, cctv/, videos/ and lookout/, as docs/model-card.md describes"
_SIDE = 448
_FRAMES_OF_A_SPAN = 8
_STILLS_OF_A_HILLTOP = 5


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    label: str
    boxes: list[NamedBox] | None  # None: nobody has said where the fire or smoke is
    source: str
    kind: str  # "photo", "camera" or "hilltop"


def pictures(root: Path) -> Iterator[Picture]:
    yield from _photos(root / "boxes")
    yield from _video_frames(root)
    yield from _quiet_hilltops(root / "lookout")


def manifests(root: Path) -> list[Path]:
    return [root / folder / "manifest.csv" for folder in ("cctv", "videos")]


def is_left_out(video: Path) -> bool:
    """These hold faint smoke that shows only over minutes, and another detector's boxes."""
    return video.name.startswith("hpwren_")


def hilltop_stills(folder: Path) -> dict[tuple[str, str], list[Path]]:
    """By site and sequence, the stills from before ignition."""
    sequences: dict[tuple[str, str], list[Path]] = {}
    with (folder / "frames.csv").open() as file:
        for row in csv.DictReader(file):
            if int(row["seconds_from_ignition"]) < 0:
                sequences.setdefault((row["site"], Path(row["path"]).parent.name), []).append(folder / row["path"])
    return sequences


def read_still(path: Path) -> np.ndarray:
    return _reduced(next(read_frames(path)).pixels())


def _reduced(pixels: np.ndarray) -> np.ndarray:
    return resize_short_side(pixels, min(_SIDE, *pixels.shape[:2]), antialias=True)


def _photos(folder: Path) -> Iterator[Picture]:
    names = read_box_names(folder / "data.yaml")
    for image in media_files(folder / "images"):
        boxes = read_boxes(label_file(image), names)
        yield Picture(read_still(image), class_of(box.name for box in boxes), boxes, image.name, "photo")


def _video_frames(root: Path) -> Iterator[Picture]:
    spans, sources = read_spans(manifests(root), ())
    for video in (video for video in spans if not is_left_out(video)):
        wanted = sorted(
            (time, span.label)
            for span in spans[video]
            for time in np.linspace(span.start, span.end, min(int(span.end - span.start) + 1, _FRAMES_OF_A_SPAN) + 2)[
                1:-1
            ]
        )
        for frame in read_frames(video):
            if wanted and (frame.time or 0) >= wanted[0][0]:
                label = wanted.pop(0)[1]
                yield Picture(
                    _reduced(frame.pixels()), label, [] if label == "normal" else None, sources[video], "camera"
                )


def _quiet_hilltops(folder: Path) -> Iterator[Picture]:
    for (site, _), stills in hilltop_stills(folder).items():
        for index in np.linspace(0, len(stills) - 1, _STILLS_OF_A_HILLTOP).astype(int):
            yield Picture(read_still(stills[index]), "normal", [], f"site {site}", "hilltop")
