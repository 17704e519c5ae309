"""The one decision rule: it turns looks into alarms, for files, stills and streams. It counts looks, not seconds."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mffl_jax.detection.results import Failure, Result
from mffl_jax.errors import UserError
from mffl_jax.labels.boxes import Box

THRESHOLD, PERSISTENCE = 0.5, 2
# An alarm holds until the odds fall to this share of the threshold's.
_RELEASE_ODDS = 1 / 3
_GAP_SECONDS = 0.5


@dataclass(frozen=True)
class Event:
    kind: str  # "alarm" when one begins or turns to fire; "end" when it is over
    source: str
    start: float | None
    end: float | None
    raised: float | None  # the time of the look that raised the alarm
    label: str
    peak: float  # the highest score
    box: Box | None
    snapshot: Path | None
    ended_by: str = ""  # "quiet", "unseen" or "no input"

    def to_json(self) -> dict[str, Any]:
        alarm_id = event_id(self.source, self.start)
        return {
            "event": self.kind,
            "id": event_id(alarm_id, self.kind, self.label),
            "alarm_id": alarm_id,
            **{name: getattr(self, name) for name in ("source", "start", "end", "raised")},
            "class": self.label,
            "peak": round(self.peak, 6),
            "box": self.box,
            "snapshot": self.snapshot and str(self.snapshot),
            **({"ended_by": self.ended_by} if self.ended_by else {}),
        }


def event_id(*identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def release_level(threshold: float) -> float:
    """A look with a lower score is quiet."""
    return _RELEASE_ODDS * threshold / (1 - threshold + _RELEASE_ODDS * threshold)


@dataclass
class _Alarm:
    start: float | None
    raised: float | None
    worst: Result
    end: float | None = None
    peak: float = 0.0
    announced: str = ""  # the class that was last reported
    pictured: Result | None = None
    snapshot: Path | None = None


class Tracker:
    """Follows one source. An alarm starts at k loud looks of the last 2k - 1, and ends at k quiet ones in a row."""

    def __init__(
        self,
        threshold: float = THRESHOLD,
        persistence: int = PERSISTENCE,
        take_snapshot: Callable[[Result], Path | None] = lambda result: None,
    ) -> None:
        self._threshold, self._persistence, self._take_snapshot = threshold, persistence, take_snapshot
        self._release = release_level(threshold)
        self._recent: deque[Result] = deque(maxlen=2 * persistence - 1)  # while no alarm is on
        self._alarm: _Alarm | None = None
        self._quiet, self._blind = 0, False

    @property
    def suspicious(self) -> bool:
        return bool(self._alarm or self._loud())

    def update(self, result: Result) -> list[Event]:
        if result.repeat and result.label != "unseen":
            return self._extend(self._alarm, [result]) if self._alarm and (result.score or 0) >= self._release else []
        self._blind = result.label == "unseen" and not result.partly_seen
        if self._blind:
            # Smoke or heat may have blinded the camera, so this confirms a suspicion and clears nothing.
            self._quiet = 0
            return self._confirm_suspicion()
        self._quiet = self._quiet + 1 if (result.score or 0) < self._release else 0
        if self._alarm:
            if self._quiet >= self._persistence:
                return self._finish("quiet")
            return [] if self._quiet else self._extend(self._alarm, [result])
        self._recent.append(result)
        return self._raise() if len(self._loud()) >= self._persistence else []

    def close(self) -> list[Event]:
        """The input has ended, or the camera is offline."""
        events = [*self._confirm_suspicion(), *self._finish("unseen" if self._blind else "no input")]
        self._recent.clear()
        self._quiet, self._blind = 0, False
        return events

    def _loud(self) -> list[Result]:
        return [look for look in self._recent if (look.score or 0) >= self._threshold]

    def _confirm_suspicion(self) -> list[Event]:
        """No look can follow, so a loud one counts by itself, unless a quiet one has answered it."""
        unanswered = self._loud() and all((look.score or 0) >= self._release for look in self._since(self._loud()[-1]))
        return self._raise() if unanswered else []

    def _since(self, first: Result) -> list[Result]:
        looks = list(self._recent)
        return looks[next(place for place, look in enumerate(looks) if look is first) :]

    def _raise(self) -> list[Event]:
        looks = self._since(self._loud()[0])
        self._alarm = _Alarm(looks[0].start, looks[-1].time, looks[0])
        self._recent.clear()
        return self._extend(self._alarm, [look for look in looks if (look.score or 0) >= self._release])

    def _extend(self, alarm: _Alarm, looks: Sequence[Result]) -> list[Event]:
        alarm.end, alarm.peak = looks[-1].end, max(alarm.peak, *(look.score or 0 for look in looks))
        loud = [look for look in looks if (look.score or 0) >= self._threshold]
        alarm.worst = max([alarm.worst, *loud], key=lambda look: (look.hazard == "fire", look.score))
        if alarm.announced and (alarm.worst.hazard != "fire" or alarm.announced == "fire"):
            return []
        alarm.announced = alarm.worst.hazard
        return [self._event("alarm", alarm)]

    def _finish(self, reason: str) -> list[Event]:
        alarm, self._alarm = self._alarm, None
        return [self._event("end", alarm, reason)] if alarm else []

    def _event(self, kind: str, alarm: _Alarm, ended_by: str = "") -> Event:
        worst = alarm.worst
        if alarm.pictured is not worst:
            alarm.pictured, alarm.snapshot = worst, self._take_snapshot(worst) or alarm.snapshot
        times = (alarm.start, alarm.end, alarm.raised)
        return Event(kind, worst.source, *times, worst.hazard, alarm.peak, worst.box, alarm.snapshot, ended_by)


@dataclass(frozen=True)
class Gap:
    """A stretch of a video with no frames."""

    source: str
    start: float | None
    end: float | None


def timeline(outcomes: Iterable[Result | Failure], tracker: Tracker) -> Iterator[Result | Failure | Gap | Event]:
    """One file's or sequence's outcomes, with its gaps and alarm events in their places."""
    end = None
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            yield outcome
            continue
        if end is not None and outcome.start is not None and outcome.start > end + _GAP_SECONDS:
            yield Gap(outcome.source, end, outcome.start)
        end = outcome.end
        yield outcome
        yield from tracker.update(outcome)
    yield from tracker.close()


def require_normal_class(classes: Sequence[str]) -> None:
    if "normal" not in classes:
        raise UserError(f"Alarms need a class named normal, and this model has {', '.join(classes)}.")
