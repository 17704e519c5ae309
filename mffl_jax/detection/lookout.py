"""One fixed camera's lookout: it keeps the last minutes, looks for faint smoke, and now and then at the whole frame."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from mffl_jax.detection.alarms import THRESHOLD, release_level
from mffl_jax.detection.blank import is_blank
from mffl_jax.detection.plumes import Plume, likeliest_plume
from mffl_jax.detection.results import Result
from mffl_jax.detection.tiles import masked, overlaps
from mffl_jax.detection.windows import Window
from mffl_jax.inference.classifier import Classifier
from mffl_jax.inference.comparison import SIDE, STEP_SECONDS, Still, compare, lags, oldest_useful, reduced
from mffl_jax.labels.boxes import Box
from mffl_jax.labels.names import STANDARD_CLASSES

_log = logging.getLogger(__name__)
_LARGEST_SIDE = 1536  # bounds the history's memory
_WHOLE_EVERY = 10  # looks
_FOLLOW_UPS = 2  # after a whole-frame look that was not quiet, since a fire may flare in every other one
_SURE_AFTER, _SURE_FOR = 2, 10  # after so many loud comparisons, a second look's answer stands for so many more
_SUDDEN_LEVELS, _SUDDEN_SHARE = 40, 0.04
_FLAME_LEVELS, _FLAME_PIXELS = 60, 8


class Lookout:
    def __init__(
        self,
        network: Classifier,
        second_look: Callable[[np.ndarray], float] | None,
        whole_look: Callable[[str, Window], Result] | None = None,
        ignore: Sequence[Box] = (),
        threshold: float = THRESHOLD,
    ) -> None:
        self._network, self._second_look, self._whole_look = network, second_look, whole_look
        self._ignore, self._flagged, self._release = tuple(ignore), min(threshold, 0.5), release_level(threshold)
        self._num_frames, self._warned = network.spec.preprocessing.num_frames, False
        self.forget()

    def forget(self) -> None:
        self._source, self._time, self._history = "", -math.inf, list[Still]()
        self._last_score, self._loud_run = 0.0, 0  # of the comparisons that counted
        self._asked: tuple[Box, float, float] | None = None  # the last second look's place, time and answer
        self._until_whole, self._follow_ups, self._burning = 0, 0, False

    def warm_up(self) -> None:
        for width in (SIDE * 4 // 3, round(SIDE * 16 / 9)):
            self._network(clips := np.zeros((1, self._num_frames, SIDE, width, 3), np.uint8))
        if self._second_look:
            self._second_look(clips[0, 0])

    def look(self, source: str, window: Window) -> Result:
        time = window.time or 0.0
        if source != self._source or time < self._time or window.time is None:
            self.forget()
        self._source, self._time = source, time
        frame = next((frame for frame in reversed(window.frames) if not frame.damaged), window.frames[-1])
        pixels = frame.pixels()
        visible = masked(reduced(pixels, _LARGEST_SIDE), self._ignore)
        now, blank = Still(time, lambda: visible), frame.damaged or is_blank(pixels, self._ignore)
        comparison = None if blank else compare(now, self._history, lags(self._num_frames))
        counts = not blank and self._remember(now)

        result = Result(source, window.start, window.end, window.time, "unseen", _shares(0), 0.0, None, pixels)
        if not comparison:
            # Unless smoke was suspected when the view was lost, the whole-frame look still has its say.
            partly = not blank and self._last_score < self._release
            return dataclasses.replace(self._with_whole_look(result, window, urgent=True), partly_seen=partly)
        plume, clip = likeliest_plume(self._network, comparison, self._ignore)
        score = plume.score(self._ask(plume, counts))
        result = dataclasses.replace(
            result, label="normal", probabilities=_shares(score), score=score, repeat=not counts
        )
        if score >= self._flagged:
            result = dataclasses.replace(result, label="smoke", box=plume.box, before=plume.clip[0].copy())
        if counts:
            self._last_score, self._loud_run = score, (self._loud_run + 1) * (score >= THRESHOLD)
        return self._with_whole_look(result, window, window.ends_video or _is_sudden(clip, result.label == "normal"))

    def _remember(self, now: Still) -> bool:
        """Keeps about one still a minute. Those between show much the same comparison, so they do not count."""
        since = now.time - self._history[-1].time if self._history else STEP_SECONDS
        if since < STEP_SECONDS:
            return False
        oldest = oldest_useful(self._num_frames)
        if since > oldest and not self._warned:
            self._warned = True
            _log.warning("The lookout cannot compare stills that are more than %d minutes apart.", oldest // 60)
        self._history = [*(still for still in self._history if now.time - still.time <= oldest), now]
        return True

    def _ask(self, plume: Plume, counts: bool) -> float | None:
        if not self._second_look:
            return None
        if self._asked and overlaps(self._asked[0], plume.box):
            stands_for = _SURE_FOR if self._loud_run >= _SURE_AFTER else 0 if counts else 1
            if self._time - self._asked[1] < stands_for * STEP_SECONDS:
                return self._asked[2]
        if math.isfinite(answer := plume.ask(self._second_look)):
            self._asked = (plume.close_up, self._time, answer)
        return answer

    def _with_whole_look(self, faint: Result, window: Window, urgent: bool) -> Result:
        self._until_whole -= 1
        # While faint smoke holds the alarm, only flames would be news.
        following = self._follow_ups > 0 and (faint.label != "smoke" or self._burning)
        if not (self._whole_look and (urgent or following or self._until_whole <= 0)):
            return faint
        whole = self._whole_look(faint.source, window)
        own, other = faint.score or 0, whole.score or 0
        self._until_whole, self._burning = _WHOLE_EVERY, whole.label == "fire"
        self._follow_ups = _FOLLOW_UPS if other >= self._release else max(self._follow_ups - 1, 0)
        repeat = faint.repeat and not whole.box and not (following and self._last_score < self._release)
        if whole.box and (whole.label == "fire" or not faint.box):
            score = max(own, other)
            shares = {name: round(share * score / other, 6) for name, share in whole.probabilities.items()}
            shares["normal"] = round(1 - score, 6)
            return dataclasses.replace(whole, probabilities=shares, score=score, repeat=repeat)
        if other > own:
            shares = _shares(other) if faint.box else whole.probabilities
            faint = dataclasses.replace(faint, probabilities=shares, score=other)
        return dataclasses.replace(faint, repeat=repeat)


def _shares(smoke: float) -> dict[str, float]:
    return dict(zip(STANDARD_CLASSES, (round(1.0 - smoke, 6), 0.0, float(smoke)), strict=True))


def _is_sudden(clip: np.ndarray, unexplained: bool) -> bool:
    """Whether something has turned the colour of flames in the last minute, or much of the picture has changed."""
    before, now = (frame[::2, ::2].astype(np.int16) for frame in (clip[-2:][0], clip[-1]))
    change = now - before
    glowing = (now[..., 0] > 200) & (change[..., 0] - change[..., 2] > _FLAME_LEVELS)
    changed = abs(cv2.blur(change[..., 1], (5, 5))) > _SUDDEN_LEVELS
    return bool(glowing.sum() >= _FLAME_PIXELS or (unexplained and changed.mean() > _SUDDEN_SHARE))
