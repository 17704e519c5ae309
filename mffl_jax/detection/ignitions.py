"""Judges a lookout on sequences that span an ignition: is the alarm early, on the plume, and not before the fire?"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mffl_jax.detection.alarms import THRESHOLD, Event, Tracker, timeline
from mffl_jax.detection.results import Result
from mffl_jax.labels.boxes import Box

_FEWEST_BOXED = 9  # stills of a fire; with fewer, nobody has said where its smoke is for most of the time
_MARGIN = 1 / 60  # of the frame: about one of the network's cells
THRESHOLDS = expit(np.arange(-4, 6, 0.25)).tolist()
# In choosing a threshold, a false alarm weighs as much as this delay to one fire, and a missed fire twice as much.
_MINUTES_A_FALSE_ALARM = 20


@dataclass(frozen=True)
class Ignition:
    """One camera's looks. Times are seconds from the first visible smoke."""

    name: str
    looks: Sequence[Result]
    boxes: dict[float, list[Box]]  # the labelled ones, by time


@dataclass(frozen=True)
class Outcome:
    minutes: list[float]  # for each boxed fire, until an alarm on its plume; infinite if there was none
    false_alarms: list[bool]  # for each quiet stretch

    def __add__(self, other: Outcome) -> Outcome:
        return Outcome(self.minutes + other.minutes, self.false_alarms + other.false_alarms)

    @property
    def found(self) -> int:
        return sum(map(math.isfinite, self.minutes))

    @property
    def median_minutes(self) -> float:
        """A missed fire counts as the latest."""
        return statistics.median(self.minutes) if self.minutes else math.nan


def raised_alarms(looks: Sequence[Result], threshold: float) -> list[Event]:
    return [item for item in timeline(looks, Tracker(threshold)) if isinstance(item, Event) and item.kind == "alarm"]


def judge(ignitions: Sequence[Ignition], threshold: float) -> Outcome:
    minutes, false_alarms = [], []
    for one in ignitions:
        alarms = [(alarm.raised or 0, alarm.box) for alarm in raised_alarms(one.looks, threshold)]
        if (one.looks[0].time or 0) < 0:
            false_alarms.append(any(raised < 0 for raised, _ in alarms))
        if len(one.boxes) >= _FEWEST_BOXED:
            hits = [raised / 60 for raised, box in alarms if raised >= 0 and box and _on_plume(one, raised, box)]
            minutes.append(min(hits, default=math.inf))
    return Outcome(minutes, false_alarms)


def _on_plume(ignition: Ignition, time: float, box: Box) -> bool:
    """Whether at least half of the box lies in a labelled box of the nearest still that has one."""
    labelled = np.array(ignition.boxes[min(ignition.boxes, key=lambda other: abs(other - time))])
    shared = np.minimum(labelled[:, 2:] + _MARGIN, box[2:]) - np.maximum(labelled[:, :2] - _MARGIN, box[:2])
    return bool(shared.clip(0).prod(axis=1).max() >= (box[2] - box[0]) * (box[3] - box[1]) / 2)


def best_threshold(ignitions: Sequence[Ignition]) -> float:
    def cost(threshold: float) -> float:
        outcome = judge(ignitions, threshold)
        return sum(min(minutes / _MINUTES_A_FALSE_ALARM, 2) for minutes in outcome.minutes) + sum(outcome.false_alarms)

    if not judge(ignitions, THRESHOLD).minutes:
        return THRESHOLD  # with no fire to lose, the highest would win
    costs = np.array([cost(threshold) for threshold in THRESHOLDS])
    # With so few fires the costs are ragged, and the middle of a broad low is safer than its edge.
    return THRESHOLDS[np.convolve(np.pad(costs, 2, "edge"), [1, 2, 3, 2, 1], "valid").argmin()]


def across_folds(folds: Sequence[Sequence[Ignition]]) -> tuple[Outcome, list[float]]:
    """Judges each fold at the threshold that the other folds choose."""
    thresholds = [best_threshold([one for other in folds if other is not fold for one in other]) for fold in folds]
    return sum(map(judge, folds, thresholds, strict=True), Outcome([], [])), thresholds
