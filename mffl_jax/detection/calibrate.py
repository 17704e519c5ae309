"""Chooses an alarm threshold from footage in which nothing burns."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaincinv

from mffl_jax.detection.alarms import Trigger, follows_gap
from mffl_jax.detection.detector import Result
from mffl_jax.errors import UserError
from mffl_jax.media.preprocessing import CLIP_SECONDS

# From 0.9999 down to 0.1, evenly in log-odds.
_THRESHOLDS = np.unique(expit(np.linspace(-2.197, 9.21, 150)).round(4))[::-1].tolist()
# A long false alarm counts again each minute. Otherwise an alarm that never ends would fit any budget.
_WINDOWS_PER_ALARM = round(60 / CLIP_SECONDS)


@dataclass(frozen=True)
class Calibration:
    threshold: float
    hours: float
    false_alarms: int  # in the footage, at the threshold
    per_day_at_most: float  # the 95% upper bound of the true rate
    hours_needed: float  # with no false alarm, for that bound to reach the budget


def calibrate(results: Iterable[Result], per_day: float, persistence: int) -> Calibration:
    """The lowest threshold, and so the most sensitive, that keeps the footage within the budget."""
    stretches: list[tuple[str, list[float]]] = []  # of unbroken video
    hours, end = 0.0, None
    for result in results:
        if result.start is None or result.end is None:
            raise UserError(f"{result.source} is an image. Calibration needs video, to count alarms over time.")
        if not stretches or stretches[-1][0] != result.source or follows_gap(end, result):
            stretches.append((result.source, []))
        stretches[-1][1].append(result.alarm)
        hours, end = hours + (result.end - result.start) / 3600, result.end
    chosen = None
    for threshold in _THRESHOLDS:
        count = sum(count_alarms(own, threshold, persistence) for _, own in stretches)
        if count > per_day * hours / 24:
            break
        chosen = threshold, count
    if chosen is None:
        worst = max(stretches, key=lambda stretch: max(stretch[1]))[0]
        raise UserError(
            f"No threshold keeps this footage quiet: the model is sure of fire or smoke in {worst}. Mask the cause "
            "with --ignore, describe it as normal in --prompts, or fine-tune on it."
        )
    # The exact Poisson bound, which for no events is the "rule of three".
    bound = float(gammaincinv(chosen[1] + 1, 0.95))
    return Calibration(chosen[0], hours, chosen[1], 24 * bound / hours, -24 * math.log(0.05) / per_day)


def count_alarms(scores: Sequence[float], threshold: float, persistence: int) -> int:
    trigger, count, length = Trigger(threshold, persistence), 0, 0
    for score in scores:
        trigger.update(score)
        length = length + 1 if trigger.on else 0
        count += length % _WINDOWS_PER_ALARM == 1
    return count + (bool(trigger.loud) and not trigger.on)
