"""`score`'s results, as one object, as a table, and as a page with the curve and the worst mistakes."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mffl_jax import pages
from mffl_jax.detection.scoring import THRESHOLDS, Recording, quiet_hours, summarize, tally
from mffl_jax.detection.survey import Survey

_GALLERY_SIZE = 12
_COLUMNS = {
    "events": ("events", "d"),
    "found": ("found", "d"),
    "median delay (s)": ("median_delay_s", ".1f"),
    "false alarms": ("false_alarms", "d"),
    "quiet hours": ("quiet_hours", ".3g"),
    "a day": ("false_alarms_per_day", ".1f"),
    "at most": ("false_alarms_per_day_at_most", ".1f"),
}


def scores(found: Survey, threshold: float, persistence: int) -> dict[str, Any]:
    by_source: dict[str, list[Recording]] = {}
    for recording in found.recordings:
        by_source.setdefault(recording.source, []).append(recording)
    return {
        **summarize(found.recordings, threshold, persistence),
        "threshold": threshold,
        "persistence": persistence,
        "unreadable": len(found.failures),
        "sources": [{"source": name, **summarize(own, threshold, persistence)} for name, own in by_source.items()],
    }


def table(result: Mapping[str, Any]) -> list[list[str]]:
    """A header, a row for each source, and one for all."""
    return [
        ["source", *_COLUMNS],
        *(
            [
                row.get("source", "all"),
                *("-" if row[key] is None else format(row[key], style) for key, style in _COLUMNS.values()),
            ]
            for row in (*result["sources"], result)
        ),
    ]


def notes(result: Mapping[str, Any]) -> list[str]:
    lines = ['"A day" is false alarms a camera-day, and "at most" its 95% upper bound for this much quiet footage.']
    if result["event_looks"]:
        missed, total = result["event_looks_called_normal"], result["event_looks"]
        lines.append(f"Looks at fire or smoke that were called normal: {missed} of {total}.")
    if result["calibration_error"] is not None:
        lines.append(f"The scores' expected calibration error is {result['calibration_error']:.1%}.")
    if result["unseen_hours"]:
        lines.append(f"{result['unseen_hours']:.3g} hours were unseen, and do not count as quiet.")
    if result["unreadable"]:
        lines.append(
            f"{result['unreadable']} files could not be read whole. Events that were not seen count as missed."
        )
    return lines


def write_score_page(path: Path, title: str, found: Survey, result: Mapping[str, Any]) -> None:
    missed, late, false = [], [], []
    for recording in found.recordings:
        judged = tally(recording, result["threshold"], result["persistence"])
        for number, (event, delay) in enumerate(zip(recording.events, judged.delays, strict=True)):
            shown = found.of_events.get((recording.name, number))
            picture, score = (shown.jpeg, shown.score) if shown else (None, 0.0)
            if delay is None:
                missed.append(
                    (score, pages.Exhibit(picture, recording.name, f"from {event[0]:g} s; at most {score:.0%}"))
                )
            elif delay > 2 * (result["median_delay_s"] or math.inf):
                late.append(
                    (-delay, pages.Exhibit(picture, recording.name, f"from {event[0]:g} s; raised {delay:g} s later"))
                )
        for alarm in dict.fromkeys(judged.false_alarms):
            during = [
                p for p in found.of_quiet.get(recording.name, ()) if (alarm.start or 0) <= p.start < (alarm.end or 0)
            ]
            text = f"{alarm.label} at {alarm.start:g} s, {alarm.peak:.0%}"
            false.append((-alarm.peak, pages.Exhibit(max(during).jpeg if during else None, recording.name, text)))
    galleries = {
        f"{heading}: {len(ranked)}": [
            exhibit for _, exhibit in sorted(ranked, key=lambda pair: pair[0])[:_GALLERY_SIZE]
        ]
        for heading, ranked in (
            ("Missed", missed),
            ("False alarms", false),
            ("Found after twice the median delay", late),
        )
    }
    curve = _curve(found.recordings, result)
    pages.write_page(
        path, "score", title=title, table=table(result), notes=notes(result), curve=curve, galleries=galleries
    )


def _curve(recordings: Sequence[Recording], result: Mapping[str, Any]) -> bytes:
    hours = quiet_hours(recordings)

    def point(threshold: float) -> tuple[float, float]:
        tallies = [tally(recording, threshold, result["persistence"]) for recording in recordings]
        found = sum(delay is not None for one in tallies for delay in one.delays)
        count = sum(len(one.false_alarms) for one in tallies)
        return 24 * count / hours if hours else 0, found / max(result["events"], 1)

    with pages.figure(png := io.BytesIO(), 6, 3.8) as axes:
        axes.plot(*zip(*map(point, THRESHOLDS[::3]), strict=True), marker=".", label="other thresholds")
        axes.plot(*point(result["threshold"]), "o", markersize=9, label=f"threshold {result['threshold']:g}")
        axes.set(xlabel="false alarms a camera-day", ylabel="recall: share of events found", ylim=(-0.02, 1.04))
        axes.legend(loc="lower right", frameon=False)
    return png.getvalue()
