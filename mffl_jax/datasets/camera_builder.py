"""The base of a builder of fixed cameras' stills, which have times and may have boxes."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from mffl_jax.datasets.builder import BuildOptions, FireBuilder
from mffl_jax.datasets.decoding import Decoded
from mffl_jax.inference.comparison import SIDE

MOMENTS_FORMAT = 1


class CameraBuilder(FireBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Each example has a `moment`, and its site as its `source`."""

    READS_LISTS = False
    CLASSES = ("normal", "smoke")
    # Sites are few, and one of them holds too few fires to choose a model by.
    RATIO: ClassVar = {"train": 8.0, "test": 2.0}

    def __init__(self, source: str | Path | None = None, options: BuildOptions | None = None, **others: Any) -> None:
        super().__init__(source, replace(options or BuildOptions(), side=SIDE), **others)

    def _groups(self, decoded: Sequence[Decoded]) -> tuple[list[int], list[str]]:
        """By site alone: to a hash, every view of sky over hills is a near copy of the others."""
        return np.unique([str(item.example.source) for item in decoded], return_inverse=True)[1].tolist(), []

    def _features(self) -> dict[str, Any]:
        boxes = tfds.features.Tensor(shape=(None, 4), dtype=np.float32)
        return super()._features() | {"time": tfds.features.Text(), "boxes": boxes}

    def _record(self, item: Decoded, split: str) -> dict[str, Any]:
        assert item.example.moment
        # As text, since TFDS stores every float in 32 bits, which is two minutes of Unix time.
        time, boxes = str(item.example.moment.time), np.array(item.boxes, np.float32).reshape(-1, 4)
        return super()._record(item, split) | {"time": time, "boxes": boxes}

    def _index(self) -> dict[str, Any]:
        def entry(item: Decoded) -> dict[str, Any]:
            assert item.example.moment
            return {**asdict(item.example.moment), "boxes": item.boxes}

        moments = {split: list(map(entry, members)) for split, members in self._members.items()}
        return super()._index() | {"moments_format": MOMENTS_FORMAT, "moments": moments}
