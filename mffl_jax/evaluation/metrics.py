"""Classification metrics under their true names, all as fractions."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Rows are the truth."""
    return np.bincount(labels * num_classes + predicted, minlength=num_classes**2).reshape(num_classes, num_classes)


def summarize(confusion: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """A rate with no cases is None. As in scikit-learn, macro means count it as 0, over the classes that occur."""
    total, hits = int(confusion.sum()), confusion.diagonal()
    true, predicted = confusion.sum(axis=1), confusion.sum(axis=0)
    per_class = {
        name: _class_rates(int(hits[i]), int(true[i]), int(predicted[i]), total) for i, name in enumerate(classes)
    }
    occurring = [rates for rates, count in zip(per_class.values(), true + predicted, strict=True) if count]
    accuracy, chance = float(hits.sum() / total), float(true @ predicted / total**2)
    return {
        "count": total,
        "classes": list(classes),
        "accuracy": accuracy,
        "accuracy_interval": wilson_interval(int(hits.sum()), total),
        "balanced_accuracy": float(np.mean([rates["recall"] for rates in occurring if rates["count"]])),
        "macro_precision": float(np.mean([rates["precision"] or 0 for rates in occurring])),
        "macro_f1": float(np.mean([rates["f1"] for rates in occurring])),
        "fire_f1": per_class["fire"]["f1"] if "fire" in per_class else None,
        "kappa": _ratio(accuracy - chance, 1 - chance),
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }


def _class_rates(hits: int, true: int, predicted: int, total: int) -> dict[str, Any]:
    false_alarms, others = predicted - hits, total - true
    return {
        "count": true,
        "precision": _ratio(hits, predicted),
        "precision_interval": wilson_interval(hits, predicted),
        "recall": _ratio(hits, true),
        "recall_interval": wilson_interval(hits, true),
        "f1": _ratio(2 * hits, true + predicted),
        "specificity": _ratio(others - false_alarms, others),
        "far": _ratio(false_alarms, others),
        "mdr": _ratio(true - hits, true),
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def wilson_interval(successes: int, trials: int) -> list[float] | None:
    """The 95% interval of a proportion."""
    if not trials:
        return None
    z = NormalDist().inv_cdf(0.975)
    centre, spread = successes + z**2 / 2, z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    return [max((centre - spread) / (trials + z**2), 0.0), min((centre + spread) / (trials + z**2), 1.0)]
