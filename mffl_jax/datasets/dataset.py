"""A built dataset: finds or builds it, and reads its records."""

import functools
import importlib.util
import io
import logging
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from ml_collections import ConfigDict

from mffl_jax.datasets import synthetic
from mffl_jax.datasets.builder import FORMAT_VERSION, BuildOptions, FireBuilder
from mffl_jax.errors import UserError
from mffl_jax.files import find_file
from mffl_jax.labels.names import SPLITS
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.media.reading import decode_frames, decode_image

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Record:
    name: str
    label: int
    num_frames: int
    load: Callable[[int], np.ndarray]  # a frame by its index; indices must rise from call to call


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._builder = tfds.builder_from_directory(str(folder))
            info = self._builder.info
            self.classes: tuple[str, ...] = tuple(info.features["label"].names)
            self.digest: str = info.metadata["digest"]  # of the files' bytes, labels and splits
        except Exception as error:
            raise UserError(
                f"{folder} is damaged, or is not a dataset of this project. Delete it to build anew."
            ) from error
        if not info.version.match(f"{FORMAT_VERSION[0]}.*.*"):
            raise UserError(f"{folder} has format {info.version}, which needs a newer mffl-jax.")
        self.sizes: dict[str, int] = {
            split: info.splits[split].num_examples for split in SPLITS if split in info.splits
        }
        self.counts: dict[str, dict[str, int]] = {s: dict(Counter(self.index(s)[1])) for s in self.sizes}
        self.paper_counts: dict[str, list[int]] = info.metadata["paper_counts"]
        self.skipped: list[str] = info.metadata["skipped"]
        self.crossing_copies: list[dict[str, str]] = info.metadata["crossing_copies"]

    @classmethod
    def if_present(cls, folder: Path) -> "Dataset | None":
        return cls(folder) if folder.is_dir() else None

    def records(self, split: str) -> Any:
        """Random access to the split's raw TFDS examples; `read_record` opens one."""
        return self._builder.as_data_source(split)

    def files(self, split: str) -> list[str]:
        """A short digest of each example's bytes."""
        return self._builder.info.metadata["files"].get(split, [])

    def seen_in_training(self) -> set[str]:
        return {*self.files("train"), *self.files("validation")} - set(self.files("test"))

    def index(self, split: str) -> tuple[list[str], list[str]]:
        """The names and classes of the split's examples, in the records' order."""
        if split not in self.sizes:
            raise UserError(f"The dataset has no {split} split, only {', '.join(self.sizes)}.")
        return self._builder.info.metadata["names"][split], self._builder.info.metadata["labels"][split]


def read_record(example: dict[str, Any]) -> Record:
    name = example["name"].decode()
    if len(example["frames"]):

        def load(index: int) -> np.ndarray:
            return decode_image(example["frames"][index], name)

    else:
        frames = enumerate(decode_frames(io.BytesIO(example["original"]), name, threads=1))

        def load(index: int) -> np.ndarray:
            return next(frame for position, frame in frames if position == index).pixels()

    return Record(name, int(example["label"]), int(example["num_frames"]), load)


def open_dataset(data: ConfigDict) -> Dataset:
    """The dataset of a config's `data` section, built first if need be."""
    side = max(BuildOptions.side, Preprocessing.of(data).training_side)
    options = BuildOptions(tuple(data.classes), tuple(data.lists), data.fold, data.skip_unreadable, side)
    return build_dataset(data.name, data.source, options)


def build_dataset(name: str, source: str, options: BuildOptions) -> Dataset:
    if name == "demo":
        name, source = "folder", source or str(synthetic.demo_folder())
    if not source:
        raise UserError("Say where the images or videos are, with --config.data.source=PATH.")
    built = Path(source).expanduser().absolute()
    if not (built / "dataset_info.json").is_file():
        built = builder_class(name)(source, options).prepare()
    dataset = Dataset(built)
    if dataset.crossing_copies:
        example = " and ".join(dataset.crossing_copies[0].values())
        count = len(dataset.crossing_copies)
        _log.warning(
            "%d sets of copies, near copies or clips of one source cross the dataset's own splits, such as %s.",
            count,
            example,
        )
    return dataset


@functools.cache
def builder_class(name: str) -> type[FireBuilder]:
    """The builder in a file of `tfds_builders`, or in a user's own file."""
    path = find_file(name, "tfds_builders")
    spec = importlib.util.spec_from_file_location(f"mffl_builder_{path.stem}", path)
    if spec and spec.loader:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        with tfds.core.registered.skip_registration():
            spec.loader.exec_module(module)
        for value in vars(module).values():
            if isinstance(value, type) and issubclass(value, FireBuilder) and value.__module__ == spec.name:
                return value
    raise UserError(f"{path} defines no subclass of FireBuilder.")
