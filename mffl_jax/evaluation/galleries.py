"""The reports' galleries of examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mffl_jax.datasets.dataset import Dataset, read_record
from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.media.preprocessing import resize, view_indices
from mffl_jax.media.writing import encode_jpeg
from mffl_jax.pages import Exhibit
from mffl_jax.parallel import thread_map

_GALLERY_SIZE = 12
_THUMBNAIL_HEIGHT = 110
_FRAMES_SHOWN = 3


def mistakes(predictions: Predictions, dataset: Dataset | None) -> dict[str, list[Exhibit]]:
    """The most confident mistakes of each kind."""
    classes, labels, predicted = predictions.classes, predictions.labels, predictions.predicted
    wrong, normal = labels != predicted, classes.index("normal") if "normal" in classes else -1
    kinds = {"Misses": predicted == normal, "False alarms": labels == normal} if normal >= 0 else {}
    kinds["Confusions between other classes"] = (predicted != normal) & (labels != normal)
    return {
        f"{kind}: {np.sum(wrong & chosen)}": gallery(wrong & chosen, predictions, dataset)
        for kind, chosen in kinds.items()
    }


def gallery(chosen: np.ndarray, predictions: Predictions, dataset: Dataset | None) -> list[Exhibit]:
    """The most confident of the chosen examples, with pictures if the dataset is at hand."""
    confidence = predictions.probabilities.max(axis=1)
    indices: Sequence[int] = sorted(np.flatnonzero(chosen).tolist(), key=lambda i: -confidence[i])[:_GALLERY_SIZE]
    records = dataset.records(predictions.split) if dataset else None

    def exhibit(i: int) -> Exhibit:
        true, predicted = (predictions.classes[labels[i]] for labels in (predictions.labels, predictions.predicted))
        picture = _thumbnail(records[i]) if records else None
        return Exhibit(picture, predictions.names[i], f"{true}, called {predicted} ({confidence[i]:.0%})")

    return list(thread_map(exhibit, indices))


def _thumbnail(example: dict[str, Any]) -> bytes:
    record, frames = read_record(example), []
    for index in np.unique(view_indices(record.num_frames, _FRAMES_SHOWN, 1)):
        frame = record.load(index)
        width = max(round(frame.shape[1] * _THUMBNAIL_HEIGHT / frame.shape[0]), 1)
        frames.append(resize(frame, _THUMBNAIL_HEIGHT, width, antialias=True))
    return encode_jpeg(np.hstack(frames), quality=80)
