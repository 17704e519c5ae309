"""Label files whose rows give a class to a stretch of a video."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mffl_jax.errors import UserError
from mffl_jax.labels.lists import Row, read_table
from mffl_jax.labels.names import source_key
from mffl_jax.labels.numbering import labels_of

SLACK = 1e-3  # times this close, in seconds, are the same
# People round an end up, and players differ a little on a video's length.
_SPARE_SECONDS, _SPARE_SHARE = 2.0, 0.01


@dataclass(frozen=True)
class Span:
    label: str
    start: float
    end: float
    table: int  # which label file it comes from


def read_spans(
    tables: Sequence[Path], classes: Sequence[str], *, folders: bool = False
) -> tuple[dict[Path, list[Span]], dict[Path, str]]:
    """Each video's spans, and its source. With `folders`, a row's path may be a folder."""
    spellings: dict[str, str] = {}
    spans: dict[Path, list[Span]] = defaultdict(list)
    sources: dict[Path, str] = {}
    for index, table in enumerate(tables):
        rows = read_table(table, ("path", "label", "start", "end"), folders)
        _check_points(rows)
        for row, label in zip(rows, labels_of(rows, classes), strict=True):
            video, start, end = row.path.resolve(), _seconds(row, "start"), _seconds(row, "end")
            if end <= start:
                raise UserError(f"{row.place}: the span ends at {end:g} s, not after its start at {start:g} s.")
            if label.startswith(".") or re.search(r"[/\\]", label):
                raise UserError(f"{row.place}: the label {label!r} cannot name a folder.")
            spans[video].append(Span(label, start, end, index))
            source = spellings.setdefault(source_key(written := row.cells.get("source", "")), written)
            if source and sources.setdefault(video, source) != source:
                raise UserError(f"{row.place}: {video.name} has the source {sources[video]!r} above, not {source!r}.")
    return dict(sorted(spans.items())), {video: sources.get(video, str(video)) for video in spans}


def check_span_ends(path: Path, spans: Sequence[Span], duration: float) -> None:
    """Refuses a span that lies past the end of the footage, since its times are then not what they seem."""
    for span in spans:
        if span.start >= duration or span.end > duration * (1 + _SPARE_SHARE) + _SPARE_SECONDS:
            raise UserError(
                f"{path} lasts {duration:.1f} s, but is labelled from {span.start:g} to {span.end:g} s. Times are "
                "seconds, mm:ss or hh:mm:ss. Are these frame numbers, or has a spreadsheet turned 0:02 into 00:02:00?"
            )


def _check_points(rows: Sequence[Row]) -> None:
    """1.500 may be thousands where other times have a decimal comma, or are not padded with zeros."""
    times = {row.cells[column]: row for row in rows for column in ("start", "end")}
    commas, whole = any("," in time for time in times), any(re.fullmatch(r"[1-9]\d*", time) for time in times)
    for time, row in times.items():
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", time) and (commas or (whole and time.endswith("0"))):
            raise UserError(
                f"{row.place}: the point in {time!r} may mark thousands or decimals. Write {time.replace('.', '')} or "
                f"{time}0."
            )


def _seconds(row: Row, column: str) -> float:
    """Reads 75, 75.5, 75,5, 1:15.5 or 0:01:15."""
    written = row.cells[column]
    if not re.fullmatch(r"(\d+:[0-5]?\d:|\d+:)?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d\d?)?\s*s?", written):
        raise UserError(f"{row.place}: the {column} {written!r} is not seconds, mm:ss or hh:mm:ss.")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", written):
        raise UserError(f"{row.place}: the comma in {written!r} may mark thousands or decimals. Use a point, or none.")
    parts = written.rstrip("s ").replace(",", ".").split(":")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))


def join_spans(spans: Sequence[Span]) -> list[tuple[float, float]]:
    """The labelled parts of a video, with touching spans joined."""
    joined: list[tuple[float, float]] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1][1] + SLACK:
            joined[-1] = (joined[-1][0], max(joined[-1][1], span.end))
        else:
            joined.append((span.start, span.end))
    return joined
