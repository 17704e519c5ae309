"""A built dataset and its records."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader

from mffl_jax.datasets import looks
from mffl_jax.datasets.build_options import FORMAT
from mffl_jax.datasets.builder import LOOKS_FILE, RECORDS_VERSION
from mffl_jax.datasets.camera_builder import MOMENTS_FORMAT
from mffl_jax.datasets.layouts import Moment
from mffl_jax.errors import UserError
from mffl_jax.labels.names import ALL, SPLITS


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except UserError, MemoryError, PermissionError:
        raise
    except Exception as error:
        raise UserError(
            f"{folder} is damaged, or is not a dataset of this project. Delete it to build anew. "
            f"({(str(error).splitlines() or [type(error).__name__])[0][:200]})"
        ) from error


@dataclass(frozen=True)
class _Records:
    """Several splits' raw TFDS examples as one sequence. With `originals`, each holds its file's own bytes."""

    folder: Path
    splits: list[Any]
    originals: Mapping[str, Path]

    def __len__(self) -> int:
        return sum(map(len, self.splits))

    def __getitem__(self, index: Any) -> dict[str, Any]:
        for split in self.splits:
            if index < len(split):
                with _reading(self.folder):
                    example = split[index]
                file = self.originals.get(example["name"].decode())
                return {**example, "frames": [], "original": file.read_bytes()} if file else example
            index -= len(split)
        raise IndexError(index)


class Dataset:
    """Wherever a split is asked for, `ALL` gives the splits one after another."""

    def __init__(self, folder: Path, originals: Mapping[str, Path] | None = None) -> None:
        self.folder, self.originals = folder, originals or {}  # the source's files, by name, where they are known
        with _reading(folder):
            self._builder = tfds.builder_from_directory(str(folder))
            info = self._builder.info
            self.format: int = info.metadata.get("format", 1)
            if self.format > FORMAT or not info.version.match(f"{RECORDS_VERSION[0]}.*.*"):
                raise UserError(f"{folder} has format {self.format} ({info.version}), which needs a newer mffl-jax.")
            if info.metadata.get("moments_format", 0) > MOMENTS_FORMAT:
                raise UserError(f"{folder} has times and boxes in a format that needs a newer mffl-jax.")
            self.classes: tuple[str, ...] = tuple(info.features["label"].names)
            self.digest: str = info.metadata["digest"]  # of the files' bytes, labels and splits
            self.sizes: dict[str, int] = {s: info.splits[s].num_examples for s in SPLITS if s in info.splits}
            self.counts: dict[str, dict[str, int]] = {s: dict(Counter(self.index(s)[1])) for s in self.sizes}
            self.fold: int = info.metadata.get("fold", 1)
            self.folds: int = info.metadata.get("folds", 0)
            self.has_moments = "moments" in info.metadata
            self.notes: list[str] = info.metadata.get("notes", [])  # what makes its scores mean less
            self.paper_counts: dict[str, list[int]] = info.metadata["paper_counts"]
            self.skipped: list[str] = info.metadata["skipped"]
            self.crossing_copies: list[dict[str, str]] = info.metadata["crossing_copies"]
            if any(name not in self.classes for counts in self.counts.values() for name in counts):
                raise ValueError("its classes differ from its labels")
            # Now, rather than when the test split is first read, after all the training.
            for shard in (shard for split in self.sizes for shard in info.splits[split].file_instructions):
                with contextlib.closing(ArrayRecordReader(shard.filename)) as reader:
                    if reader.num_records() != shard.examples_in_shard:
                        raise ValueError(f"{Path(shard.filename).name} is missing or short")

    @classmethod
    def if_present(cls, folder: Path) -> Dataset | None:
        try:
            return cls(folder)
        except UserError:
            return None

    def records(self, split: str) -> Any:
        """Random access to the split's raw TFDS examples; `read_record` opens one."""
        splits = [self._builder.as_data_source(part) for part in self._parts(split)]
        return _Records(self.folder, splits, self.originals if split == ALL else {})

    def files(self, split: str) -> list[str]:
        """A short digest of each example's bytes."""
        return self._column("files", split)

    def sources(self, split: str) -> list[str]:
        """Examples of one video or camera share a source. A build that recorded none has one for each example."""
        return self._column("sources" if "sources" in self._builder.info.metadata else "names", split)

    def looks(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The looks of the split's frames, and the example that each belongs to. A build of format 1 has none."""
        (frames, owners), before = looks.joined([]), 0
        for part in self._parts(split) if self.format > 1 else ():
            with _reading(self.folder), np.load(self.folder / LOOKS_FILE) as stored:
                frames = np.concatenate([frames, stored[part]])
                owners = np.concatenate([owners, before + stored[f"{part}_owners"]])
            before += self.sizes[part]
        return frames, owners

    def index(self, split: str) -> tuple[list[str], list[str]]:
        """The names and classes of the split's examples, in the records' order."""
        if not self._parts(split):
            raise UserError(" ".join([f"The dataset has no {split} split, only {', '.join(self.sizes)}.", *self.notes]))
        return self._column("names", split), self._column("labels", split)

    def moments(self, split: str) -> tuple[list[Moment], list[list[list[float]]]]:
        """When each of a fixed camera's stills was taken, and its boxes in shares of the frame."""
        if not self.has_moments:
            raise UserError(
                "This model compares a still with earlier ones, but the dataset has no times. For fixed cameras' "
                "stills, set data.name=figlib."
            )
        rows = self._column("moments", split)
        return [Moment(row["sequence"], row["time"], row["ignition"]) for row in rows], [row["boxes"] for row in rows]

    def _parts(self, split: str) -> list[str]:
        return [part for part in self.sizes if split in (part, ALL)]

    def _column(self, name: str, split: str) -> list[Any]:
        return [value for part in self._parts(split) for value in self._builder.info.metadata[name][part]]
