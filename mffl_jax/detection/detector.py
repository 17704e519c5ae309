"""Classifies images, videos and folders: the whole frame, for the whole duration."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mffl_jax.detection.tiles import Box, cut_tiles, tile_boxes
from mffl_jax.detection.windows import Window, split_windows
from mffl_jax.inference.classifier import Classifier
from mffl_jax.media.finding import media_files
from mffl_jax.media.preprocessing import gather, view_indices
from mffl_jax.media.reading import Frame, MediaError, read_frames
from mffl_jax.parallel import one_ahead
from mffl_jax.weights.folder import Model, load_model
from mffl_jax.weights.prompt_model import prompt_model, read_prompts

_LAST_LOOK_SECONDS = 1.0


@dataclass(frozen=True)
class Result:
    """An image, or a window of a video, as its most alarming tile shows it."""

    source: str
    start: float | None
    end: float | None
    label: str
    probabilities: dict[str, float]
    alarm: float  # the highest probability, in any tile, that it is not normal
    box: Box  # the tile
    clip: np.ndarray = field(repr=False)  # what the network saw of it
    frame: np.ndarray = field(repr=False)  # a whole frame, for a snapshot

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("source", "start", "end", "label", "probabilities")}


@dataclass(frozen=True)
class Failure:
    """A file that could not be read, or not to its end."""

    source: str
    error: MediaError


@dataclass(frozen=True)
class _Looks:
    source: str
    start: float | None
    end: float | None
    boxes: list[Box]
    clips: np.ndarray  # [boxes, views, T, size, size, 3]
    frame: np.ndarray

    @property
    def batch(self) -> np.ndarray:
        """[boxes * views, T, size, size, 3]."""
        return self.clips.reshape(-1, *self.clips.shape[2:])


class Detector:
    def __init__(
        self,
        model: str | Path | Model | None = None,
        *,
        prompts: str | Path = "default",
        tiles: int = 1,
        ignore: Sequence[Box] = (),
        batch_size: int = 0,
        trust_code: bool = False,
    ) -> None:
        """With no `model`, CLIP is matched against `prompts`. `tiles` and `ignore` are as in `mffl predict`."""
        if not isinstance(model, Model):
            model = prompt_model(read_prompts(str(prompts))) if model is None else load_model(model, trust_code)
        self.spec, self.classifier = model.spec, Classifier(model, batch_size)
        self._tiles, self._ignore = tiles, tuple(ignore)

    def predict(self, *paths: str | Path) -> Iterator[Result]:
        """Raises MediaError at the first file that cannot be read whole."""
        for outcome in self.scan(map(Path, paths)):
            if isinstance(outcome, Failure):
                raise outcome.error
            yield outcome

    def scan(self, paths: Iterable[Path]) -> Iterator[Result | Failure]:
        """Carries on past files that cannot be read. Decoding runs beside the network."""
        nothing = np.zeros(0)
        with one_ahead(self._read(paths)) as read:
            groups = ((looks, nothing if isinstance(looks, Failure) else looks.batch) for looks in read)
            for looks, probabilities in self.classifier.each(groups):
                yield looks if isinstance(looks, Failure) else self._judge(looks, probabilities)

    def classify(self, source: str, window: Window) -> Result:
        looks = self._look(source, window)
        return self._judge(looks, self.classifier(looks.batch))

    def warm_up(self) -> None:
        """Compiles for wide video now, so that a stream's first window does not wait for it."""
        frame = Frame(0.0, 1.0, lambda: np.zeros((9, 16, 3), np.uint8))
        self.classify("", Window(0.0, 1.0, [frame, frame]))

    def _read(self, paths: Iterable[Path]) -> Iterator[_Looks | Failure]:
        for path in paths:
            errors: list[OSError] = []
            files = media_files(path, errors.append) if os.path.isdir(path) else [path]  # noqa: PTH112  # never raises
            for refusal in errors:
                yield Failure(refusal.filename, MediaError(f"{refusal.filename}: {refusal.strerror}."))
            if not files and not errors:
                yield Failure(str(path), MediaError(f"{path} has no images or videos in it."))
            for file in files:
                source = str(file)
                try:
                    for window in split_windows(read_frames(file)):
                        yield self._look(source, window)
                except MediaError as error:
                    yield Failure(source, error)

    def _look(self, source: str, window: Window) -> _Looks:
        frames, firsts = window.frames, [0]  # each stretch that is judged runs from its first frame to the window's end
        if window.ends_video:
            # A fire that starts now has no later window to show in, and could be outweighed in this one.
            earlier = sum((f.time or 0) < (window.end or 0) - _LAST_LOOK_SECONDS - 1e-3 for f in frames)
            firsts += [earlier] if 0 < earlier < len(frames) else []
        indices = np.stack([self._indices(first, len(frames)) for first in firsts])
        snapshot = frames[indices.max()].pixels()
        boxes = tile_boxes(snapshot.shape[0], snapshot.shape[1], self._tiles)

        def tiles(index: int) -> np.ndarray:
            pixels = snapshot if index == indices.max() else frames[index].pixels()
            return cut_tiles(pixels, boxes, self._ignore, self.spec.preprocessing)

        clips = np.moveaxis(gather(indices, tiles), 3, 1)  # [stretches, boxes, views, T, size, size, 3]
        return _Looks(source, window.start, window.end, boxes * len(firsts), np.concatenate(clips), snapshot)

    def _indices(self, first: int, total: int) -> np.ndarray:
        """[views, T], among the frames from `first` on."""
        options, preprocessing = self.spec.options, self.spec.preprocessing
        if total == 1:
            # Its views would all be the same, and so would its frames to a network that takes each alone.
            alone = self.spec.architecture == "mfflnet" and not options["mffl_blocks"]
            return np.zeros((1, 1 if alone else preprocessing.num_frames), int)
        return first + view_indices(total - first, preprocessing.num_frames, preprocessing.test_views)

    def _judge(self, looks: _Looks, probabilities: np.ndarray) -> Result:
        classes = self.spec.classes
        by_tile = probabilities.reshape(len(looks.boxes), -1, len(classes)).mean(axis=1)
        if "normal" in classes:
            alarms = 1 - by_tile[:, classes.index("normal")]
            labels = [classes[index] for index in by_tile.argmax(axis=1)]
            # Fire in one tile outranks smoke in another, however sure.
            best = max(range(len(by_tile)), key=lambda i: (labels[i] == "fire", labels[i] != "normal", alarms[i]))
            chosen, alarm = by_tile[best], float(alarms.max())
        else:
            best, chosen, alarm = 0, by_tile.mean(axis=0), float("nan")
        named = dict(zip(classes, (round(float(p), 6) for p in chosen), strict=True))
        label, clip = classes[chosen.argmax()], looks.clips[best, 0]
        return Result(looks.source, looks.start, looks.end, label, named, alarm, looks.boxes[best], clip, looks.frame)
