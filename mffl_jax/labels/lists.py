"""Reads label lists and span files as people and spreadsheets save them."""

import csv
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from mffl_jax.errors import UserError
from mffl_jax.labels.names import STANDARD_CLASSES, class_name
from mffl_jax.media.finding import is_media

MAX_BYTES = 256 * 2**20
_SEPARATORS = (",", ";", "\t", "|", " ")
_NUMBER = re.compile(r"[-+]?\d{1,9}([.,]0*)?")
_SYNONYMS = {
    **dict.fromkeys(("file", "filename", "filepath", "video", "videopath", "image", "clip"), "path"),
    **dict.fromkeys(("class", "category", "classname", "labels"), "label"),
    **dict.fromkeys(("starttime", "starts", "startseconds", "begin", "from"), "start"),
    **dict.fromkeys(("endtime", "ends", "endseconds", "stop", "to"), "end"),
}


@dataclass(frozen=True)
class Row:
    place: str  # "file:line", for messages
    path: Path  # the file that the row names, which exists
    cells: Mapping[str, str]


def read_table(table: Path, columns: Sequence[str]) -> list[Row]:
    """Rows that each name a file. Without a header they hold `columns`, of which the first is "path"."""
    lines = read_lines(table)
    start, separator, names = _layout(table, lines, columns)
    rows = []
    for number, cells in _cells(table, lines, start, separator, len(names)):
        place, named = f"{table}:{number}", dict(zip(names, cells, strict=False))
        if missing := [column for column in columns if not named.get(column)]:
            raise UserError(
                f"{place}: no {missing[0]} in {lines[number - 1].strip()!r}. Expected {', '.join(columns)}."
            )
        if any(cells[len(names) :]):
            raise UserError(
                f"{place}: {len(cells)} values for {len(names)} columns. Name every column in a header line, "
                f"and quote values that hold {separator!r}."
            )
        if _column_names(cells) != names:  # joined files repeat their header
            rows.append(Row(place, _locate(table, named["path"], place), named))
    if not rows:
        raise UserError(f"{table} has a header but no rows.")
    return rows


def labels_of(rows: Sequence[Row], classes: Sequence[str]) -> list[str]:
    """The rows' classes, written as names or as positions in `classes`."""
    # Among numbers, a new word is a slip or a placeholder, not a class.
    numbered = any(_NUMBER.fullmatch(row.cells["label"]) for row in rows)
    return [label_of(row, classes or (STANDARD_CLASSES if numbered else ())) for row in rows]


def label_of(row: Row, classes: Sequence[str]) -> str:
    written = row.cells["label"]
    if re.fullmatch(r"(?i)nan|n/?a|null|[-?]+|#[A-Z/0]+[!?]?", written):
        raise UserError(f"{row.place}: the label is {written!r}. Give the row a class, or remove it.")
    if not _NUMBER.fullmatch(written):
        if classes and class_name(written) not in map(class_name, classes):
            raise UserError(f"{row.place}: label {written!r} is not one of {', '.join(classes)}.")
        return class_name(written)
    number = int(re.split("[.,]", written)[0])
    if not 0 <= number < len(classes):
        known = ", ".join(f"{i} {name}" for i, name in enumerate(classes))
        raise UserError(
            f"{row.place}: label {number}, but there are {len(classes)} classes ({known}). Labels count from 0; "
            "data.classes (--classes) gives them other names."
        )
    return class_name(classes[number])


def read_lines(table: Path) -> list[str]:
    if table.stat().st_size > MAX_BYTES:
        raise UserError(f"{table} is past the limit of {MAX_BYTES >> 20} MiB for a list.")
    text = charset_normalizer.from_bytes(
        table.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
    ).best()
    if text is None or "\0" in str(text):
        raise UserError(f"{table} is not a text file. Save it as CSV in UTF-8.")
    return re.split(r"(?<=\n)|(?<=\r)(?!\n)", str(text).lstrip("\ufeff"))


def _layout(table: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first data line, the separator and the column names. Title lines above them are passed over."""
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = _split(line, separator, len(columns))
            names = _column_names(line.split() if separator == " " else cells)
            if set(columns) <= set(names):
                if repeated := [column for column in columns if names.count(column) > 1]:
                    raise UserError(f"{table}:{index + 1}: two columns could be the {repeated[0]}. Rename one.")
                return index + 1, separator, names
            if len(cells) >= len(columns) and is_media(Path(cells[0])):
                return index, separator, list(columns)
        if any(is_media(Path(word)) for word in re.split(r'[,;|\s"]+', line)):
            raise UserError(
                f"{table}:{index + 1}: expected {', '.join(columns)}, in that order or under a header with those "
                f"names, but found {line.strip()[:200]!r}."
            )
    raise UserError(f"{table} has no rows of {', '.join(columns)}.")


def _cells(table: Path, lines: list[str], start: int, separator: str, width: int) -> list[tuple[int, list[str]]]:
    if separator == " ":
        numbered = [(start + i + 1, _split(line, " ", width)) for i, line in enumerate(lines[start:])]
    else:
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
        try:
            numbered = [(start + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise UserError(f"{table}:{start + reader.line_num}: {error}. Is a quote left open?") from error
    return [(n, cells) for n, cells in numbered if any(cells) and not _is_comment(cells[0])]


def _is_comment(cell: str) -> bool:
    return cell.startswith("#") and not is_media(Path(cell))


def _split(line: str, separator: str, width: int) -> list[str]:
    if separator == " ":
        # From the right, because the path may have spaces.
        return [cell.strip('"') for cell in line.strip().rsplit(maxsplit=width - 1)]
    return [cell.strip() for cell in next(csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True), [])]


def _column_names(cells: Sequence[str]) -> list[str]:
    plain = ["".join(filter(str.isalnum, cell.lower())) for cell in cells]
    return [name if _SYNONYMS.get(name, name) in plain else _SYNONYMS.get(name, name) for name in plain]


def _locate(table: Path, written: str, place: str) -> Path:
    """Paths count from the list's folder, or from one of the two above it, as the papers' lists do."""
    for folder in table.absolute().parents[:3]:
        # Windows writes backslashes, and macOS writes accents apart from their letters.
        for spelling in (
            written,
            *(unicodedata.normalize(form, written.replace("\\", "/")) for form in ("NFC", "NFD")),
        ):
            if os.path.isfile(folder / spelling):  # noqa: PTH113  # unlike Path's, it is False for too long a name
                return folder / spelling
    raise UserError(f"{place}: there is no file {written[:200]!r}. Paths count from the list's folder.")
