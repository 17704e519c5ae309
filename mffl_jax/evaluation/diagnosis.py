"""Signs that a run has learned nothing, each with what to try."""

import math
import statistics
from collections.abc import Sequence

from mffl_jax.evaluation.evaluate import Predictions

_FEWEST_STEPS = 10
_ADVICE = (
    "From pretrained weights, try model.zero_shortcut=True and a lower train.learning_rate, or with little data "
    "--config finetune. From random weights, try more epochs or another rate."
)


def diagnose(losses: Sequence[float], predictions: Predictions) -> list[str]:
    """`losses` are those of the training steps, if any are known."""
    warnings = []
    if len(losses) >= _FEWEST_STEPS:
        count = math.ceil(len(losses) / 6)
        first, last = statistics.fmean(losses[:count]), statistics.fmean(losses[-count:])
        # A loss that is far below chance's had no need to fall, as when fine-tuning a model that works.
        if last > 0.9 * first and last > math.log(len(predictions.classes)) / 2:
            warnings.append(
                f"The training loss did not fall: it was {first:.2f} over the first {count} steps, and {last:.2f} "
                f"over the last. {_ADVICE}"
            )
    if len(set(predictions.predicted)) == 1 < len(set(predictions.labels)):
        only = predictions.classes[predictions.predicted[0]]
        warnings.append(
            f"The model calls all {len(predictions.labels)} {predictions.split} examples {only}. "
            + ("See the advice above." if warnings else f"Check the labels and the classes' counts. {_ADVICE}")
        )
    return warnings
