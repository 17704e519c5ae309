"""Looks through images, videos and folders: the whole frame, for the whole duration."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mffl_jax.detection.alarms import THRESHOLD, release_level
from mffl_jax.detection.footage import Footage, Pixels, Reading, find_footage
from mffl_jax.detection.judging import Judge
from mffl_jax.detection.looking import Look, Looker
from mffl_jax.detection.lookout import Lookout
from mffl_jax.detection.results import Failure, Result
from mffl_jax.detection.second_look import SecondLook
from mffl_jax.detection.stillness import Calm
from mffl_jax.detection.windows import Window, split_windows
from mffl_jax.errors import UserError
from mffl_jax.inference.classifier import Classifier, Output
from mffl_jax.inference.comparison import SCAN
from mffl_jax.inference.embedding import make_embedding
from mffl_jax.inference.saliency import make_saliency
from mffl_jax.inference.shipped import open_model
from mffl_jax.labels.boxes import Box
from mffl_jax.media.reading import Frame, MediaError
from mffl_jax.parallel import ahead
from mffl_jax.weights.folder import Model
from mffl_jax.weights.prompt_model import prompt_model, read_prompts

_LOOKS_AHEAD = 8  # so that decoding goes on through a whole batch, and through compiling
Input = str | Path | np.ndarray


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
        self.spec, self.classifier = model.spec, Classifier(model, batch_size, round_weights=True)
        self._saliency, self._embed = make_saliency(self.classifier), make_embedding(self.classifier)
        self._for_faint_smoke = (Classifier(lookout, 1), SecondLook(self.classifier)) if lookout else None
        self._configure(tiles, ignore, threshold)

    def for_camera(self, tiles: int, ignore: Sequence[Box], threshold: float) -> Detector:
        """Another detector with the same compiled model, and a history of its own."""
        other = copy.copy(self)
        other._configure(tiles, ignore, threshold)
        return other

    def _configure(self, tiles: int, ignore: Sequence[Box], threshold: float) -> None:
        # What is likelier than not keeps its name even under a high threshold, and what alarms is never "normal".
        flagged_from = min(threshold, 0.5)
        self._look = Looker(self.spec, tiles, ignore)
        self._judge = Judge(self.spec.classes, flagged_from, self._saliency)
        self._calm = Calm(release_level(flagged_from))
        parts = self._for_faint_smoke
        self._lookout = Lookout(*parts, self._classify_whole, ignore, threshold) if parts else None

    @property
    def frames_needed(self) -> int:
        """From each window."""
        return self._look.frames_needed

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
        for _, look in self._read(_footage(inputs, Reading(rate=rate)), self._look):
            if isinstance(look, Failure):
                raise look.error
            rows.append(np.asarray(self._embed(look.batch)).mean(axis=0))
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

        def batch(look: Look | Failure) -> np.ndarray:
            return np.zeros(0) if isinstance(look, Failure) or look.may_wait else look.batch

        with ahead(self._read(footage, self._look), _LOOKS_AHEAD) as read:
            for (one, look), output in self.classifier.outputs((pair, batch(pair[1])) for pair in read):
                yield one, look if isinstance(look, Failure) else self._result(look, output)

    def classify(self, source: str, window: Window) -> Result:
        return self._lookout.look(source, window) if self._lookout else self._classify_whole(source, window)

    def _classify_whole(self, source: str, window: Window) -> Result:
        return self._result(self._look(source, window))

    def _result(self, look: Look, output: Output | None = None) -> Result:
        if look.may_wait and (repeated := self._calm.repeated(*look.times, look.frame)):
            return repeated
        if output is None or look.may_wait:
            output = self._output(look)
        return self._calm.note(self._judge(look, output))

    def _output(self, look: Look) -> Output:
        return next(self.classifier.outputs([(None, look.batch)]))[1]

    def warm_up(self) -> None:
        """Compiles for wide video now, so that neither a stream's first window nor its first fire waits for it."""
        frame = Frame(0.0, 1.0, lambda *_: np.zeros((9, 16, 3), np.uint8))
        look = self._look("", Window(0.0, 1.0, [frame, frame]))
        self._judge.locate(look, self._output(look), [0], 0)
        if self._lookout:
            self._lookout.warm_up()

    def _read[Seen](
        self, footage: Iterable[Footage], look: Callable[[str, Window], Seen], begin: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Footage, Seen | Failure]]:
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


def _footage(inputs: Sequence[Input], reading: Reading) -> Iterator[Footage]:
    for number, one in enumerate(inputs):
        if isinstance(one, str | Path):
            yield from find_footage([Path(one)], reading)
        else:
            yield Pixels.of(np.asarray(one), f"array {number}", reading.rate)
