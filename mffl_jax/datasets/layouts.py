"""The ways in which people lay out labelled files: class folders, YOLO's folders and label lists."""

import csv
import logging
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from mffl_jax.datasets import class_folders, yolo
from mffl_jax.errors import UserError
from mffl_jax.labels.boxes import Box
from mffl_jax.labels.lists import read_table
from mffl_jax.labels.names import STANDARD_CLASSES, source_key, split_name
from mffl_jax.labels.numbering import labels_of
from mffl_jax.media.finding import VIDEO_SUFFIXES, is_clutter

_log = logging.getLogger(__name__)
CUT_LIST = "clips.csv"  # `mffl cut` writes it
_FEWEST_SOURCES = 3


@dataclass(frozen=True, slots=True)
class Moment:
    """When a fixed camera took a still. A sequence's stills are listed together, in order of time."""

    sequence: str
    time: float  # Unix seconds
    ignition: float | None  # when the sequence's smoke began, if it did

    @property
    def since_ignition(self) -> float:
        return -math.inf if self.ignition is None else self.time - self.ignition


@dataclass(frozen=True, slots=True)
class Example:
    path: Path
    label: str
    split: str | None = None  # None leaves the choice to the seeded split
    source: str | None = None  # examples of one source are never split apart
    moment: Moment | None = None
    boxes: tuple[Box, ...] = ()  # around what `label` names, in pixels


def wrong_layout(root: Path, expected: str) -> UserError:
    found = sorted(path.name + "/" * path.is_dir() for path in root.iterdir() if not is_clutter(path))
    shown = ", ".join(found[:8]) + (", ..." if len(found) > 8 else "")
    return UserError(f"Expected {expected} in {root}, but found {shown or 'nothing'}.")


def from_folders(root: Path, classes: Sequence[str] = ()) -> list[Example]:
    """Reads YOLO's layout, or class/file, split/class/file or class/split/file with any other folders among them."""
    subfolders = []
    if not (examples := [Example(*labelled) for labelled in yolo.read(root, classes)]):
        for file, label, split, subfolder in class_folders.read(root, classes):
            examples.append(Example(file, label, split))
            subfolders.append(subfolder)
    if not examples:
        raise wrong_layout(root, "a folder of images or videos for each class")
    _check_splits_everywhere(examples)
    if cut_from := _sources_of_cut_clips(root):
        examples = [replace(example, source=cut_from.get(example.path)) for example in examples]
    return with_sources(examples, subfolders)


def _sources_of_cut_clips(root: Path) -> dict[Path, str]:
    if not (root / CUT_LIST).is_file():
        return {}
    with (root / CUT_LIST).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return {
            root / row["path"]: source_key(row["source"])
            for row in csv.DictReader(file)
            if row.get("path") and row.get("source")
        }


def from_list(
    table: Path, classes: Sequence[str], split: str | None = None, default: Sequence[str] = STANDARD_CLASSES
) -> list[Example]:
    """Reads `path label` rows. A header may add `split` and `source` columns."""
    examples: dict[Path, Example] = {}
    rows = read_table(table, ("path", "label"))
    for row, label in zip(rows, labels_of(rows, classes, default), strict=True):
        written = row.cells.get("split")
        if written and not split_name(written):
            raise UserError(f"{row.place}: split {written!r} is not train, validation or test.")
        if row.cells.get("start") and row.cells.get("end"):
            raise UserError(f"{table} labels spans of time, not whole files. Cut it into clips with `mffl cut`.")
        own_split = split_name(written) if written else split
        example = Example(row.path, label, own_split, source_key(row.cells.get("source", "")) or None)
        if examples.setdefault(row.path, example) != example:
            raise UserError(f"{row.place}: {row.path.name} is listed above with another label, split or source.")
    return list(examples.values())


def from_lists(
    tables: Sequence[Path], classes: Sequence[str], default: Sequence[str] = STANDARD_CLASSES
) -> list[Example]:
    """`default` names numbered labels where neither `classes` nor a file beside the list does."""
    return with_sources([one for table in tables for one in from_list(table, classes, split_of_list(table), default)])


def split_of_list(table: Path) -> str | None:
    """A list named like `train.csv` or `val_labels.txt` gives its rows that split."""
    splits = [name for word in re.split(r"[\W_\d]+|list", table.stem.lower()) if (name := split_name(word))]
    return splits[0] if len(splits) == 1 else None


def with_sources(examples: list[Example], subfolders: Sequence[str | None] = ()) -> list[Example]:
    """Takes a class's subfolder, or else names like `yard_001.mp4`, for one source, if enough are left to split."""
    if any(example.source or example.split for example in examples):
        return examples
    names = [source_by_name(example.path) for example in examples]
    best = [folder or name for folder, name in zip_longest(subfolders, names)]
    by_class = defaultdict(list)
    for index, example in enumerate(examples):
        by_class[example.label].append(index)
    sources: dict[int, str | None] = {}
    for label, members in by_class.items():
        for guesses in (best, names):
            if len({guesses[i] or i for i in members}) >= min(_FEWEST_SOURCES, len(members)):
                sources |= {i: guesses[i] for i in members}
                break
        if any(sources.get(i) != best[i] for i in members):
            _log.warning(
                "By their folders and names, the %s files come from fewer than %d sources (%s), so they are split "
                "file by file. If they share a camera or a video, the test score will be too high.",
                *(label, _FEWEST_SOURCES, ", ".join(sorted({guess for i in members if (guess := best[i])}))),
            )
    return [replace(example, source=sources.get(i)) for i, example in enumerate(examples)]


def source_by_name(path: Path) -> str | None:
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        return None
    stem = re.sub(r"[-_ .]*(clip|part|seg|segment)?[-_ ]*\(?\d+\)?$", "", path.stem, flags=re.IGNORECASE)
    return stem.lower() or path.parent.name.lower()


def _check_splits_everywhere(examples: list[Example]) -> None:
    loose = [example for example in examples if not example.split]
    if loose and len(loose) < len(examples):
        raise UserError(
            f"{loose[0].path} is in no train, val or test folder, though other files are. Move it into one."
        )
