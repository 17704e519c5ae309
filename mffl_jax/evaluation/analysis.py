"""What the probabilities and the sources say, beyond the confusion matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.evaluation.metrics import confusion_matrix, summarize
from mffl_jax.inference.calibration import calibration_error

FALSE_ALARM_RATE = 0.01
_RESAMPLES = 1000
_RESAMPLED = ("accuracy", "balanced_accuracy", "macro_f1")


def analyse(predictions: Predictions) -> dict[str, Any]:
    """All of a report's metrics, as fractions."""
    classes, right = predictions.classes, predictions.right
    metrics = summarize(confusion_matrix(predictions.labels, predictions.predicted, len(classes)), classes)
    ranked = {name: _ranking(truth, scores) for name, truth, scores in one_against_the_rest(predictions)}
    for name, rates in metrics["per_class"].items():
        rates |= ranked.get(name, dict.fromkeys(("roc_auc", "average_precision", "recall_at_1_percent_far")))
    for area in ("roc_auc", "average_precision"):
        metrics[f"macro_{area}"] = float(np.mean([own[area] for own in ranked.values()])) if ranked else None
    names, source = np.unique(predictions.sources, return_inverse=True)
    rows = zip(names.tolist(), np.bincount(source).tolist(), np.bincount(source, right).tolist(), strict=True)
    shared = len(names) < len(source)
    return metrics | {
        "calibration_error": calibration_error(predictions.probabilities.max(axis=1), right),
        "per_source": {name: {"count": count, "accuracy": hits / count} for name, count, hits in rows if shared},
        "source_intervals": _source_intervals(predictions, source) if shared and len(names) > 1 else {},
    }


def one_against_the_rest(predictions: Predictions) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each class that some examples have and some do not: its name, which those are, and its probabilities."""
    for label, name in enumerate(predictions.classes):
        if (truth := predictions.labels == label).any() and not truth.all():
            yield name, truth, predictions.probabilities[:, label]


def _ranking(truth: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    from sklearn import metrics  # here, so that a run's first step does not wait for it

    false_alarms, recall, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    return {
        "roc_auc": float(metrics.auc(false_alarms, recall)),
        "average_precision": float(metrics.average_precision_score(truth, scores)),
        "recall_at_1_percent_far": float(recall[false_alarms <= FALSE_ALARM_RATE].max()),
    }


def _source_intervals(predictions: Predictions, source: np.ndarray) -> dict[str, list[float]]:
    """95% intervals, from drawing whole sources with replacement."""
    rng, count, size = np.random.default_rng(0), source.max() + 1, len(predictions.classes)
    cells, draws = predictions.labels * size + predictions.predicted, []
    for _ in range(_RESAMPLES):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        drawn = summarize(np.bincount(cells, times[source], size**2).reshape(size, size), predictions.classes)
        draws.append([drawn[name] for name in _RESAMPLED])
    return dict(zip(_RESAMPLED, np.percentile(draws, [2.5, 97.5], axis=0).T.tolist(), strict=True))


def p_by_source(sources: list[str], gains: np.ndarray) -> float:
    """A paired, two-sided test that one model is right more often than another. Each source's gain swaps as one."""
    from scipy.stats import permutation_test  # here, so that a run's first step does not wait for it

    totals = np.bincount(np.unique(sources, return_inverse=True)[1], gains)
    if len(totals := totals[totals.round(9) != 0]) < 2:
        return 1.0
    options = {"permutation_type": "samples", "vectorized": True, "batch": 1000, "random_state": 0}
    return float(permutation_test([totals], np.sum, **options).pvalue)
