"""Looks through images, videos and folders: the whole frame, for the whole duration."""

import copy
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from mffl_jax.detection.alarms import THRESHOLD, release_level
from mffl_jax.detection.blank import is_blank
from mffl_jax.detection.flicker import CANDIDATES, flaring_frames
from mffl_jax.detection.footage import Footage, Pixels, Reading, find_footage
from mffl_jax.detection.lookout import Lookout
from mffl_jax.detection.results import Failure, Result
from mffl_jax.detection.second_look import SecondLook
from mffl_jax.detection.stillness import Calm, Changes
from mffl_jax.detection.tiles import box_of_evidence, cut_tiles, enclosing, tile_boxes
from mffl_jax.detection.windows import Window, split_windows
from mffl_jax.errors import UserError
from mffl_jax.inference.classifier import Classifier, Output
from mffl_jax.inference.comparison import SCAN
from mffl_jax.inference.embedding import make_embedding
from mffl_jax.inference.saliency import make_saliency
from mffl_jax.inference.shipped import open_model
from mffl_jax.labels.boxes import Box
from mffl_jax.media.preprocessing import gather, view_indices
from mffl_jax.media.reading import Frame, MediaError
from mffl_jax.parallel import one_ahead
from mffl_jax.weights.folder import Model
from mffl_jax.weights.prompt_model import prompt_model, read_prompts

_LAST_LOOK_SECONDS = 1.0
_Seen = TypeVar("_Seen")
Input = str | Path | np.ndarray


