"""The base of every TFDS builder. A subclass lists its examples; this decodes, splits and stores them."""

import contextlib
import hashlib
import io
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from filelock import FileLock

from mffl_jax.datasets import archives, looks
from mffl_jax.datasets.build_options import BuildOptions, FoldError
from mffl_jax.datasets.copies import copy_groups, related_groups
from mffl_jax.datasets.dealing import Deal
from mffl_jax.datasets.decoding import Decoded, decode_all
from mffl_jax.datasets.layouts import Example, with_sources
from mffl_jax.datasets.shards import UncompressedWriter, into_shards
from mffl_jax.datasets.splits import PAPER_RATIO
from mffl_jax.errors import UserError
from mffl_jax.files import datasets_folder, local_path, remove
from mffl_jax.labels.names import SPLITS, ordered_classes, printable

_log = logging.getLogger(__name__)
RECORDS_VERSION = "1.0.0"
LOOKS_FILE = "looks.npz"


class FireBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Training and validation records hold reduced JPEG `frames`; test records hold the `original` file.

    In a build by TFDS's own interface every record holds the original, so that all the splits read alike.
    """

    VERSION = tfds.core.Version(RECORDS_VERSION)
    HOW_TO_GET: ClassVar[str] = ""
    HOMEPAGE: ClassVar[str | None] = None
    CITATION: ClassVar[str | None] = None
    READS_LISTS: ClassVar[bool] = True
    CLASSES: ClassVar[tuple[str, ...]] = ()  # that it has even with no examples of them
    RATIO: ClassVar[Mapping[str, float]] = PAPER_RATIO
    # By class, in the paper: the counts of train, validation and test, or only their total.
    PAPER_COUNTS: ClassVar[Mapping[str, tuple[int, ...]]] = {}

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        raise NotImplementedError

    @classmethod
    def list_format_one(cls, root: Path, options: BuildOptions) -> list[Example]:
        """What builds of format 1 listed, where that differs."""
        return cls.list_examples(root, options)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if cls.HOW_TO_GET:
            cls.MANUAL_DOWNLOAD_INSTRUCTIONS = (
                f"{cls.HOW_TO_GET} For TFDS, manual_dir is the dataset's folder, or holds it under the builder's name."
            )
        super().__init_subclass__(**kwargs)

    def __init__(
        self,
        source: str | Path | None = None,
        options: BuildOptions | None = None,
        data_dir: str | None = None,
        **for_tfds: Any,
    ) -> None:
        """With no `source` it is an ordinary TFDS builder, which finds its files in `manual_dir`."""
        self._options, self._is_manual = options or BuildOptions(), source is None
        self._classes: tuple[str, ...] = ()
        home = local_path(data_dir) if data_dir else datasets_folder()
        if source is not None:
            self._find_examples(local_path(source), home)
            # TFDS reuses any build of the same name, so the name covers all that a build depends on.
            for_tfds["config"] = tfds.core.BuilderConfig(name=self._fingerprint())
        for_tfds["file_format"] = for_tfds.get("file_format") or "array_record"
        if tfds.core.FileFormat.from_value(for_tfds["file_format"]) != tfds.core.FileFormat.ARRAY_RECORD:
            raise UserError(f"{self.name} is stored as array_record. Read it with tfds.data_source.")
        super().__init__(data_dir=str(home), **for_tfds)

    def _find_examples(self, source: Path, home: Path) -> None:
        if not source.exists():
            raise UserError(f"There is no dataset at {source}. {self.HOW_TO_GET}")
        if source.is_file() and source.suffix.lower() in archives.SUFFIXES:
            source = archives.unpacked(source, home / "unpacked", mend_names=self._options.format > 1)
        self._examples = self._list(source.absolute())
        if not self._examples:
            raise UserError(f"{type(self).__name__} finds no examples in {source}. {self.HOW_TO_GET}")
        self._root = Path(os.path.commonpath([example.path.parent for example in self._examples]))
        self._classes = ordered_classes([*self.CLASSES, *(example.label for example in self._examples)])

    def _find_in_manual_dir(self, folder: Path) -> None:
        if self.builder_config:
            self._options = replace(self._options, fold=self.BUILDER_CONFIGS.index(self.builder_config) + 1)
        named = [path for path in (folder / self.name, folder / f"{self.name}.zip") if path.exists()]
        self._find_examples(named[0] if named else folder, Path(self.data_dir_root))
        self.info.features["label"].names = self._classes

    def prepare(self) -> Path:
        """Builds the dataset unless it is already there, and returns its folder."""
        folder = Path(self.data_dir)
        # Before the lock, which a read-only folder cannot hold. A build gets its name only once it is whole.
        if (folder / "dataset_info.json").is_file():
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / "build.lock"):
            if not (folder / "dataset_info.json").is_file():
                # What a killed build left. TFDS would take an empty folder for a finished one.
                for leftover in (folder, *folder.parent.glob("incomplete.*")):
                    remove(leftover)
                _log.info("Building %s from %d files in %s", self.name, len(self._examples), folder)
                tfds.disable_progress_bar()
                # TFDS prints its own progress, and stdout is for results.
                with contextlib.redirect_stdout(io.StringIO()):
                    self.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        return folder

    def originals(self) -> dict[str, Path]:
        return {self._name(example): example.path for example in self._examples}

    def _list(self, root: Path) -> list[Example]:
        options = self._options
        if options.format == 1:
            return self.list_format_one(root, options)
        if options.lists and not self.READS_LISTS:
            raise UserError(f"The {self.name} builder reads folders, not data.lists. For lists, set data.name=folder.")
        if options.redraws:
            listed = self.list_examples(root, replace(options, fold=1))
            # The given splits were what kept each source whole.
            return (
                with_sources([replace(one, split=None) for one in listed])
                if any(one.split for one in listed)
                else listed
            )
        examples, first_fold = self.list_examples(root, options), None
        if options.fold > 1:
            with contextlib.suppress(UserError):
                first_fold = self.list_examples(root, replace(options, fold=1))
        if examples == first_fold:
            raise FoldError(options.fold)
        return examples

    def _name(self, example: Example) -> str:
        return printable(example.path.relative_to(self._root).as_posix())

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self._options.side, self._options.skip_unreadable)).encode())
        if self._options.format > 1:
            digest.update(f"format {self._options.format}".encode())
        if self._options.redraws:
            digest.update(f"fold {self._options.fold} of {self._options.folds}".encode())
        for example in self._examples:
            digest.update(_details(example))
            status = example.path.stat() if example.path.exists() else example.path.lstat()
            # The change time catches a replacement that keeps the size and the modification time.
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            digest.update(repr((self._name(example), example.label, example.split, example.source, state)).encode())
        return digest.hexdigest()[:16]

    def _features(self) -> dict[str, Any]:
        blob = partial(tfds.features.Tensor, shape=(), dtype=np.bytes_)
        return {
            "name": tfds.features.Text(),
            "label": tfds.features.ClassLabel(names=self._classes or None),
            "num_frames": np.int32,
            "frames": tfds.features.Sequence(blob()),
            "original": blob(),
        }

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(self._features()),
            supervised_keys=("original", "label") if self._is_manual else None,
            homepage=self.HOMEPAGE,
            citation=self.CITATION,
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        if self._is_manual:
            self._find_in_manual_dir(Path(dl_manager.manual_dir))
        spool = Path(self.data_dir) / "spool"
        spool.mkdir()
        decoded, skipped = decode_all(self._examples, self._options.side, spool, self._options.skip_unreadable)
        groups, notes = self._groups(decoded)
        examples = [item.example for item in decoded]
        deal = Deal(examples, list(map(self._name, examples)), groups, self._options, self.RATIO)
        splits = deal.splits
        self._members = {name: [d for d, s in zip(decoded, splits, strict=True) if s == name] for name in SPLITS}
        self._members = {name: members for name, members in self._members.items() if members}
        super()._download_and_prepare(dl_manager, download_config)
        spool.rmdir()
        arrays: dict[str, Any] = {}
        for split, members in self._members.items():
            arrays[split], arrays[f"{split}_owners"] = looks.joined([item.appearance.looks for item in members])
        np.savez(spool.with_name(LOOKS_FILE), **arrays)
        content = hashlib.sha256(repr(self._options.side).encode())
        for item, split in zip(decoded, splits, strict=True):
            content.update(item.digest + f"{item.example.label} {split}".encode() + _details(item.example))
        self.info.metadata.update(
            format=self._options.format,
            fold=self._options.fold,
            folds=self._options.folds,
            notes=notes + deal.notes,
            digest=content.hexdigest(),
            **self._index(),
            sources=deal.sources(),
            paper_counts=self.PAPER_COUNTS,
            skipped=[printable(message) for message in skipped],
            crossing_copies=deal.crossing_copies(),
        )

    def _groups(self, decoded: Sequence[Decoded]) -> tuple[list[int], list[str]]:
        """A number for each example, which those that must stay in one split share; and any notes."""
        sources = [item.example.source for item in decoded]
        if self._options.format == 1:
            return copy_groups([item.appearance.first for item in decoded], sources).tolist(), []
        names, notes = [self._name(item.example) for item in decoded], self._check_labels(decoded)
        return related_groups([item.appearance for item in decoded], names, sources), notes

    def _index(self) -> dict[str, Any]:
        """What is known of each split's examples without reading a record."""
        splits = self._members.items()
        return {
            "names": {split: [self._name(d.example) for d in members] for split, members in splits},
            "labels": {split: [d.example.label for d in members] for split, members in splits},
            "files": {split: [d.digest[:8].hex() for d in members] for split, members in splits},
        }

    def _check_labels(self, decoded: Sequence[Decoded]) -> list[str]:
        """One file in two classes is refused, unless a paper's dataset came so and must stay as it is."""
        copies: dict[bytes, dict[str, str]] = defaultdict(dict)
        for item in decoded:
            copies[item.digest].setdefault(item.example.label, self._name(item.example))
        pairs = [" and ".join(f"{name} ({c})" for c, name in one.items()) for one in copies.values() if len(one) > 1]
        listing = f"{len(pairs)} file(s) are in two classes:" + "".join(f"\n  {pair}" for pair in pairs)
        if pairs and not self.PAPER_COUNTS:
            raise UserError(f"In {self._root}, {listing}\nKeep each in one class.")
        return [listing] if pairs else []

    def _example_writer(self) -> UncompressedWriter:
        return UncompressedWriter()

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        return {
            split: [partial(self._records, shard, split) for shard in into_shards(members)]
            for split, members in self._members.items()
        }

    def _records(self, shard: Sequence[Decoded], split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for key, item in enumerate(shard):
            record = self._record(item, split)
            item.spool.unlink()
            yield key, record

    def _record(self, item: Decoded, split: str) -> dict[str, Any]:
        return {
            "name": self._name(item.example),
            "label": self._classes.index(item.example.label),
            "num_frames": item.num_frames,
            "frames": [] if split == "test" else item.reduced_frames(),
            "original": item.example.path.read_bytes() if split == "test" or self._is_manual else b"",
        }


def _details(example: Example) -> bytes:
    """For a digest. Empty for an example with only a label, as in every build of an earlier release."""
    return repr((example.moment, example.boxes)).encode() if example.moment or example.boxes else b""
