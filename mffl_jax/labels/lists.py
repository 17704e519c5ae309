"""Reads label lists and span files as people and spreadsheets save them."""

import csv
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mffl_jax.errors import UserError
from mffl_jax.labels.text import UNSURE, read_text, split_lines
from mffl_jax.media.finding import is_media

_SEPARATORS = (",", ";", "\t", "|", " ")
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
    homes: Sequence[Path] = ()  # from the list's folder up to the one that its paths count from
    sure: bool = True  # of the encoding


def read_table(table: Path, columns: Sequence[str], folders: bool = False) -> list[Row]:
    """Rows that each name a file, or with `folders` a file or a folder."""
    text, sure = read_text(table)
    rows = read_cells(table, text, columns, folders)
    # Paths count from the list's folder, or from one of the two above it, as the papers' lists do. It is the same
    # folder for every row, or a missing file would be replaced by a namesake.
    homes = table.absolute().parents[:3]
    relative = [cells["path"] for cells in rows.values() if not Path(cells["path"]).is_absolute()]
    depth = next((i for i, home in enumerate(homes) if any(locate(home, path, folders) for path in relative)), 0)
    located = []
    for place, cells in rows.items():
        if not (path := locate(homes[depth], cells["path"], folders)):
            raise UserError(
                f"{place}: there is no file {cells['path'][:200]!r}. This list's paths count from {homes[depth]}."
                + ("" if sure or cells["path"].isascii() else f" The list {UNSURE}")
            )
        located.append(Row(place, path, cells, homes[: depth + 1], sure))
    return located


def read_cells(table: Path, text: str, columns: Sequence[str], folders: bool = False) -> dict[str, dict[str, str]]:
    """Each row's values, by "file:line". Without a header they are `columns`, of which the first is "path"."""
    lines = split_lines(text)
    start, separator, names = _layout(table, lines, columns, folders)
    rows = {}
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
            rows[place] = named
    if not rows:
        raise UserError(f"{table} has a header but no rows.")
    return rows


def _layout(table: Path, lines: list[str], columns: Sequence[str], folders: bool) -> tuple[int, str, list[str]]:
    """The first data line, the separator and the column names. Title lines above them are passed over."""
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = _split(line, separator, len(columns))
            names = _column_names(line.split() if separator == " " else cells)
            if set(columns) <= set(names):
                if repeated := [column for column in columns if names.count(column) > 1]:
                    raise UserError(f"{table}:{index + 1}: two columns could be the {repeated[0]}. Rename one.")
                return index + 1, separator, names
            if len(cells) >= len(columns) and _is_row(table, cells[: len(columns)], folders):
                return index, separator, list(columns)
        if any(is_media(Path(word)) for word in re.split(r'[,;|\s"]+', line)):
            raise UserError(
                f"{table}:{index + 1}: expected {', '.join(columns)}, in that order or under a header with those "
                f"names, but found {line.strip()[:200]!r}."
            )
    raise UserError(f"{table} has no rows of {', '.join(columns)}.")


def _is_row(table: Path, cells: Sequence[str], folders: bool) -> bool:
    if is_media(Path(cells[0])):
        return True
    # A misspelt folder must not pass for a title, and its name cannot tell, but the times after it can.
    if folders and not _is_comment(cells[0]) and all(re.fullmatch(r"[\d.,:]+\s*s?", cell) for cell in cells[-2:]):
        return True
    return bool(cells[0] and locate(table.parent, cells[0]))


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


def locate(home: Path, written: str, folders: bool = False) -> Path | None:
    # Unlike Path's methods, these are False for too long a name.
    exists = os.path.exists if folders else os.path.isfile
    # Windows writes backslashes, and macOS writes accents apart from their letters.
    spellings = (written, *(unicodedata.normalize(form, written.replace("\\", "/")) for form in ("NFC", "NFD")))
    # Names on disk are UTF-8, whatever the locale.
    return next(filter(exists, (home / os.fsdecode(spelling.encode()) for spelling in spellings)), None)
