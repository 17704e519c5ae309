"""A picture of what the network is fed."""

import io
from contextlib import closing

import numpy as np
from ml_collections import ConfigDict

from mffl_jax.datasets.dataset import open_dataset
from mffl_jax.datasets.pipeline import training_batches
from mffl_jax.pages import figure

_MOST_FRAMES = 16
_INCHES = 1.3  # of a frame


def preview(config: ConfigDict, count: int) -> bytes:
    """A PNG of a run's first training examples: a row for each, with its frames from left to right."""
    dataset = open_dataset(config.data)
    with closing(
        training_batches(dataset, config.data, count, range(1), config.seed, balance=config.train.balance)
    ) as batches:
        batch = next(batches)
    frames, size = batch["clips"].shape[1:3]
    shown = np.unique(np.linspace(0, frames - 1, _MOST_FRAMES).round().astype(int))
    mosaic = batch["clips"][:, shown].swapaxes(1, 2).reshape(count * size, len(shown) * size, 3)
    with figure(png := io.BytesIO(), _INCHES * len(shown) + 1, _INCHES * count + 0.6) as axes:
        axes.imshow(mosaic, extent=(0, len(shown), count, 0))
        axes.set_xticks(np.arange(len(shown)) + 0.5, shown)
        axes.set_yticks(np.arange(count) + 0.5, [dataset.classes[label] for label in batch["labels"]])
        axes.set(xlabel="frame")
        for row, boxes in enumerate(batch.get("boxes", ())):
            for left, top, right, bottom in boxes[boxes.any(axis=1)] + (len(shown) - 1, row) * 2:
                axes.plot([left, right, right, left, left], [top, top, bottom, bottom, top], "y", linewidth=0.8)
    return png.getvalue()
