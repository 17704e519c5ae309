"""The ways in which people lay out labelled files: class folders, split folders and label lists."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from mffl_jax.errors import UserError
from mffl_jax.labels.lists import Row, label_of, labels_of, read_table
from mffl_jax.labels.names import STANDARD_CLASSES, class_name, split_name
from mffl_jax.media.finding import VIDEO_SUFFIXES, is_clutter, media_files

_FEWEST_SOURCES = 3


@dataclass(frozen=True, slots=True)
class Example:
    path: Path
    label: str
    split: str | None = None  # None leaves the choice to the seeded split
    source: str | None = None  # examples of one source are never split apart


def wrong_layout(root: Path, expected: str) -> UserError:
    found = sorted(path.name + "/" * path.is_dir() for path in root.iterdir() if not is_clutter(path))
    shown = ", ".join(found[:8]) + (", ..." if len(found) > 8 else "")
    return UserError(f"Expected {expected} in {root}, but found {shown or 'nothing'}.")


def from_folders(root: Path, classes: Sequence[str] = ()) -> list[Example]:
    """Reads class/file, split/class/file or class/split/file, with any other folders around or between them."""
    files = media_files(root)
    paths = [file.relative_to(root).parts[:-1] for file in files]
    splits = [next(filter(None, map(split_name, reversed(parts))), None) for parts in paths]
    folders = [tuple(part for part in parts if not split_name(part)) for parts in paths]
    while folders and all(len(parts) > 1 and parts[0] == folders[0][0] for parts in folders):
        folders = [parts[1:] for parts in folders]
    if not any(folders):
        raise wrong_layout(root, "a folder of images or videos for each class")
    # In site/fire/file the class is not the first folder.
    depths = [
        next((i for i, part in enumerate(parts) if class_name(part) in STANDARD_CLASSES), None) for parts in folders
    ]
    examples, subfolders = [], []
    for file, parts, split, depth in zip(files, folders, splits, depths, strict=True):
        if not parts:
            raise UserError(f"{file} is in no class folder. Move it into one, or out of {root}.")
        if depth is None and any(depths):
            raise UserError(
                f"{file} is in no normal, fire or smoke folder, while other files are, below the top level. "
                "Put the class folders at the top."
            )
        name = parts[depth or 0]
        label = label_of(Row(str(file.parent), file, {"label": name}), classes) if classes else class_name(name)
        examples.append(Example(file, label, split))
        subfolders.append("/".join(parts[(depth or 0) + 1 :]).lower() or None)
    _check_splits_everywhere(examples)
    return with_sources(examples, subfolders)


def from_list(table: Path, classes: Sequence[str], split: str | None = None) -> list[Example]:
    """Reads `path label` rows. A header may add `split` and `source` columns."""
    examples: dict[Path, Example] = {}
    rows = read_table(table, ("path", "label"))
    for row, label in zip(rows, labels_of(rows, classes), strict=True):
        written = row.cells.get("split")
        if written and not split_name(written):
            raise UserError(f"{row.place}: split {written!r} is not train, validation or test.")
        if row.cells.get("start") and row.cells.get("end"):
            raise UserError(f"{table} labels spans of time, not whole files. Cut it into clips with `mffl cut`.")
        own_split = split_name(written) if written else split
        example = Example(row.path, label, own_split, row.cells.get("source") or None)
        if examples.setdefault(row.path, example) != example:
            raise UserError(f"{row.place}: {row.path.name} is listed above with another label, split or source.")
    return list(examples.values())


def from_lists(tables: Sequence[Path], classes: Sequence[str]) -> list[Example]:
    """A list named like `train.csv` or `val_labels.txt` gives its rows that split."""
    examples = []
    for table in tables:
        splits = [name for word in re.split(r"[\W_\d]+|list", table.stem.lower()) if (name := split_name(word))]
        examples += from_list(table, classes, splits[0] if len(splits) == 1 else None)
    return with_sources(examples)


def with_sources(examples: list[Example], subfolders: Sequence[str | None] = ()) -> list[Example]:
    """Takes a class's subfolder, or else names like `yard_001.mp4`, for one source, if enough are left to split."""
    if any(example.source or example.split for example in examples):
        return examples
    names = [_source_by_name(example.path) for example in examples]
    for guesses in ([folder or name for folder, name in zip_longest(subfolders, names)], names):
        sources = defaultdict(set)
        for example, guess in zip(examples, guesses, strict=True):
            sources[example.label].add(guess or example.path)
        if min(map(len, sources.values())) >= _FEWEST_SOURCES:
            return [replace(example, source=guess) for example, guess in zip(examples, guesses, strict=True)]
    return examples


def _source_by_name(path: Path) -> str | None:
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
