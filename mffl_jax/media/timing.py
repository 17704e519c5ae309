"""Gives a file's pictures the times at which a player shows them, from timestamps that may be wrong or absent."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Iterable, Iterator

from mffl_jax.media.decoder import Picture

Timed = tuple[Picture, float, float]  # with its time and duration
_AHEAD = 4  # pictures that are read before one is timed
_LONGEST_HOLD = 1.0  # seconds, before an animation's picture is repeated


def video_times(
    pictures: Iterable[Picture], period: float, by_dts: bool, start: float | None = None
) -> Iterator[Timed]:
    """Times rise strictly. They count from the first picture, or from `start` if damage took the first ones.

    `period` is the step between frames until timestamps show one. `by_dts` is for formats that have no other stamps.
    """
    clock, source = _Clock(period, by_dts), iter(pictures)
    ahead = deque(map(clock.observe, itertools.islice(source, _AHEAD + 1)))
    if not ahead:
        return
    time = clock.begin(ahead, start)
    while ahead:
        picture = ahead.popleft()
        ahead.extend(map(clock.observe, itertools.islice(source, 1)))
        step, duration = clock.advance(picture, ahead)
        yield picture, time, duration
        time += step


def animation_times(pictures: Iterable[Picture], period: float, repeat: bool) -> Iterator[Timed]:
    """A picture that is held stands for a scene that stays the same, so it is repeated for as long as it is shown."""
    time = 0.0
    for picture in pictures:
        time = time if picture.pts is None else max(picture.pts, time)
        held = picture.duration or period
        count = math.ceil(held / _LONGEST_HOLD - 1e-9) if repeat else 1
        for index in range(count):
            yield picture, time + index * held / count, held / count
        time += held


class _Clock:
    def __init__(self, period: float, by_dts: bool) -> None:
        self._period, self._by_dts = period, by_dts
        self._steps: deque[float] = deque(maxlen=_AHEAD - 1)
        self._stamp: float | None = None  # of the current picture, after any repair
        self._newest: Picture | None = None
        self._delay: float | None = None  # of dts after pts
        self._votes_for_dts = 0
        self._durations_hold = True

    def observe(self, picture: Picture) -> Picture:
        """A copy of a raw stream is stamped in the order of decoding, which shows where the decoder reorders it."""
        before, self._newest = self._newest, picture
        if picture.pts is not None:
            if self._delay is None and picture.dts is not None:
                self._delay = picture.dts - picture.pts
            if before and before.pts is not None and picture.serial < before.serial:
                self._votes_for_dts += 1 if picture.pts < before.pts else -1
        return picture

    def _stamp_of(self, picture: Picture) -> float | None:
        if self._by_dts or self._votes_for_dts > 0 or picture.pts is None:
            return None if picture.dts is None else picture.dts - (self._delay or 0.0)
        return picture.pts

    def begin(self, ahead: deque[Picture], start: float | None) -> float:
        self._stamp = self._stamp_of(ahead[0])
        lost_its_start = start is not None and self._stamp is not None and ahead[0].after_loss
        return max((self._stamp or 0.0) - (start or 0.0), 0.0) if lost_its_start else 0.0

    def advance(self, picture: Picture, ahead: deque[Picture]) -> tuple[float, float]:
        """The step to the next picture, and how much of it this one covers."""
        now, stamps = self._stamp, [self._stamp_of(other) for other in ahead]
        coming = [b - a for a, b in itertools.pairwise([now, *stamps[:_AHEAD]]) if a is not None and b is not None]
        steps = [step for step in (*self._steps, *coming) if step > 0]
        declared = picture.duration or self._period
        usual = statistics.median_low(steps) if len(steps) > 1 else declared
        if not ahead:
            last = picture.duration if picture.duration and self._durations_hold else usual
            return last, last
        step = _step(now, stamps, usual)
        if step is None:  # no stamp yet, or a clock that was set back
            step, self._stamp = usual, stamps[0]
        else:
            self._stamp = (now or 0.0) + step
        self._steps.append(step)
        self._durations_hold = declared > 0.75 * step
        # A step that is far longer than its neighbours is a gap, even where MP4 stores it as one long frame.
        covers = step <= max(1.5 * usual, min(declared, 4 * usual)) + 1e-3
        return step, step if covers else usual


def _step(now: float | None, stamps: list[float | None], usual: float) -> float | None:
    following = stamps[0]
    if now is None:
        return None
    if following is None or following == now:
        return usual
    for count, later in enumerate(stamps[1:], 2):
        if later is None or later <= now:
            continue
        # The next stamp is astray if a later one carries on from this one.
        if later < following or (following < now and later - now < 2 * count * usual):
            return min(usual, (later - now) / count)
    return following - now if following > now else None
