"""Grain pipelines from records to uint8 batches. A batch depends on the seed and the step alone."""

import logging
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import grain
import numpy as np
from absl import flags
from ml_collections import ConfigDict

from mffl_jax.datasets.augment import training_clip
from mffl_jax.datasets.crops import Crops
from mffl_jax.datasets.dataset import Dataset, read_record
from mffl_jax.datasets.sequences import Sequences
from mffl_jax.inference.comparison import SCAN
from mffl_jax.media.preprocessing import Preprocessing, gather, view_indices
from mffl_jax.media.process import configure_opencv
from mffl_jax.parallel import core_count, thread_map

_log = logging.getLogger(__name__)
Batch = dict[str, np.ndarray]
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MOST_WORKERS = 32
_BATCHES_PER_WORKER = 8  # in Grain's buffers, and on their way between them
_SHARED_MEMORY = "/dev/shm"


@dataclass(frozen=True)
class Share:
    """This process's part of every batch: the `index`-th of `count` equal runs of examples."""

    index: int = 0
    count: int = 1

    def positions(self, step: int, batch_size: int) -> range:
        """Where this process's examples of a step lie in the stream of all examples."""
        local = batch_size // self.count
        start = step * batch_size + self.index * local
        return range(start, start + local)


def training_batches(
    dataset: Dataset,
    data: ConfigDict,
    batch_size: int,
    steps: range,
    seed: int,
    workers: int = 0,
    share: Share | None = None,
    balance: bool = False,
) -> Generator[Batch]:
    """{"clips": [B, T, S, S, 3], "labels": [B]} for each step. Close the iterator to stop its workers.

    Crops of fixed cameras' stills also have "boxes": [B, N, 4] in shares of the crop, padded with rows of zeros.
    """
    example: Callable[[int], dict[str, Any]]
    if data.resize == SCAN:
        example = Crops(Sequences(dataset, "train", data.num_frames), data.size, data.augment, seed)
    else:
        example = _Clips(_stream(dataset, seed, balance), Preprocessing.of(data), data.augment, seed)
    load = _TrainingBatch(example, batch_size, share or Share())
    batches = grain.MapDataset.range(steps.start, steps.stop).map(load)
    # Grain's default buffer of 500 batches would take tens of GB.
    threads = 1 if workers else core_count()
    iterable = batches.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads))
    if workers:
        # Grain reads absl's flags, which nothing else parses.
        flags.FLAGS.mark_as_parsed()
        iterable = iterable.mp_prefetch(
            grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=2), worker_init_fn=_follow_parent
        )
    with closing(iter(iterable)) as iterator:
        yield from map(_out_of_shared_memory, iterator) if workers else iterator


def _stream(dataset: Dataset, seed: int, balance: bool) -> grain.MapDataset:
    """Endless, and reshuffled at each pass. If balanced, the classes take turns."""
    records = grain.MapDataset.source(dataset.records("train"))
    if not balance:
        return records.shuffle(seed).repeat()
    labels = np.array(dataset.index("train")[1])
    members = (grain.MapDataset.source(np.flatnonzero(labels == name).tolist()) for name in np.unique(labels))
    return grain.MapDataset.mix([own.shuffle(seed).repeat() for own in members]).map(records.__getitem__)


def _out_of_shared_memory(batch: Batch) -> Batch:
    """Empties the batch too, since Grain keeps its last one, and Python would report that as leaked at exit."""
    return {name: np.array(batch.pop(name)) for name in list(batch)}


def _follow_parent(index: int, count: int) -> None:
    """A worker outlasts the signals that stop a run, so that the run can save, but never its parent."""

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    configure_opencv()
    threading.Thread(target=leave_with_parent, daemon=True).start()


def worker_count(data: ConfigDict, batch_size: int, on_accelerator: bool) -> int:
    """For batches of this host's size. On a CPU the step itself needs the cores, and a thread keeps up with it."""
    if data.workers >= 0:
        return data.workers
    if not on_accelerator:
        return 0
    workers = min(max(core_count() - 2, 1), _MOST_WORKERS)
    # A worker that finds the shared memory full is killed, and Docker's default is 64 MB.
    needed = workers * _BATCHES_PER_WORKER * batch_size * data.num_frames * data.size**2 * 3
    if needed > shutil.disk_usage(_SHARED_MEMORY).free:
        _log.warning(
            "%s has no room for the %d MB that worker processes need, so threads prepare the batches, which may be "
            "slower. In Docker, raise --shm-size.",
            *(_SHARED_MEMORY, needed // 10**6),
        )
        return 0
    return workers


@dataclass(frozen=True)
class _Clips:
    stream: grain.MapDataset
    preprocessing: Preprocessing
    augment: str
    seed: int

    def __call__(self, position: int) -> dict[str, Any]:
        record, rng = read_record(self.stream[position]), np.random.default_rng([self.seed, position])
        clip = training_clip(record.num_frames, record.load, self.preprocessing, self.augment, rng)
        return {"clips": clip, "labels": np.int32(record.label)}


@dataclass(frozen=True)
class _TrainingBatch:
    example: Callable[[int], dict[str, Any]]
    batch_size: int
    share: Share

    def __call__(self, step: int) -> Batch:
        examples = [self.example(position) for position in self.share.positions(step, self.batch_size)]
        return {name: np.stack([example[name] for example in examples]) for name in examples[0]}


def evaluation_clips(
    dataset: Dataset, split: str, preprocessing: Preprocessing, views: int, indices: range, ahead: int = 0
) -> Iterator[np.ndarray]:
    """The [V, T, S, S, 3] views of the split's examples at `indices`, in order. A scan has one, uncropped."""
    if preprocessing.resize == SCAN:
        sequences = Sequences(dataset, split, preprocessing.num_frames)
        return thread_map(lambda index: sequences.clip(index)[None], indices)
    records = dataset.records(split)

    def load(index: int) -> np.ndarray:
        record = read_record(records[index])
        frames = view_indices(record.num_frames, preprocessing.num_frames, views)
        return gather(frames, lambda i: preprocessing.fit(record.load(i)))

    return thread_map(load, indices, ahead)
