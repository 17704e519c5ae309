"""The reports' plots, as PNG bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.evaluation.metrics import precision_recall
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


def precision_recall_curves(predictions: Predictions) -> bytes:
    with figure(png := io.BytesIO(), 4.6, 4) as axes:
        for label in np.unique(predictions.labels):
            precision, recall = precision_recall(predictions.labels == label, predictions.probabilities[:, label])
            name = f"{predictions.classes[label]} (AP {precision @ np.diff(recall, prepend=0):.3f})"
            axes.step([0, *recall], [precision[0], *precision], where="pre", label=name)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
        axes.legend(loc="lower left", frameon=False)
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
