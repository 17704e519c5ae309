"""Chooses an alarm threshold from footage in which nothing burns."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from mffl_jax.detection.results import Result
from mffl_jax.detection.scoring import THRESHOLDS, Recording, quiet_hours, rate_at_most, tally
from mffl_jax.errors import UserError
from mffl_jax.labels.spans import Span


@dataclass(frozen=True)
class Calibration:
    threshold: float
    hours: float
    false_alarms: int  # in the footage, at the threshold
    per_day_at_most: float  # the 95% upper bound of the true rate
    hours_needed: float  # with no false alarm, for that bound to reach the budget


def calibrate(results: Iterable[Result], per_day: float, persistence: int) -> Calibration:
    """The lowest threshold, and so the most sensitive, that keeps the footage within the budget."""
    recordings = []
    for source, own in itertools.groupby(results, lambda result: result.source):
        looks = [result.without_pictures() for result in own]
        if looks[0].start is None:
            raise UserError(f"{source} is one image. Calibration needs video, or a folder of one camera's stills.")
        recordings.append(Recording(source, source, [Span("normal", 0, math.inf, 0)], looks))
    if not (hours := quiet_hours(recordings)):
        raise UserError(
            "All of this footage is blank, masked or otherwise unseen, so it says nothing about false alarms."
        )
    chosen = None
    for threshold in THRESHOLDS:
        count = sum(len(tally(recording, threshold, persistence).false_alarms) for recording in recordings)
        if count > per_day * hours / 24:
            break
        chosen = threshold, count
    if chosen is None:
        worst = max(recordings, key=lambda recording: max(look.score or 0 for look in recording.looks))
        raise UserError(
            f"No threshold keeps this footage quiet: the model is sure of fire or smoke in {worst.name}. Mask the "
            "cause with --ignore, describe it as normal in --prompts, or fine-tune on it."
        )
    return Calibration(chosen[0], hours, chosen[1], rate_at_most(chosen[1], hours), rate_at_most(0, 1) / per_day)
