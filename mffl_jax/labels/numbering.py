"""Turns a row's label into a class. A number takes its name from the user, or from a file beside the list."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mffl_jax.errors import UserError
from mffl_jax.labels.boxes import read_box_names
from mffl_jax.labels.lists import Row
from mffl_jax.labels.names import STANDARD_CLASSES, class_name, split_name
from mffl_jax.labels.text import UNSURE, read_lines, read_text
from mffl_jax.media.finding import is_media

_log = logging.getLogger(__name__)
NUMBER = re.compile(r"[-+]?\d{1,9}([.,]\d*)?([eE][-+]?\d\d?)?")
_NAMES_FILE = re.compile(
    r"(?i)_?(class(es|[-_]?(ind|index|ids?|names?|list|map))|synset(s|_words)|label(s|[-_]?(map|names))|categories|names)"
    r"\.(txt|csv|tsv)|[^.].*\.(names|labels|ya?ml)"
)
_CONTROL = re.compile(r"[\x00-\x1f]")
_NUMBER_FIRST = re.compile(r"(?P<number>\d+)[\s,;:=]+(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.+?)[\s,;:=]+(?P<number>\d+)")

Names = Mapping[int, str]


def labels_of(rows: Sequence[Row], classes: Sequence[str], default: Sequence[str] = STANDARD_CLASSES) -> list[str]:
    """The classes of one list's rows. Numbers are positions in `classes`, else in a names file, else in `default`."""
    names: Names = dict(enumerate(classes))
    # Among numbers, a new word is a slip or a placeholder, not a class.
    if not classes and any(NUMBER.fullmatch(row.cells["label"]) for row in rows):
        names = names_in(rows[0].homes) or dict(enumerate(default))
    labels = [label_of(row, names) for row in rows]
    normal = {row.cells["label"].lower(): row for row, label in zip(rows, labels, strict=True) if label == "normal"}
    if "none" in normal and len(normal) > 1:
        raise UserError(f"{normal['none'].place}: the label None may mean normal, or no label. Give the row a class.")
    return labels


def label_of(row: Row, names: Names) -> str:
    written = row.cells["label"]
    if (
        re.fullmatch(r"(?i)nan|n/?a|null|[-?]+|#[A-Z/0]+[!?]?", written)
        or split_name(written)
        or _CONTROL.search(written)
    ):
        raise UserError(f"{row.place}: the label is {written!r}. Give the row a class, or remove it.")
    if not (row.sure or written.isascii()):
        raise UserError(f"{row.place}: the label reads as {written!r}, but the file {UNSURE}")
    if not NUMBER.fullmatch(written):
        if names and class_name(written) not in map(class_name, names.values()):
            raise UserError(f"{row.place}: label {written!r} is not one of {', '.join(names.values())}.")
        return class_name(written)
    number = float(written.replace(",", "."))
    if number not in names:
        raise UserError(
            f"{row.place}: label {number:g}, but there are {len(names)} classes ({_shown(names)}). Labels count from "
            f"{min(names, default=0)}; data.classes (--classes) gives them other names, from 0."
        )
    return class_name(names[int(number)])


def names_in(folders: Iterable[Path]) -> Names:
    """What the names files of the first folder that has any call each number."""
    for folder in folders:
        files = [file for file in sorted(folder.iterdir()) if _NAMES_FILE.fullmatch(file.name) and file.is_file()]
        if found := {file: names for file in files if (names := _read_names(file))}:
            (first, names), *others = found.items()
            for file, other in others:
                if other != names:
                    raise UserError(
                        f"{first} says {_shown(names)}, but {file.name} says {_shown(other)}. Remove one, or name the "
                        "classes with data.classes (--classes)."
                    )
            _log.info("%s names the numbers: %s.", first, _shown(names))
            return names
    return {}


def _read_names(file: Path) -> Names:
    """Nothing, if the file turns out to be something else."""
    text, _ = read_text(file)
    is_yaml = file.suffix.lower() in (".yaml", ".yml")
    if not text.strip() and (not is_yaml or file.stem == "data"):
        raise UserError(f"{file} is empty, so it does not name the numbers. Fill it, or remove it.")
    if is_yaml:
        return dict(enumerate(read_box_names(file))) if re.search(r"(?i)(^|[\r\n{,])\W*names\W*:", text) else {}
    if any(is_media(Path(word)) for word in re.split(r'[,;|\s"]+', text)):
        return {}
    lines = [line.replace('"', "").strip(" \t\r\n,;") for line in read_lines(file) if not line.startswith("#")]
    written = [line for line in lines if line]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [pattern.fullmatch(line) for line in written]
        # A first line without a number is a header.
        body = matches[1:] if len(matches) > 2 and not matches[0] else matches
        names = {int(match["number"]): class_name(match["name"]) for match in body if match}
        if len(names) == len(body):
            return names
    # A blank line or a header would shift the numbers, and some tools count them where others do not.
    if (
        lines[: len(written)] != written
        or any(_NUMBER_FIRST.fullmatch(line) or re.search("[,;\t]", line) for line in written)
        or re.fullmatch(r"(?i)(class(es)?|labels?|category|(class|label)?.?names?):?", written[0])
    ):
        raise UserError(
            f"{file} must have one class on each line, or a number and a class on each, and nothing else. "
            "Mend it, or name the classes with data.classes (--classes)."
        )
    return dict(enumerate(map(class_name, written)))


def _shown(names: Names) -> str:
    return ", ".join(f"{number} {name}" for number, name in names.items())
