"""Each alarm's snapshot and clip, within a budget of disk space."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mffl_jax.detection.alarms import Event
from mffl_jax.detection.annotate import claim_path, save_snapshot
from mffl_jax.detection.results import Result
from mffl_jax.media.reading import decode_image
from mffl_jax.media.writing import write_video
from mffl_jax.monitoring.camera import CLIP_RATE

_log = logging.getLogger(__name__)
_LEDGER = ".evidence"  # the names of the files that we made, oldest first: no other file is ever deleted


class Evidence:
    def __init__(self, folder: Path, megabytes: float | None) -> None:
        """With no budget, there are only snapshots, and they all stay."""
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._megabytes, self._sizes = folder, megabytes, dict[str, int]()
        with suppress(OSError):
            for name in (folder / _LEDGER).read_text(encoding="utf-8").split():
                if re.fullmatch(r"[\w.-]+", name) and (folder / name).is_file():
                    self._sizes[name] = (folder / name).stat().st_size

    def snapshot(self, result: Result) -> Path | None:
        return self._kept(save_snapshot(self._folder, result)) if self._megabytes != 0 else None

    def clip(self, alarm: Event, pictures: Sequence[tuple[float, bytes]]) -> Path | None:
        """Of what led up to the alarm. Stills are played as a time-lapse."""
        if not (self._megabytes and pictures):
            return None
        try:
            path = claim_path(self._folder, f"{alarm.source}-{alarm.start or 0:.0f}", ".mp4")
            write_video(path, ((i / CLIP_RATE, decode_image(jpeg, "")) for i, (_, jpeg) in enumerate(pictures)), 28)
        except Exception as error:
            # A full disk must not silence an alarm.
            _log.error("Could not save a clip in %s: %s", self._folder, error)
            return None
        return self._kept(path)

    def _kept(self, path: Path | None) -> Path | None:
        if not path or self._megabytes is None:
            return path
        with suppress(OSError):
            self._sizes.pop(path.name, None)
            self._sizes[path.name] = path.stat().st_size
            while sum(self._sizes.values()) > self._megabytes * 10**6:
                del self._sizes[oldest := next(iter(self._sizes))]
                (self._folder / oldest).unlink(missing_ok=True)
            (self._folder / _LEDGER).write_text("\n".join(self._sizes), encoding="utf-8")
        return path if path.exists() else None
