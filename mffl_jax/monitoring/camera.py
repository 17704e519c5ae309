"""Reads one camera on a thread of its own, and holds what the network should look at next."""

import dataclasses
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from mffl_jax.detection.windows import Window, split_windows
from mffl_jax.errors import UserError
from mffl_jax.media.preprocessing import CLIP_SECONDS, resize_short_side
from mffl_jax.media.reading import Frame
from mffl_jax.media.writing import encode_jpeg
from mffl_jax.monitoring.site import CameraSettings
from mffl_jax.monitoring.sources import Still, open_source

_RETRY_SECONDS = 1.0
# What is kept for an alarm's clip: 12 s of video, or as many stills.
CLIP_RATE, _CLIP_PICTURES, _CLIP_SIDE = 4, 48, 360


class Camera:
    """It keeps only its newest unread window, so that a slow network drops windows and never falls behind."""

    def __init__(self, settings: CameraSettings, frames_needed: int, records: bool, stop: threading.Event) -> None:
        self.settings, self._needed, self._records, self._stop = settings, frames_needed, records, stop
        self.newest: deque[tuple[int, Window]] = deque(maxlen=1)  # with its serial number
        self.recent: deque[tuple[float, bytes]] = deque(maxlen=_CLIP_PICTURES)  # times and JPEGs
        self.failure: deque[str] = deque(maxlen=1)
        self.last_frame_at: float | None = None  # None while there is no connection
        self.sends_stills = bool(settings.folder)
        self.hurry = False  # while there is a suspicion, a stream offers every window, whatever its period
        self._connect, self._converting = open_source(settings, stop), threading.Lock()
        self.thread = threading.Thread(target=self._read, daemon=True)
        self.thread.start()

    def _read(self) -> None:
        serial, offered_at = 0, -math.inf
        while not self._stop.is_set():
            failure = "The stream ended."
            try:
                for window in self._windows():
                    # An uploaded still can wait on disk, and so is never dropped.
                    while self.settings.folder and self.newest and not self._stop.wait(0.02):
                        self.last_frame_at = time.monotonic()
                    due = (window.start or 0) - offered_at > self.settings.period - CLIP_SECONDS / 2
                    if due or self.sends_stills or self.hurry:
                        serial, offered_at = serial + 1, window.start or 0
                        self.newest.append((serial, window))
            except Exception as error:
                # Whatever went wrong, the camera must be reported and tried again. Other texts may hold the URL.
                failure = str(error) if isinstance(error, UserError) else type(error).__name__
            self.last_frame_at = None
            self.failure.append(failure)
            self._stop.wait(_RETRY_SECONDS)

    def _windows(self) -> Iterator[Window]:
        for are_stills, frames in itertools.groupby(self._frames(), lambda frame: isinstance(frame, Still)):
            self.sends_stills = are_stills
            if are_stills:
                yield from (Window(still.time, still.time, [still]) for still in frames)
            else:
                yield from split_windows(self._thinned(frames), self._needed)

    def _frames(self) -> Iterator[Frame]:
        with closing(self._connect()) as frames:  # type: ignore[type-var]
            for frame in frames:
                if self._stop.is_set():
                    return
                self.last_frame_at = time.monotonic()
                frame = dataclasses.replace(frame, pixels=partial(self._one_at_a_time, frame.pixels))
                if self._records and not (
                    self.recent and 0 <= (frame.time or 0) - self.recent[-1][0] < 0.9 / CLIP_RATE
                ):
                    pixels = frame.pixels(_CLIP_SIDE)
                    small = resize_short_side(pixels, min(_CLIP_SIDE, *pixels.shape[:2]))
                    self.recent.append((frame.time or 0, encode_jpeg(small, quality=80)))
                yield frame

    def _one_at_a_time(self, convert: Any, *arguments: int) -> np.ndarray:
        """A stream's frames share one converter, and two threads use it."""
        with self._converting:
            return convert(*arguments)

    def _thinned(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Most frames are never looked at, and many cameras' worth of them would fill the memory."""
        step, due = CLIP_SECONDS / max(self._needed, 10), -math.inf
        for frame in frames:
            if (now := frame.time or 0) >= due:
                due = max(due + step, now)
                yield dataclasses.replace(frame, duration=max(frame.duration, step))
