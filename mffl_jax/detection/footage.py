"""What a user points at, as things to look through: each file by itself, or a folder as one camera's sequence."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mffl_jax.errors import UserError
from mffl_jax.media.finding import media_files
from mffl_jax.media.reading import Frame, MediaError, read_frames
from mffl_jax.media.sequences import sequence_frames


@dataclass(frozen=True)
class Reading:
    sequence: bool = False  # a folder is one camera's stills or segments
    interval: float | None = None  # seconds between stills, which then follow in name order
    rate: float | None = None  # frames a second, for raw streams that record none


@dataclass(frozen=True)
class Footage:
    path: Path
    files: tuple[Path, ...]
    reading: Reading
    problems: tuple[MediaError, ...] = ()  # met while its files were listed

    def frames(self, on_error: Callable[[MediaError], None]) -> Iterator[Frame]:
        """Carries on past a file that cannot be read."""
        for problem in self.problems:
            on_error(problem)
        if self.files == (self.path,):
            try:
                yield from self._read(self.path)
            except MediaError as error:
                on_error(error)
        else:
            yield from sequence_frames(self.files, self._read, lambda _, error: on_error(error), self.reading.interval)

    def _read(self, file: Path) -> Iterator[Frame]:
        return read_frames(file, rate=self.reading.rate)


@dataclass(frozen=True)
class Pixels(Footage):
    """Footage that is already in memory."""

    array: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, array: np.ndarray, name: str, rate: float | None) -> Pixels:
        if array.dtype != np.uint8 or array.ndim not in (3, 4) or array.shape[-1] != 3 or not array.size:
            raise UserError(
                f"{name} is {array.dtype} {list(array.shape)}, but must be RGB in uint8: [height, width, 3] for an "
                "image, or [frames, height, width, 3] for a video."
            )
        if array.ndim == 4 and not (rate and rate > 0):
            raise UserError(f"{name} is a video, so give its frames a second as rate=. Pass images one by one.")
        return cls(Path(name), (), Reading(rate=rate), array=array)

    def frames(self, on_error: Callable[[MediaError], None]) -> Iterator[Frame]:
        step, is_video = 1 / (self.reading.rate or 1), self.array.ndim == 4
        for index, picture in enumerate(self.array if is_video else [self.array]):
            pixels = functools.partial(lambda own, *_: np.ascontiguousarray(own), picture)
            yield Frame(index * step, step, pixels) if is_video else Frame(None, 0.0, pixels)


def find_footage(paths: Iterable[Path], reading: Reading) -> Iterator[Footage]:
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112  # never raises
            yield Footage(path, (path,), reading)
            continue
        errors: list[OSError] = []
        files = media_files(path, errors.append)
        problems = [MediaError(f"{error.filename}: {error.strerror}.") for error in errors]
        if not files and not errors:
            problems.append(MediaError(f"{path} has no images or videos in it."))
        if reading.sequence or problems:
            yield Footage(path, tuple(files) if reading.sequence else (), reading, tuple(problems))
        if not reading.sequence:
            yield from (Footage(file, (file,), reading) for file in files)


def by_folder(footage: Iterable[Footage], given: Iterable[Path]) -> Iterator[Footage]:
    """Joins the files that were found in one folder, and not `given` one by one, into a sequence."""
    named = set(given)
    ordered = sorted(footage, key=lambda one: one.path.parent)
    for path, group in itertools.groupby(ordered, lambda one: one.path if one.path in named else one.path.parent):
        first, *others = group
        yield first if first.path == path else Footage(path, tuple(one.path for one in (first, *others)), first.reading)