@dataclass(frozen=True)
class _Looks:
    source: str
    times: tuple[float | None, float | None, float | None]  # the window's start, end and time
    boxes: list[Box]
    clips: np.ndarray  # [boxes, views, T, size, size, 3]
    frame: np.ndarray
    blank: bool
    may_wait: bool = False  # nothing has changed since the last look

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
        threshold: float = THRESHOLD,
        batch_size: int = 0,
        trust_code: bool = False,
    ) -> None:
        """With no `model`, the default one is used. The options are those of `mffl predict`.

        A lookout, such as "lookout", remembers what it is shown: take `for_camera` for each camera.
        """
        model, lookout = open_model(model, trust_code) if isinstance(model, str | Path) else model, None
        if model and model.spec.preprocessing.resize == SCAN:
            model, lookout = None, model  # the default model takes its looks at the whole frame
        model = model or prompt_model(read_prompts(str(prompts)))
        self.spec, self.classifier = model.spec, Classifier(model, batch_size)
        # The default model and its offspring: they see no motion, and their odds are calibrated for one frame.
        self._by_frame = self._takes_frames_alone and self.spec.options.get("finder_block") is not None
        self._saliency, self._embed = make_saliency(self.classifier), make_embedding(self.classifier)
        self._for_faint_smoke = (Classifier(lookout, 1), SecondLook(self.classifier)) if lookout else None
        self._configure(tiles, ignore, threshold)

    def for_camera(self, tiles: int, ignore: Sequence[Box], threshold: float) -> "Detector":
        """Another detector with the same compiled model, and a history of its own."""
        other = copy.copy(self)
        other._configure(tiles, ignore, threshold)
        return other

    def _configure(self, tiles: int, ignore: Sequence[Box], threshold: float) -> None:
        self._tiles, self._ignore = tiles, tuple(ignore)
        # What is likelier than not keeps its name even under a high threshold, and what alarms is never "normal".
        self._flagged = min(threshold, 0.5)
        self._changes, self._calm = Changes(), Calm(release_level(self._flagged))
        parts = self._for_faint_smoke
        self._lookout = Lookout(*parts, self._classify_whole, ignore, threshold) if parts else None

    @property
    def frames_needed(self) -> int:
        """From each window."""
        return max(2 * self.spec.preprocessing.num_frames * self.spec.preprocessing.test_views, CANDIDATES)

    @property
    def _takes_frames_alone(self) -> bool:
        return self.spec.architecture == "mfflnet" and not self.spec.options["mffl_blocks"]

    def predict(
        self, *inputs: Input, sequence: bool = False, interval: float | None = None, rate: float | None = None
    ) -> Iterator[Result]:
        """Raises MediaError at the first file that cannot be read whole."""
        return self.results(_footage(inputs, Reading(sequence or bool(interval), interval, rate)))

    def embed(self, *inputs: Input, rate: float | None = None) -> np.ndarray:
        """[looks, C]: what the head is given for each of `predict`'s results, as the mean over its tiles."""
        if self._lookout:
            raise UserError("A lookout gives a map of each still, and has no embedding.")
        rows = []
        for _, looks in self._read(_footage(inputs, Reading(rate=rate)), self._look):
            if isinstance(looks, Failure):
                raise looks.error
            rows.append(np.asarray(self._embed(looks.batch)).mean(axis=0))
        return np.array(rows)

    def results(self, footage: Iterable[Footage]) -> Iterator[Result]:
        for _, outcome in self.scan(footage):
            if isinstance(outcome, Failure):
                raise outcome.error
            yield outcome

    def scan(self, footage: Iterable[Footage]) -> Iterator[tuple[Footage, Result | Failure]]:
        """Carries on past files that cannot be read. Decoding runs beside the network."""
        if self._lookout:
            yield from self._read(footage, self._lookout.look, self._lookout.forget)
            return

        def batch(looks: _Looks | Failure) -> np.ndarray:
            return np.zeros(0) if isinstance(looks, Failure) or looks.may_wait else looks.batch

        with one_ahead(self._read(footage, self._look)) as read:
            for (one, looks), output in self.classifier.outputs((pair, batch(pair[1])) for pair in read):
                yield one, looks if isinstance(looks, Failure) else self._result(looks, output)

    def classify(self, source: str, window: Window) -> Result:
        return self._lookout.look(source, window) if self._lookout else self._classify_whole(source, window)

    def _classify_whole(self, source: str, window: Window) -> Result:
        return self._result(self._look(source, window))

    def _result(self, looks: _Looks, output: Output | None = None) -> Result:
        if looks.may_wait and (repeated := self._calm.repeated(*looks.times, looks.frame)):
            return repeated
        if output is None or looks.may_wait:
            output = self._output(looks)
        return self._calm.note(self._judge(looks, output))

    def _output(self, looks: _Looks) -> Output:
        return next(self.classifier.outputs([(None, looks.batch)]))[1]

    def warm_up(self) -> None:
        """Compiles for wide video now, so that neither a stream's first window nor its first fire waits for it."""
        frame = Frame(0.0, 1.0, lambda *_: np.zeros((9, 16, 3), np.uint8))
        looks = self._look("", Window(0.0, 1.0, [frame, frame]))
        self._locate(looks, self._output(looks), [0], 0)
        if self._lookout:
            self._lookout.warm_up()

    def _read(
        self, footage: Iterable[Footage], look: Callable[[str, Window], _Seen], begin: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Footage, _Seen | Failure]]:
        errors: deque[MediaError] = deque()
        for one in footage:
            source = str(one.path)
            begin()
            try:
                for window in split_windows(one.frames(errors.append), self.frames_needed):
                    yield one, look(source, window)
            except MediaError as error:
                errors.append(error)
            while errors:
                yield one, Failure(source, errors.popleft())

    def _look(self, source: str, window: Window) -> _Looks:
        return (self._look_at_flares if self._by_frame else self._look_at_clips)(source, window)

    def _look_at_flares(self, source: str, window: Window) -> _Looks:
        frames, last = window.frames, len(window.frames) - 1
        pixels = functools.cache(lambda index: frames[index].pixels())
        boxes = tile_boxes(pixels(last).shape[0], pixels(last).shape[1], self._tiles)
        chosen = list(
            zip(flaring_frames(frames, boxes, self._ignore) if last else [0] * len(boxes), boxes, strict=True)
        )
        if window.ends_video:
            # Smoke that starts now has no later window to show in.
            chosen += [(last, box) for index, box in chosen if index != last]
        clips = np.stack(
            [cut_tiles(pixels(i), [box], self._ignore, self.spec.preprocessing)[None] for i, box in chosen]
        )
        used = {index for index, _ in chosen}
        blank = all(frames[index].damaged or is_blank(pixels(index), self._ignore) for index in used)
        unchanged = window.time is not None and self._changes.may_wait(source, window.time, clips)
        times, may_wait = (window.start, window.end, window.time), unchanged and not (blank or window.ends_video)
        return _Looks(source, times, [box for _, box in chosen], clips, pixels(min(used)), blank, may_wait)

    def _look_at_clips(self, source: str, window: Window) -> _Looks:
        frames, firsts = window.frames, [0]  # each stretch that is judged runs from its first frame to the window's end
        if window.ends_video:
            # A fire that starts now has no later window to show in, and could be outweighed in this one.
            earlier = sum((f.time or 0) < (window.end or 0) - _LAST_LOOK_SECONDS - 1e-3 for f in frames)
            firsts += [earlier] if 0 < earlier < len(frames) else []
        indices = np.stack([self._indices(first, len(frames)) for first in firsts])
        snapshot = frames[indices.max()].pixels()
        boxes, blank = tile_boxes(snapshot.shape[0], snapshot.shape[1], self._tiles), True

        def tiles(index: int) -> np.ndarray:
            nonlocal blank
            pixels = snapshot if index == indices.max() else frames[index].pixels()
            blank = blank and (frames[index].damaged or is_blank(pixels, self._ignore))
            return cut_tiles(pixels, boxes, self._ignore, self.spec.preprocessing)

        clips = np.moveaxis(gather(indices, tiles), 3, 1)  # [stretches, boxes, views, T, size, size, 3]
        times = (window.start, window.end, window.time)
        return _Looks(source, times, boxes * len(firsts), np.concatenate(clips), snapshot, blank)

    def _indices(self, first: int, total: int) -> np.ndarray:
        """[views, T], among the frames from `first` on."""
        preprocessing = self.spec.preprocessing
        if total == 1:
            # Its views would all be the same, and so would its frames to a network that takes each alone.
            return np.zeros((1, 1 if self._takes_frames_alone else preprocessing.num_frames), int)
        return first + view_indices(total - first, preprocessing.num_frames, preprocessing.test_views)

    def _judge(self, looks: _Looks, output: Output) -> Result:
        classes = self.spec.classes
        by_tile = output.probabilities.reshape(len(looks.boxes), -1, len(classes)).mean(axis=1).astype(float)
        if "normal" not in classes:
            chosen = by_tile.mean(axis=0)
            return Result(
                looks.source, *looks.times, classes[chosen.argmax()], self._named(chosen), None, None, looks.frame
            )
        normal = classes.index("normal")
        scores, hazards = 1 - by_tile[:, normal], np.where(np.arange(len(classes)) == normal, 0, by_tile)
        kinds, score = hazards.argmax(axis=1), round(float(scores.max()), 6)
        flagged = np.flatnonzero(scores.round(6) >= self._flagged).tolist()
        # The loudest tile gives the score, but fire in one tile outranks smoke in another, however sure.
        best = max(
            flagged or range(len(scores)), key=lambda i: (bool(flagged) and classes[kinds[i]] == "fire", scores[i])
        )
        chosen = hazards[best] * score / max(hazards[best].sum(), 1e-30)
        chosen[normal] = 1 - score
        label, box = "unseen" if looks.blank else "normal", None
        if flagged:
            alike = [best, *(i for i in flagged if i != best and kinds[i] == kinds[best])]
            label, box = classes[kinds[best]], self._locate(looks, output, alike, int(kinds[best]))
        return Result(looks.source, *looks.times, label, self._named(chosen), score, box, looks.frame)

    def _named(self, probabilities: np.ndarray) -> dict[str, float]:
        return dict(zip(self.spec.classes, probabilities.round(6).tolist(), strict=True))

    def _locate(self, looks: _Looks, output: Output, tiles: Sequence[int], label: int) -> Box:
        """From the model's own map if it makes one, or else from its gradient in the first few of the tiles."""
        if output.evidence.size:
            maps = output.evidence.reshape(len(looks.boxes), -1, *output.evidence.shape[1:]).max(axis=1)[..., label]
        else:
            tiles = tiles[:2]
            maps = {i: self._saliency(looks.clips[i, 0], label) for i in tiles}
        found = [box for i in tiles if (box := box_of_evidence(maps[i], looks.boxes[i]))]
        return enclosing(found or [looks.boxes[i] for i in tiles])


def _footage(inputs: Sequence[Input], reading: Reading) -> Iterator[Footage]:
    for number, one in enumerate(inputs):
        if isinstance(one, str | Path):
            yield from find_footage([Path(one)], reading)
        else:
            yield Pixels.of(np.asarray(one), f"array {number}", reading.rate)
