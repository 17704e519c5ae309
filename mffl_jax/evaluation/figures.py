"""The reports' plots, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mffl_jax.evaluation.analysis import one_against_the_rest
from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.pages import figure

_MOST_POINTS = 200


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> bytes:
    shares, side = matrix / matrix.sum(axis=1, keepdims=True).clip(1), min(2.2 + 0.6 * len(classes), 20)
    with figure(png := io.BytesIO(), side + 0.3, side) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere((matrix > 0) | (len(classes) <= 10)):
            share = shares[row, column]
            text = f"{matrix[row, column]}\n{share:.1%}"
            axes.text(column, row, text, ha="center", va="center", color="white" if share > 0.5 else "black")
        axes.set_xticks(range(len(classes)), classes, rotation=30, ha="right")
        axes.set_yticks(range(len(classes)), classes)
        axes.set(xlabel="predicted", ylabel="true")
    return png.getvalue()


def score_curves(predictions: Predictions) -> bytes:
    """ROC, precision against recall, and how often an answer of each confidence is right."""
    from sklearn import calibration, metrics

    with figure(png := io.BytesIO(), 11, 3.8, panels=3) as (roc, precise, calibrated):
        for name, truth, scores in one_against_the_rest(predictions):
            roc.plot(*metrics.roc_curve(truth, scores)[:2], label=name)
            precision, recall, _ = metrics.precision_recall_curve(truth, scores)
            precise.step(recall, precision, where="post")
        confidence = predictions.probabilities.max(axis=1).clip(0, 1)
        share, confidence = calibration.calibration_curve(
            predictions.right, confidence, pos_label=True, n_bins=10, strategy="uniform"
        )
        calibrated.plot([0, 1], [0, 1], ":", confidence, share, "o-", color="grey")
        names = [("false alarm rate", "recall"), ("recall", "precision"), ("confidence", "accuracy")]
        for axes, (x, y) in zip((roc, precise, calibrated), names, strict=True):
            axes.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(0, 1.02))
        roc.legend(loc="lower right", frameon=False)
    return png.getvalue()


def training_curves(histories: Mapping[str, Sequence[Mapping[str, Any]]]) -> bytes:
    """Training loss and validation accuracy, with a line for each named run."""
    with figure(png := io.BytesIO(), 9, 3.4, panels=2) as panels:
        for axes, split, metric in zip(panels, ("train", "validation"), ("loss", "accuracy"), strict=True):
            for name, history in histories.items():
                points = np.array([(row["step"], row[metric]) for row in history if row["split"] == split])
                if len(points):
                    means = np.array(
                        [part.mean(axis=0) for part in np.array_split(points, min(len(points), _MOST_POINTS))]
                    )
                    axes.plot(*means.T, label=name, marker="." if len(means) < 40 else "")
            axes.set(xlabel="step", ylabel=f"{split} {metric}")
        if len(histories) > 1:
            panels[0].legend(frameon=False, fontsize="x-small")
    return png.getvalue()
