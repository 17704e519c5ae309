"""Watches a site. Each camera is read on its own thread, and one network at a time serves them in turn."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack

from mffl_jax.detection.alarms import require_normal_class
from mffl_jax.detection.detector import Detector
from mffl_jax.monitoring.camera import Camera
from mffl_jax.monitoring.events import Message, notice
from mffl_jax.monitoring.evidence import Evidence
from mffl_jax.monitoring.notify import open_receiver
from mffl_jax.monitoring.outbox import Outbox
from mffl_jax.monitoring.site import CameraSettings, Site
from mffl_jax.monitoring.sources import check_source
from mffl_jax.monitoring.watcher import Watcher

_IDLE_SECONDS = 0.02
_GOODBYE_SECONDS, _READERS_SECONDS = 3.0, 1.0


def watch(site: Site, show: Callable[[Message], object], stop: threading.Event) -> None:
    """Runs until `stop` is set. Open alarms are then ended, and undelivered events stay on disk."""
    for camera in site.cameras:
        check_source(camera)
    with ExitStack() as stack:
        outbox = None
        if site.state:
            names = [camera.name for camera in site.cameras]
            # First, so that what waits from the last run does not also wait for the models.
            outbox = Outbox(site.state, lambda: [open_receiver(settings, names) for settings in site.receivers])
            stack.callback(outbox.close, _GOODBYE_SECONDS)

        def tell(messages: Iterable[Message]) -> None:
            for message in messages:
                # Stored before it is shown, so that no alarm that anybody saw can be lost.
                if outbox:
                    outbox.post(message)
                show(message)

        tell(outbox.alarms_left_open() if outbox else ())
        evidence = Evidence(site.evidence, site.evidence_mb) if site.evidence else None
        watchers = [
            Watcher(Camera(camera, detector.frames_needed, bool(site.evidence_mb), stop), detector, evidence)
            for camera, detector in zip(site.cameras, load_detectors(site.cameras), strict=True)
        ]
        stack.callback(_let_readers_end, [watcher.camera.thread for watcher in watchers])
        for watcher in watchers:
            stack.callback(lambda watcher=watcher: tell(watcher.close()))  # type: ignore[misc]
        stack.callback(stop.set)
        beat_at = time.monotonic()
        while not stop.is_set():
            for watcher in watchers:
                tell(watcher.check_health())
            if chosen := next_in_turn(watchers):
                tell(chosen.look())
            else:
                stop.wait(_IDLE_SECONDS)
            if outbox and time.monotonic() - beat_at >= site.heartbeat:
                beat_at = time.monotonic()
                cameras = {watcher.camera.settings.name: watcher.status or "starting" for watcher in watchers}
                tell([notice("heartbeat", site.name, cameras=cameras)])


def _let_readers_end(threads: Sequence[threading.Thread]) -> None:
    """One that is inside OpenCV when Python exits aborts the process. One that waits for its camera is harmless."""
    deadline = time.monotonic() + _READERS_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


def next_in_turn(watchers: Sequence[Watcher]) -> Watcher | None:
    """One with a suspicion goes first, and then the one that has waited longest."""
    ready = [watcher for watcher in watchers if watcher.camera.newest]
    return min(ready, key=lambda watcher: (not watcher.urgent, watcher.looked_at), default=None)


def load_detectors(cameras: Sequence[CameraSettings]) -> list[Detector]:
    """Cameras that name one model share it."""
    loaded: dict[object, Detector] = {}
    detectors = []
    for camera in cameras:
        if (key := camera.model or camera.prompts) not in loaded:
            loaded[key] = Detector(camera.model, prompts=camera.prompts, trust_code=camera.trust_code)
            require_normal_class(loaded[key].spec.classes)
        detectors.append(loaded[key].for_camera(camera.tiles, camera.ignore, camera.threshold))
    for detector in {(c.model, c.prompts, c.tiles): d for c, d in zip(cameras, detectors, strict=True)}.values():
        detector.warm_up()
    return detectors
