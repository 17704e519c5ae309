"""Finds the dataset that a config names, or builds it, and opens its records."""

import contextlib
import functools
import importlib.util
import io
import logging
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from ml_collections import ConfigDict

from mffl_jax.datasets import synthetic
from mffl_jax.datasets.build_options import BuildOptions, FoldError
from mffl_jax.datasets.builder import RECORDS_VERSION, FireBuilder
from mffl_jax.datasets.built import Dataset
from mffl_jax.errors import UserError
from mffl_jax.files import datasets_folder, find_file, local_path, read_json
from mffl_jax.labels.names import class_name
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.media.reading import decode_frames, decode_image
from mffl_jax.parallel import start_resource_tracker

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Record:
    name: str
    label: int
    num_frames: int
    load: Callable[[int], np.ndarray]  # a frame by its index; indices must rise from call to call


def read_record(example: dict[str, Any]) -> Record:
    name = example["name"].decode()
    if len(example["frames"]):

        def load(index: int) -> np.ndarray:
            return decode_image(example["frames"][index], name)

    else:
        frames = enumerate(
            decode_frames(io.BytesIO(example["original"]), name, threads=1, count=int(example["num_frames"]))
        )

        def load(index: int) -> np.ndarray:
            return next(frame for position, frame in frames if position == index).pixels()

    return Record(name, int(example["label"]), int(example["num_frames"]), load)


def open_dataset(data: ConfigDict, kept: Collection[str] = ()) -> Dataset:
    """The dataset of a config's `data` section, built first if need be.

    `kept` are the digests of builds of format 1 that runs began on. If the source still gives one, that is the dataset.
    """
    start_resource_tracker()  # for the data workers, before a progress bar starts it unprotected
    options = _options(data)
    if kept and not options.redraws:
        with contextlib.suppress(UserError):
            if (dataset := _build(data.name, data.source, replace(options, format=1))).digest in kept:
                _log.info("Keeping the labels and the split that this began with. A new --workdir draws them anew.")
                return _reported(dataset)
    return build_dataset(data.name, data.source, options)


def format_one_digest(record: Mapping[str, Any]) -> list[str]:
    """What `open_dataset` must keep for a run's status or a model's provenance."""
    return [record["dataset"]] if "dataset" in record and record.get("dataset_format", 1) == 1 else []


def build_with_digest(digest: str) -> Path | None:
    for file in sorted(datasets_folder().glob(f"*/*/{RECORDS_VERSION}/metadata.json")):
        with contextlib.suppress(UserError, OSError):
            if read_json(file).get("digest") == digest:
                return file.parent
    return None


def check_fold(data: ConfigDict) -> None:
    """Refuses a fold that the data does not have, without building it. Other mistakes are left for the build."""
    try:
        _locate(data.name, data.source, _options(data))
    except FoldError:
        raise
    except UserError, OSError:
        pass


def build_dataset(name: str, source: str, options: BuildOptions) -> Dataset:
    return _reported(_build(name, source, options))


def _options(data: ConfigDict) -> BuildOptions:
    side = max(BuildOptions.side, Preprocessing.of(data).training_side)
    return BuildOptions(tuple(data.classes), tuple(data.lists), data.fold, data.skip_unreadable, side, folds=data.folds)


def _build(name: str, source: str, options: BuildOptions) -> Dataset:
    found = _locate(name, source, options)
    return found if isinstance(found, Dataset) else Dataset(found.prepare(), found.originals())


def _locate(name: str, source: str, options: BuildOptions) -> Dataset | FireBuilder:
    if name == "demo":
        name, source = "folder", source or str(synthetic.demo_folder())
    if not source:
        raise UserError("Say where the images or videos are, with --config.data.source=PATH.")
    folder = local_path(source, "The source").absolute()
    if not (folder / "dataset_info.json").is_file():
        return builder_class(name)(source, options)
    dataset = Dataset(folder)
    if options.redraws and (options.fold, options.folds) != (dataset.fold, dataset.folds):
        raise UserError(
            f"{folder} is built, and its split is fixed. For other folds, give the files that it was made of."
        )
    if options.format > 1 and options.fold not in (1, dataset.fold):
        raise FoldError(options.fold)
    return dataset


def _reported(dataset: Dataset) -> Dataset:
    if "normal" not in map(class_name, dataset.classes):
        _log.warning(
            "None of the classes (%s) means normal, so their model cannot tell an alarm from a quiet scene. "
            "If one does, rename it, or name numbered classes with data.classes (--classes).",
            ", ".join(dataset.classes),
        )
    for note in dataset.notes:
        _log.warning("%s", note)
    if dataset.crossing_copies:
        _log.warning(
            "%d sets of copies, near copies or clips of one source cross the dataset's own splits, such as %s.",
            len(dataset.crossing_copies),
            " and ".join(dataset.crossing_copies[0].values()),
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
