"""A split of fixed cameras' stills, each with the stills that came before it."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from mffl_jax.datasets.dataset import Dataset, read_record
from mffl_jax.inference.comparison import Still, compare, lags, oldest_useful


class Sequences:
    def __init__(self, dataset: Dataset, split: str, num_frames: int) -> None:
        self.moments, self.boxes = dataset.moments(split)
        self.num_frames, self._records = num_frames, dataset.records(split)

    def each(self) -> list[list[int]]:
        """The indices of each sequence's stills, in order of time."""
        runs = itertools.groupby(range(len(self.moments)), lambda index: self.moments[index].sequence)
        return [list(indices) for _, indices in runs]

    def pixels(self, index: int) -> np.ndarray:
        return read_record(self._records[index]).load(0)

    def stills(self, index: int, change: Callable[[int, np.ndarray], np.ndarray] | None = None) -> list[Still]:
        """The still, and then those before it that may be compared with it. None is decoded until it is needed."""
        now = self.moments[index]

        def load(other: int) -> np.ndarray:
            return change(other, self.pixels(other)) if change else self.pixels(other)

        def near(other: int) -> bool:
            moment = self.moments[other]
            return moment.sequence == now.sequence and now.time - moment.time <= oldest_useful(self.num_frames)

        return [Still(self.moments[i].time, partial(load, i)) for i in itertools.takewhile(near, range(index, -1, -1))]

    def clip(self, index: int) -> np.ndarray:
        """uint8 [T, H, W, 3]. A still with nothing to be compared with stands in for its own past."""
        now, *history = self.stills(index)
        comparison = compare(now, history, lags(self.num_frames))
        return comparison.clip() if comparison else np.stack([now.pixels] * self.num_frames)
