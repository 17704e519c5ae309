"""Watches live cameras. Each is read on its own thread, and one network serves them in turn."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from mffl_jax.detection.alarms import Event, Tracker
from mffl_jax.detection.detector import Detector
from mffl_jax.detection.windows import Window, split_windows
from mffl_jax.errors import redact
from mffl_jax.media.reading import Frame, MediaError, stream_frames

_RETRY_SECONDS = 1.0
_IDLE_SECONDS = 0.02


class Camera:
    """Keeps only its newest unread window, so that a slow network drops windows and never falls behind."""

    def __init__(self, url: str, name: str, timeout: float, stop: threading.Event) -> None:
        self.name, self._url, self._timeout, self._stop = name, url, timeout, stop
        self.newest: deque[tuple[int, Window]] = deque(maxlen=1)  # with its serial number
        self.failures: deque[str] = deque(maxlen=1)
        self.last_frame_at: float | None = None  # None while there is no connection
        self.started_at = time.monotonic()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        serial = 0
        while not self._stop.is_set():
            failure = "The stream ended."
            try:
                for window in split_windows(self._frames()):
                    serial += 1
                    self.newest.append((serial, window))
            except Exception as error:
                # Whatever went wrong, the camera must be reported and tried again. Other texts may hold the URL.
                failure = str(error) if isinstance(error, MediaError) else type(error).__name__
            self.last_frame_at = None
            self.failures.append(failure)
            self._stop.wait(_RETRY_SECONDS)

    def _frames(self) -> Iterator[Frame]:
        for frame in stream_frames(self._url, self.name, self._timeout):
            if self._stop.is_set():
                return
            self.last_frame_at = time.monotonic()
            yield frame


class _Watcher:
    """One camera's events."""

    def __init__(self, camera: Camera, tracker: Tracker, detector: Detector, timeout: float) -> None:
        self._camera, self._tracker, self._detector, self._timeout = camera, tracker, detector, timeout
        self._status, self._serial, self._blank = "", 0, False

    def poll(self) -> Iterator[dict[str, Any]]:
        camera = self._camera
        last_frame_at = camera.last_frame_at
        if last_frame_at and time.monotonic() - last_frame_at < self._timeout and not camera.failures:
            yield from self._become("unseen" if self._blank else "online")
        if camera.newest:
            yield from self._see(*camera.newest.pop())
        elif camera.failures:
            yield from self._become("offline", reason=camera.failures.pop())
        elif time.monotonic() - (last_frame_at or camera.started_at) >= self._timeout:
            yield from self._become("offline", reason=f"No picture for {self._timeout:g} s.")

    def _see(self, serial: int, window: Window) -> Iterator[dict[str, Any]]:
        if serial > self._serial + 1:
            yield self._notice("skipped", windows=serial - self._serial - 1)
        self._serial = serial
        try:
            result = self._detector.classify(self._camera.name, window)
        except MediaError as error:
            yield from self._become("offline", reason=str(error))
            return
        self._blank = result.label == "unseen"
        yield from map(_with_dates, self._tracker.update(result))

    def _become(self, status: str, **details: str) -> Iterator[dict[str, Any]]:
        if status == "offline":
            yield from map(_with_dates, self._tracker.close())
        if status != self._status:
            self._status = status
            yield self._notice(status, **details)

    def _notice(self, kind: str, **details: object) -> dict[str, Any]:
        return {"event": kind, "source": self._camera.name, "time": _date(time.time()), **details}


def watch(
    detector: Detector, urls: Sequence[str], make_tracker: Callable[[], Tracker], timeout: float
) -> Generator[dict[str, Any], None, None]:
    """Yields events until it is closed."""
    detector.warm_up()
    names, stop = [redact(url) for url in urls], threading.Event()
    # Two URLs may differ only in their credentials.
    names = [f"{name} #{i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]
    watchers = [
        _Watcher(Camera(url, name, timeout, stop), make_tracker(), detector, timeout)
        for url, name in zip(urls, names, strict=True)
    ]
    try:
        while not stop.wait(_IDLE_SECONDS):
            for watcher in watchers:
                yield from watcher.poll()
    finally:
        stop.set()


def _with_dates(event: Event) -> dict[str, Any]:
    return event.to_json() | {
        "time": _date(time.time()),
        "start": _date(event.start),
        "end": _date(event.end),
        "raised": _date(event.raised),
    }


def _date(seconds: float | None) -> str:
    return datetime.fromtimestamp(seconds or 0, UTC).isoformat(timespec="milliseconds")
