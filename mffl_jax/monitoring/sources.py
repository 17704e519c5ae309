"""A camera's frames, on the Unix clock: from a stream, a snapshot address, or a folder that it uploads to."""

import dataclasses
import io
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import requests

from mffl_jax.media import tls, urls, web
from mffl_jax.media.finding import IMAGE_SUFFIXES, find_files
from mffl_jax.media.reading import Frame, MediaError, decode_frames, read_frames, stream_frames
from mffl_jax.media.sequences import file_time, name_order
from mffl_jax.monitoring.site import CameraSettings

_log = logging.getLogger(__name__)
# Stills that arrived this shortly before the start, as during a restart, are looked at too.
_CATCH_UP_SECONDS = 600.0
_SCAN_SECONDS = 0.3


def check_source(camera: CameraSettings) -> None:
    """What would otherwise show only as a camera that is offline for ever."""
    if camera.certificate:
        tls.read_certificates(camera.certificate)
    if camera.url:
        urls.escaped(camera.url, camera.name)


def open_source(camera: CameraSettings, stop: threading.Event) -> Callable[[], Iterator[Frame]]:
    """A function that connects, each time it is called. A still's duration is the camera's period."""
    if camera.folder:
        return _Uploads(camera, camera.folder, stop).stills

    def connect() -> Iterator[Frame]:
        if camera.url.startswith("http"):
            yield from _snapshots(camera, stop)
        if not stop.is_set():
            yield from stream_frames(camera.url, camera.name, camera.timeout, camera.certificate, camera.transport)

    return connect


@dataclasses.dataclass(frozen=True)
class Still(Frame):
    """A picture that is a look by itself."""


def _snapshots(camera: CameraSettings, stop: threading.Event) -> Iterator[Frame]:
    """Polls the address for as long as it answers with one picture. It ends at once if the address is a stream."""
    url = urls.escaped(camera.url, camera.name)
    client = web.Client(url, camera.name, tls.options(url, camera.certificate, camera.timeout), camera.timeout)
    patient_until = 0.0
    with closing(client):
        while not stop.is_set():
            asked = time.monotonic()
            try:
                picture = _fetch(client, url, camera)
            except MediaError:
                # One failed request is no outage, and must not end an alarm or confirm a suspicion.
                if time.monotonic() > patient_until:
                    raise
                stop.wait(min(camera.period, 1))
                continue
            if not picture:
                return
            yield Still(time.time(), camera.period, picture.pixels)
            patient_until = asked + camera.period + camera.timeout
            stop.wait(asked + camera.period - time.monotonic())


def _fetch(client: web.Client, url: str, camera: CameraSettings) -> Frame | None:
    """None if what answers is not one picture."""
    try:
        with client.get(url) as response:
            if not response.ok:
                raise MediaError(f"{camera.name} answers {response.status_code} {response.reason}.")
            named, size = (
                response.headers.get("Content-Type", "").startswith("image/"),
                response.headers.get("Content-Length", ""),
            )
            if not (named or (size.isdecimal() and int(size) < 2**25)):
                return None
            data = client.body(response, camera.timeout)
    # Not their texts, which have the whole URL.
    except requests.exceptions.SSLError:
        return None  # the stream reader explains what is wrong with a certificate
    except requests.RequestException as error:
        raise MediaError(f"{camera.name} does not answer ({type(error).__name__}).") from None
    with suppress(*(() if named else (MediaError,))):
        picture = next(decode_frames(io.BytesIO(data), camera.name))
        return picture if picture.time is None else None
    return None


class _Uploads:
    def __init__(self, camera: CameraSettings, folder: Path, stop: threading.Event) -> None:
        self._camera, self._folder, self._stop = camera, folder, stop
        self._taken: dict[Path, tuple[int, int, int]] | None = None
        self._clock_offset, self._latest = math.nan, 0.0

    def stills(self) -> Iterator[Frame]:
        earlier: dict[Path, tuple[int, int, int]] = {}
        while not self._stop.is_set():
            started, now = time.monotonic(), self._listing()
            if self._taken is None:
                self._taken = {
                    path: state for path, state in now.items() if state[0] / 1e9 < time.time() - _CATCH_UP_SECONDS
                }
            self._taken = {path: state for path, state in self._taken.items() if path in now}
            pause = max(_SCAN_SECONDS, 10 * (time.monotonic() - started))
            # A file that is the same in two listings has been written to its end.
            ready = [path for path, state in now.items() if self._taken.get(path) != state == earlier.get(path)]
            for path in sorted(ready, key=lambda path: (now[path][0], name_order(path))):
                self._taken[path] = now[path]
                try:
                    picture = next(read_frames(path))
                except MediaError as error:
                    _log.warning("%s: %s", self._camera.name, error)
                    continue
                yield Still(self._time_of(path, now[path][0] / 1e9), self._camera.period, picture.pixels)
            earlier = now
            self._stop.wait(pause)

    def _listing(self) -> dict[Path, tuple[int, int, int]]:
        if not self._folder.is_dir():
            raise MediaError(f"The folder of {self._camera.name} is gone.")
        found = {}
        for path in find_files(self._folder, on_error=lambda _: None):
            with suppress(OSError):  # it was deleted meanwhile
                if path.suffix.lower() in IMAGE_SUFFIXES and (status := path.stat()).st_size:
                    found[path] = (status.st_mtime_ns, status.st_size, status.st_ino)
        return found

    def _time_of(self, path: Path, arrived: float) -> float:
        """The camera's own clock spaces a burst of uploads rightly, but may be in any zone."""
        own = file_time(path)
        if own is not None and not self._latest < own + self._clock_offset < max(arrived, self._latest) + 3000:
            self._clock_offset = max(arrived, self._latest) - own
        self._latest = max(arrived, self._latest) if own is None else own + self._clock_offset
        return self._latest
