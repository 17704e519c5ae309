"""Signs that a run has learned nothing, each with what to try."""

import math
import statistics
from collections.abc import Mapping, Sequence

from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.labels.names import ALL

_FEWEST_STEPS, _FEWEST_EXAMPLES = 10, 30
_ADVICE = (
    "From pretrained weights, try model.zero_shortcut=True and a lower train.learning_rate, or with little data "
    "--config finetune. From random weights, try more epochs or another rate."
)


def diagnose(steps: Sequence[Mapping[str, float]], predictions: Predictions) -> list[str]:
    """`steps` has the loss and accuracy of each training step, if any are known."""
    warnings = []
    if len(steps) >= _FEWEST_STEPS:
        count = math.ceil(len(steps) / 6)
        first, last = (statistics.fmean(step["loss"] for step in part) for part in (steps[:count], steps[-count:]))
        fitted = statistics.fmean(step["accuracy"] for step in steps[-count:])
        # A loss that is far below chance's had no need to fall, as when fine-tuning a model that works.
        if last > 0.9 * first and last > math.log(len(predictions.classes)) / 2:
            warnings.append(
                f"The training loss did not fall: it was {first:.2f} over the first {count} steps, and {last:.2f} "
                f"over the last. {_ADVICE}"
            )
        elif fitted > predictions.accuracy + 0.2 and len(predictions.labels) >= _FEWEST_EXAMPLES:
            warnings.append(
                f"The model gets {fitted:.0%} of its last batches right, but {predictions.accuracy:.0%} of the "
                f"{predictions.split} examples. It may have learned its few sources by sight. Add footage from more "
                "cameras, or try --config finetune."
            )
    if len(set(predictions.predicted)) == 1 < len(set(predictions.labels)):
        only = predictions.classes[predictions.predicted[0]]
        split = "" if predictions.split == ALL else f"{predictions.split} "
        warnings.append(
            f"The model calls all {len(predictions.labels)} {split}examples {only}. "
            + (f"Check the labels and the classes' counts. {_ADVICE}")
        )
    return warnings
