"""Boxes in YOLO's layout: images/NAME.jpg, labels/NAME.txt, and a file that names the boxes' numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from mffl_jax.errors import UserError
from mffl_jax.labels.names import class_name
from mffl_jax.labels.text import UNSURE, read_lines, read_text

Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the frame's width and height


@dataclass(frozen=True)
class NamedBox:
    name: str
    box: Box


def read_box_names(file: Path) -> list[str]:
    """From a data.yaml, whose `names` are a list or a table by number."""
    text, sure = read_text(file)
    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]
        if not (sure or str(names).isascii()):
            raise UserError(f"{file} {UNSURE}")
        return [
            class_name(name)
            for name in (names if isinstance(names, list) else (names[str(i)] for i in range(len(names))))
        ]
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{file} must list the boxes' classes from 0, as in: names: [fire, smoke]") from error


def label_file(image: Path) -> Path:
    """The same path, with `labels` for its last `images`."""
    parts = list(image.with_suffix(".txt").parts)
    place = max(i for i, part in enumerate(parts) if part.lower() == "images")
    parent = Path(*parts[:place])
    folder = next((path for path in (parent / "labels", parent / "Labels") if path.is_dir()), parent / "labels")
    return folder.joinpath(*parts[place + 1 :])


def read_boxes(file: Path, names: Sequence[str]) -> list[NamedBox]:
    """A row is a class and a box's centre and size, or a polygon's corners. No file means no boxes."""
    boxes = []
    for number, line in enumerate(read_lines(file) if file.is_file() else (), 1):
        if not line.strip():
            continue
        try:
            index, *values = map(float, line.split())
            if len(values) < 4 or not index.is_integer() or not 0 <= index < len(names):
                raise ValueError
        except ValueError:
            raise UserError(
                f"{file}:{number}: expected a class from 0 to {len(names) - 1} and a box, not {line.strip()[:80]!r}."
            ) from None
        if len(values) < 6:
            x, y, width, height = values[:4]
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        boxes.append(
            NamedBox(names[int(index)], (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])))
        )
    return boxes


def class_of(names: Iterable[str]) -> str:
    """A picture's class, from the names of its boxes."""
    present = set(names)
    return next((name for name in ("fire", "smoke") if name in present), "normal")
