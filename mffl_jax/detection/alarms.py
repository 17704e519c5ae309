"""Turns windows into alarm events, by a persistence rule with hysteresis."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mffl_jax.detection.detector import Failure, Result
from mffl_jax.errors import UserError
from mffl_jax.media.writing import encode_jpeg

_log = logging.getLogger(__name__)
# An alarm holds until the odds fall to this share of the threshold's.
_RELEASE_ODDS = 1 / 3
_GAP_SECONDS = 0.5


class Trigger:
    """The rule alone: scores in, and whether an alarm is on."""

    def __init__(self, threshold: float, persistence: int) -> None:
        self.threshold, self._persistence = threshold, persistence
        self._release = _RELEASE_ODDS * threshold / (1 - threshold + _RELEASE_ODDS * threshold)
        self.loud = self._quiet = 0  # windows at the threshold, and the latest run of them under the release level

    @property
    def on(self) -> bool:
        return self.loud >= self._persistence

    def update(self, score: float) -> bool:
        """Returns whether this window belongs to an alarm, or to one in the making."""
        self._quiet = self._quiet + 1 if score < self._release else 0
        if self._quiet >= (self._persistence if self.on else 1):
            self.reset()
        self.loud += score >= self.threshold
        return bool(self.loud) and not self._quiet

    def reset(self) -> None:
        self.loud = self._quiet = 0


@dataclass(frozen=True)
class Event:
    kind: str  # "alarm" when one begins or turns to fire; "end" when it is over
    source: str
    start: float | None
    end: float | None
    label: str
    peak: float  # the highest probability that it is not normal
    snapshot: Path | None
    quiet: bool = False  # it ended because the scene did, not because the input did

    def to_json(self) -> dict[str, Any]:
        ending = {"ended_by": "quiet" if self.quiet else "no input"} if self.kind == "end" else {}
        fields = {"source": self.source, "start": self.start, "end": self.end, "class": self.label}
        return {
            "event": self.kind,
            **fields,
            "peak": round(self.peak, 6),
            "snapshot": self.snapshot and str(self.snapshot),
            **ending,
        }


@dataclass
class _Episode:
    """The windows of one alarm so far."""

    start: float | None
    worst: Result
    end: float | None = None
    peak: float = 0.0
    announced: str = ""  # the class that was last reported
    pictured: Result | None = None
    snapshot: Path | None = None


class Tracker:
    """Follows one source."""

    def __init__(self, threshold: float, persistence: int, snapshots: Path | None = None) -> None:
        self._trigger, self._snapshots = Trigger(threshold, persistence), snapshots
        self._episode: _Episode | None = None

    def update(self, result: Result) -> list[Event]:
        if not self._trigger.update(result.alarm):
            return [] if self._trigger.on else self._finish(quiet=True)
        episode = self._episode = self._episode or _Episode(result.start, result)
        episode.end, episode.peak = result.end, max(episode.peak, result.alarm)
        episode.worst = max(episode.worst, result, key=lambda one: (_alarm_class(one) == "fire", one.alarm))
        return self._announce(episode) if self._trigger.on else []

    def close(self) -> list[Event]:
        """The input has ended or paused. An alarm in the making cannot wait for more windows, so it counts."""
        self._trigger.reset()
        return [*self._announce(self._episode), *self._finish(quiet=False)] if self._episode else []

    def _announce(self, episode: _Episode) -> list[Event]:
        label = _alarm_class(episode.worst)
        if episode.announced and (label != "fire" or episode.announced == "fire"):
            return []
        episode.announced = label
        return [self._event("alarm", episode)]

    def _finish(self, quiet: bool) -> list[Event]:
        episode, self._episode = self._episode, None
        return [self._event("end", episode, quiet)] if episode and episode.announced else []

    def _event(self, kind: str, episode: _Episode, quiet: bool = False) -> Event:
        worst = episode.worst
        if self._snapshots and episode.pictured is not worst:
            path = unused_path(self._snapshots, f"{worst.source}-{worst.start or 0:.0f}", ".jpg")
            try:
                path.write_bytes(encode_jpeg(worst.frame, quality=90))
                episode.pictured, episode.snapshot = worst, path
            except OSError as error:
                # A full disk must not silence an alarm.
                _log.error("Could not save %s: %s", path, error.strerror)
        label = _alarm_class(worst)
        return Event(kind, worst.source, episode.start, episode.end, label, episode.peak, episode.snapshot, quiet)


@dataclass(frozen=True)
class Gap:
    """A stretch of a video with no frames."""

    source: str
    start: float | None
    end: float | None


def timeline(outcomes: Iterable[Result | Failure], tracker: Tracker) -> Iterator[Result | Failure | Gap | Event]:
    """One file's outcomes, with its gaps and alarm events in their places."""
    end = None
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            yield outcome
            continue
        if follows_gap(end, outcome):
            yield from tracker.close()
            yield Gap(outcome.source, end, outcome.start)
        end = outcome.end
        yield outcome
        yield from tracker.update(outcome)
    yield from tracker.close()


def follows_gap(previous_end: float | None, result: Result) -> bool:
    """Whether a video has no frames between the last window and this one."""
    return previous_end is not None and result.start is not None and result.start > previous_end + _GAP_SECONDS


def require_normal_class(classes: Sequence[str]) -> None:
    if "normal" not in classes:
        raise UserError(f"Alarms need a class named normal, and this model has {', '.join(classes)}.")


def unused_path(folder: Path, name: str, suffix: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", name)[-60:].lstrip("._-")
    candidates = (folder / f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def _alarm_class(result: Result) -> str:
    return max((name for name in result.probabilities if name != "normal"), key=result.probabilities.__getitem__)
