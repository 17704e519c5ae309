"""One camera's events: its alarms, and whether it can be relied on."""

import dataclasses
import math
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from mffl_jax.detection.alarms import Event, Tracker
from mffl_jax.detection.detector import Detector
from mffl_jax.detection.windows import Window
from mffl_jax.media.reading import MediaError
from mffl_jax.monitoring.camera import Camera
from mffl_jax.monitoring.events import Message, date, notice
from mffl_jax.monitoring.evidence import Evidence

_FEWEST_FROZEN_LOOKS = 3
_LONGEST_WAIT_SECONDS = 10.0  # between looks, or three periods if that is longer


class Watcher:
    def __init__(self, camera: Camera, detector: Detector, evidence: Evidence | None) -> None:
        self.camera, self._detector, self._evidence, self._settings = camera, detector, evidence, camera.settings
        snapshots = {"take_snapshot": evidence.snapshot} if evidence else {}
        self._tracker = Tracker(self._settings.threshold, self._settings.persistence, **snapshots)
        self.status, self.alarmed = "", False
        self.looked_at = self._started_at = time.monotonic()
        self._serial, self._sight, self._wait = 0, "online", 0.0
        self._clip: Path | None = None
        self._picture, self._repeats, self._changed_at = 0, 0, self.looked_at

    @property
    def urgent(self) -> bool:
        """A suspicion awaits the look that settles it. An alarm that is on has been told, and waits its turn."""
        return self._tracker.suspicious and not self.alarmed

    def look(self) -> Iterator[Message]:
        serial, window = self.camera.newest.pop()
        name, now, skipped = self._settings.name, time.monotonic(), serial - self._serial - 1
        if skipped:
            yield notice("skipped", name, windows=skipped)
        self._serial, self._wait, self.looked_at = serial, now - self.looked_at if skipped else 0.0, now
        try:
            result, frozen = self._detector.classify(name, window), self._is_frozen(window)
        except MediaError as error:
            yield from self._become("offline", reason=str(error))
            return
        self._sight = "unseen" if result.label == "unseen" else "frozen" if frozen else "online"
        # A frozen picture shows the past, so it cannot say that all is well now.
        seen = dataclasses.replace(result, label="unseen") if frozen and result.label == "normal" else result
        events = self._tracker.update(seen)
        self.camera.hurry = self._tracker.suspicious
        yield from map(self._message, events)

    def check_health(self) -> Iterator[Message]:
        camera, now, settings = self.camera, time.monotonic(), self._settings
        patience = settings.timeout + (2 * settings.period if camera.sends_stills else 0)
        last_frame_at = camera.last_frame_at
        if camera.newest and (camera.failure or not last_frame_at):
            return  # what it sent before it failed is looked at first
        if camera.failure:
            yield from self._become("offline", reason=camera.failure.pop())
        elif now - (last_frame_at or self._started_at) >= patience:
            yield from self._become("offline", reason=f"No picture for {patience:g} s.")
        elif last_frame_at:
            if self.status in ("", "offline"):
                self.looked_at, self._wait = now, 0.0
            wait = max(self._wait, now - self.looked_at if camera.newest else 0)
            # Less strict on the way in than on the way out, so that it does not flap.
            limit = max(_LONGEST_WAIT_SECONDS, 3 * settings.period) * (0.7 if self.status == "behind" else 1)
            if self._sight == "online" and wait > limit:
                yield from self._become("behind", reason=f"The machine is overloaded: {wait:.0f} s between looks.")
            else:
                yield from self._become(self._sight)

    def close(self) -> Iterator[Message]:
        return map(self._message, self._tracker.close())

    def _is_frozen(self, window: Window) -> bool:
        """A real sensor never gives the same picture twice. The edges are left out, since a clock may tick there."""
        for frame in (window.frames[0], window.frames[len(window.frames) // 2]):
            pixels = frame.pixels()
            margin = math.ceil(len(pixels) / 6)
            picture = zlib.crc32(pixels[margin:-margin].tobytes())
            if picture != self._picture:
                self._picture, self._repeats, self._changed_at = picture, 0, self.looked_at
        self._repeats += 1
        return (
            self._repeats >= _FEWEST_FROZEN_LOOKS and self.looked_at - self._changed_at >= self._settings.frozen_after
        )

    def _become(self, status: str, **details: str) -> Iterator[Message]:
        if status == "offline":
            yield from self.close()
        if status != self.status:
            self.status = status
            yield notice(status, self._settings.name, **details)

    def _message(self, event: Event) -> Message:
        if self._evidence and not self.alarmed:
            self._clip = self._evidence.clip(event, self.camera.recent.copy())
        self.alarmed = event.kind == "alarm"
        times = {name: date(getattr(event, name)) for name in ("start", "end", "raised")}
        return event.to_json() | {"time": date(time.time()), **times, "clip": self._clip and str(self._clip)}
