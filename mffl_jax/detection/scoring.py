"""Judges alarms against labelled footage as an operator would: found, missed, late and false."""

import bisect
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, gammaincinv

from mffl_jax.detection.alarms import Event, Tracker, timeline
from mffl_jax.detection.results import Result
from mffl_jax.inference.calibration import calibration_error
from mffl_jax.labels.spans import SLACK, Span, join_spans

# From 0.9999 down to 0.1, evenly in log-odds.
THRESHOLDS = np.unique(expit(np.linspace(-2.197, 9.21, 150)).round(4))[::-1].tolist()
# A long false alarm counts again after this many looks, a minute of video, or one that never ends would be cheap.
_LOOKS_PER_ALARM = 30

Stretch = tuple[float, float]


@dataclass(frozen=True)
class Recording:
    """A video or a sequence, with what the model made of it."""

    name: str
    source: str  # the camera
    spans: Sequence[Span]
    looks: Sequence[Result]

    @cached_property
    def events(self) -> list[Stretch]:
        """Smoke that turns to fire is one event."""
        return join_spans([span for span in self.spans if span.label != "normal"])

    @cached_property
    def quiet(self) -> list[Stretch]:
        return join_spans([span for span in self.spans if span.label == "normal"])

    def is_quiet(self, start: float | None, end: float | None) -> bool:
        """Whether the stretch has time that is labelled normal, and none of an event."""
        return bool(overlap(start, end, self.quiet)) and not overlap(start, end, self.events)


@dataclass(frozen=True)
class Tally:
    delays: list[float | None]  # for each event; None if it was missed
    false_alarms: list[Event]  # a long one appears again for each time that it counts


def overlap(start: float | None, end: float | None, stretches: Sequence[Stretch]) -> float:
    """The seconds that it shares with sorted, separate stretches. A moment counts as a little time."""
    start, end = start or 0.0, max(end or 0.0, (start or 0.0) + 2 * SLACK)
    first = bisect.bisect(stretches, start, key=lambda stretch: stretch[1])
    shared = (min(end, b) - max(start, a) for a, b in stretches[first : bisect.bisect(stretches, (end,))])
    return sum(seconds for seconds in shared if seconds > SLACK)


def tally(recording: Recording, threshold: float, persistence: int) -> Tally:
    items = timeline(recording.looks, Tracker(threshold, persistence))
    alarms = [item for item in items if isinstance(item, Event) and item.kind == "end"]
    delays: list[float | None] = []
    for event in recording.events:
        raised = [alarm.raised or 0 for alarm in alarms if overlap(alarm.start, alarm.end, [event])]
        delays.append(round(max(min(raised) - event[0], 0), 3) if raised else None)
    false_alarms = []
    for alarm in alarms:
        first, last = (
            bisect.bisect_left(recording.looks, t or 0, key=lambda r: r.start or 0) for t in (alarm.start, alarm.end)
        )
        quiet_looks = sum(recording.is_quiet(look.start, look.end) for look in recording.looks[first:last])
        # A still at the moment of raising belongs to the alarm; a window that begins then does not.
        until = max(
            (look.end or 0 for look in recording.looks[first:last] if (look.time or 0) <= (alarm.raised or 0)),
            default=0,
        )
        false_alarms += [alarm] * (recording.is_quiet(alarm.start, until) + max(quiet_looks - 1, 0) // _LOOKS_PER_ALARM)
    return Tally(delays, false_alarms)


def quiet_hours(recordings: Iterable[Recording]) -> float:
    """Time that is labelled normal, and that was seen."""
    return (
        sum(overlap(r.start, r.end, one.quiet) for one in recordings for r in one.looks if r.label != "unseen") / 3600
    )


def rate_at_most(count: int, hours: float) -> float:
    """The exact 95% Poisson bound on a rate a day, which for no events is the "rule of three"."""
    return 24 * float(gammaincinv(count + 1, 0.95)) / hours


def summarize(recordings: Sequence[Recording], threshold: float, persistence: int) -> dict[str, Any]:
    tallies = [tally(recording, threshold, persistence) for recording in recordings]
    delays = [delay for one in tallies for delay in one.delays]
    found = [delay for delay in delays if delay is not None]
    false_alarms, hours = sum(len(one.false_alarms) for one in tallies), quiet_hours(recordings)
    burning = [r for one in recordings for r in one.looks if _lies_within(r, one.events)]
    calm = [r for one in recordings for r in one.looks if one.is_quiet(r.start, r.end) and r.label != "unseen"]
    unseen = sum((r.end or 0) - (r.start or 0) for one in recordings for r in one.looks if r.label == "unseen")
    return {
        "events": len(delays),
        "found": len(found),
        "missed": len(delays) - len(found),
        "median_delay_s": statistics.median(found) if found else None,
        "longest_delay_s": max(found, default=None),
        "false_alarms": false_alarms,
        "quiet_hours": hours,
        "false_alarms_per_day": 24 * false_alarms / hours if hours else None,
        "false_alarms_per_day_at_most": rate_at_most(false_alarms, hours) if hours else None,
        "unseen_hours": unseen / 3600,
        "event_looks": len(burning),
        "event_looks_called_normal": sum(look.label == "normal" for look in burning),
        "calibration_error": calibration_error(
            np.array([look.score for look in (*burning, *calm)], float),
            np.arange(len(burning) + len(calm)) < len(burning),
        ),
    }


def _lies_within(look: Result, stretches: Sequence[Stretch]) -> bool:
    """Nearly: labels are seldom exact at their ends."""
    return overlap(look.start, look.end, stretches) > 0.75 * ((look.end or 0) - (look.start or 0))
