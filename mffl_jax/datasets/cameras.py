"""Lists fixed cameras' stills: a folder for each sequence, and perhaps a frames.csv with sites, times and boxes."""

import json
import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mffl_jax.datasets.class_folders import without_outputs
from mffl_jax.datasets.layouts import Example, Moment, wrong_layout
from mffl_jax.errors import UserError
from mffl_jax.labels.boxes import Box
from mffl_jax.labels.lists import Row, read_table
from mffl_jax.labels.names import class_name, printable, source_key
from mffl_jax.media.finding import IMAGE_SUFFIXES, find_files
from mffl_jax.media.sequences import file_time

_log = logging.getLogger(__name__)
_TABLE = "frames.csv"
_SINCE, _BOXES = "secondsfromignition", "boxesxyxy"  # the columns, as `read_table` spells them
# FIgLib has 20160604_FIRE_rm-n-mobo-c/1465064880_-02400.jpg: site rm, 2,400 s before the first visible smoke.
_SITE_IN_NAME, _SINCE_IN_NAME = re.compile(r"\d{8}[-_].*_([^_-]+)-[^_]+"), re.compile(r"\d{10}_([+-]\d+)")


def read(root: Path) -> list[Example]:
    if root.is_file():
        raise UserError(f"{root} is a file. Give the folder that holds the cameras' folders and any {_TABLE}.")
    found = find_files(root)
    rows = _rows([file for file in found if file.name.lower() == _TABLE])
    stills = without_outputs(root, [file for file in found if file.suffix.lower() in IMAGE_SUFFIXES])
    if empty := {file for file in stills if file.exists() and not file.stat().st_size}:
        _log.warning("Passing over %d empty files, such as %s.", len(empty), min(empty))
    folders = defaultdict(list)
    for file in stills:
        if file not in empty:
            folders[file.parent].append(file)
    if not folders:
        raise wrong_layout(root, "a folder of stills for each camera")
    top = Path(os.path.commonpath([folder.parent for folder in folders]))
    return [one for folder, files in folders.items() for one in _sequence(folder.relative_to(top), files, rows)]


def _rows(tables: Sequence[Path]) -> dict[Path, Row]:
    rows: dict[Path, Row] = {}
    for row in (row for table in tables for row in read_table(table, ("path",))):
        if not {"site", _SINCE, _BOXES} & set(row.cells):
            raise UserError(f"{row.place}: expected the columns path, and site, seconds_from_ignition or boxes_xyxy.")
        if rows.setdefault(row.path.resolve(), row) is not row:
            raise UserError(f"{row.place}: {row.path.name} is listed twice. Put all of its boxes in one row.")
    return rows


def _sequence(folder: Path, files: Sequence[Path], table: Mapping[Path, Row]) -> list[Example]:
    rows = {file: row for file in files if (row := table.get(file.resolve()))}
    times, boxes = {file: _time(file) for file in files}, {file: _boxes(row) for file, row in rows.items()}
    starts = [times[file] - since for file in files if (since := _since(file, rows.get(file))) is not None]
    # Smoke that has been boxed is not gone just because a later still has no box.
    ignition = min([*starts, *(times[file] for file in boxes if boxes[file])], default=math.inf)
    if ignition == math.inf and not starts and {"fire", "smoke"} & set(map(class_name, folder.parts)):
        raise UserError(
            f"The stills in {files[0].parent} would count as quiet, since nothing says when their smoke begins. "
            f"Give them seconds_from_ignition or boxes_xyxy in {_TABLE}."
        )
    site, name = _site(folder, list(rows.values())), printable(folder.as_posix())
    return [
        Example(
            file,
            "smoke" if times[file] >= ignition else "normal",
            source=site,
            moment=Moment(name, times[file], None if ignition == math.inf else ignition),
            boxes=boxes.get(file, ()),
        )
        for file in sorted(files, key=times.__getitem__)
    ]


def _time(file: Path) -> float:
    if (time := file_time(file)) is None:
        raise UserError(
            f"{file} has no time in its name or its EXIF. Name stills like 1465064880.jpg or 2016-06-04_11-28-00.jpg."
        )
    return time


def _since(file: Path, row: Row | None) -> float | None:
    if not (row and (written := row.cells.get(_SINCE))):
        return float(match[1]) if (match := _SINCE_IN_NAME.fullmatch(file.stem)) else None
    if not re.fullmatch(r"[+-]?\d+(\.\d*)?", written):
        raise UserError(f"{row.place}: seconds_from_ignition is {written!r}, not a number such as -120.")
    return float(written)


def _boxes(row: Row) -> tuple[Box, ...]:
    written = row.cells.get(_BOXES) or "[]"
    try:
        boxes = np.array(json.loads(written), float)
        if boxes.size and not (boxes.shape[1:] == (4,) and (boxes[:, :2] < boxes[:, 2:]).all()):
            raise ValueError
    except ValueError, TypeError:
        raise UserError(
            f'{row.place}: boxes_xyxy is {written[:80]!r}, not "[[left, top, right, bottom], ...]" in pixels.'
        ) from None
    return tuple(map(tuple, boxes.reshape(-1, 4).tolist()))


def _site(folder: Path, rows: Sequence[Row]) -> str:
    given = {source_key(row.cells["site"]): row for row in rows if row.cells.get("site")}
    if len(given) > 1:
        raise UserError(f"{[*given.values()][1].place}: a folder is one camera, but has the sites {', '.join(given)}.")
    match = _SITE_IN_NAME.fullmatch(folder.name)
    return next(iter(given), None) or source_key(match[1] if match else folder.parts[0])
