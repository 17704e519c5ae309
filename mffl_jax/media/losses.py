"""Reports the stretches of a video file that are damaged or missing."""

import logging
import math

from mffl_jax.media.decoder import Picture
from mffl_jax.media.frames import LostStretchError

_log = logging.getLogger(__name__)
_LONGEST_LOSS = 2.0  # seconds; a longer one hides a whole window
_SHORTEST_GAP = 0.5
_MOST_LINES = 10


class Losses:
    def __init__(self, name: str, timeless: bool) -> None:
        self._name, self._lines = name, 0
        self._caveat = " It has no timestamps, so more may be lost, and later times may be early." if timeless else ""
        self._gap = (0.0, -math.inf)  # the latest that no damage explained
        self._since: float | None = None  # where the damage that is still going on began
        self._seen_until = self._unseen = 0.0
        self._longest = (0.0, 0.0)
        self.end = 0.0

    def add(self, picture: Picture, time: float, duration: float) -> None:
        if picture.after_loss and self._since is None:
            self._since = self.end
            if time - self._gap[1] < _SHORTEST_GAP:  # reordered frames bring the news late
                self._since = self._gap[0]
                self._count(*self._gap)
            self._gap = (0.0, -math.inf)
        if self._since is None and time - self.end > _SHORTEST_GAP:
            self._gap = (self.end, time)
            self._warn(f"has no frames from {self.end:.2f} s to {time:.2f} s: they were not recorded, or are lost.")
        self.end = time + duration
        if not picture.blind:
            self._see(time, whole=not picture.damaged)
            self._seen_until = self.end

    def add_untimed(self, seconds: float) -> None:
        """A loss that left no gap in the times. Its length is estimated from its bytes."""
        text = f"has lost about {seconds:.1f} s, and no index says where, so times after the damage are early."
        if seconds > _LONGEST_LOSS:
            raise LostStretchError(f"{self._name} {text}")
        self._warn(text)

    def finish(self, lost_seconds: float | None) -> None:
        """`lost_seconds` follow the last picture, if the video ends in damage."""
        if lost_seconds is not None:
            self._since = self.end if self._since is None else self._since
            self.end += lost_seconds
        self._see(self.end, whole=True)
        if self._lines > _MOST_LINES:
            _log.warning("%s has %d more damaged or missing stretches.", self._name, self._lines - _MOST_LINES)
        start, end = self._longest
        if end - start > _LONGEST_LOSS + 1e-3 or self._unseen > self.end / 2:
            raise LostStretchError(
                f"{self._name} is damaged: {self._unseen:.2f} s of {self.end:.2f} s could not be seen, "
                f"the longest stretch from {start:.2f} s to {end:.2f} s."
            )

    def _see(self, time: float, whole: bool) -> None:
        if self._since is None:
            return
        self._count(self._seen_until, time)
        if whole:
            span = f"from {self._since:.2f} s to {time:.2f} s"
            self._warn(f"is damaged {span}: frames there are missing or smeared.{self._caveat}")
            self._since = None

    def _count(self, start: float, end: float) -> None:
        self._unseen += end - start
        self._longest = max(self._longest, (start, end), key=lambda span: span[1] - span[0])

    def _warn(self, text: str) -> None:
        self._lines += 1
        if self._lines <= _MOST_LINES:
            _log.warning("%s %s", self._name, text)
