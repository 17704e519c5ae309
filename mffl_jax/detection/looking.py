"""Cuts a window into what the network is shown: tiles of chosen frames, or of sampled clips."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mffl_jax.detection.blank import is_blank
from mffl_jax.detection.flicker import CANDIDATES, flaring_frames
from mffl_jax.detection.stillness import Changes
from mffl_jax.detection.tiles import cut_tiles, tile_boxes
from mffl_jax.detection.windows import Window
from mffl_jax.labels.boxes import Box
from mffl_jax.media.preprocessing import gather, view_indices
from mffl_jax.weights.spec import ModelSpec

_LAST_LOOK_SECONDS = 1.0


@dataclass(frozen=True)
class Look:
    source: str
    times: tuple[float | None, float | None, float | None]  # the window's start, end and time
    boxes: list[Box]
    clips: np.ndarray  # [boxes, views, T, size, size, 3]
    frame: np.ndarray
    blank: bool
    may_wait: bool = False  # nothing has changed since the last look

    @property
    def batch(self) -> np.ndarray:
        """[boxes * views, T, size, size, 3]."""
        return self.clips.reshape(-1, *self.clips.shape[2:])


class Looker:
    """For one camera, since it remembers the last picture."""

    def __init__(self, spec: ModelSpec, tiles: int, ignore: Sequence[Box]) -> None:
        self._preprocessing, self._tiles, self._ignore = spec.preprocessing, tiles, tuple(ignore)
        self._takes_frames_alone = spec.architecture == "mfflnet" and not spec.options["mffl_blocks"]
        # The default model and its offspring: they see no motion, and their odds are calibrated for one frame.
        self._by_frame = self._takes_frames_alone and spec.options.get("finder_block") is not None
        self._changes = Changes()

    @property
    def frames_needed(self) -> int:
        """From each window."""
        return max(2 * self._preprocessing.num_frames * self._preprocessing.test_views, CANDIDATES)

    def __call__(self, source: str, window: Window) -> Look:
        return (self._at_flares if self._by_frame else self._at_clips)(source, window)

    def _at_flares(self, source: str, window: Window) -> Look:
        frames, last = window.frames, len(window.frames) - 1
        pixels = functools.cache(lambda index: frames[index].pixels())
        boxes = tile_boxes(pixels(last).shape[0], pixels(last).shape[1], self._tiles)
        chosen = list(
            zip(flaring_frames(frames, boxes, self._ignore) if last else [0] * len(boxes), boxes, strict=True)
        )
        if window.ends_video:
            # Smoke that starts now has no later window to show in.
            chosen += [(last, box) for index, box in chosen if index != last]
        clips = np.stack([cut_tiles(pixels(i), [box], self._ignore, self._preprocessing)[None] for i, box in chosen])
        used = {index for index, _ in chosen}
        blank = all(frames[index].damaged or is_blank(pixels(index), self._ignore) for index in used)
        unchanged = window.time is not None and self._changes.may_wait(source, window.time, clips)
        times, may_wait = (window.start, window.end, window.time), unchanged and not (blank or window.ends_video)
        return Look(source, times, [box for _, box in chosen], clips, pixels(min(used)), blank, may_wait)

    def _at_clips(self, source: str, window: Window) -> Look:
        frames, firsts = window.frames, [0]  # each stretch that is judged runs from its first frame to the window's end
        if window.ends_video:
            # A fire that starts now has no later window to show in, and could be outweighed in this one.
            earlier = sum((f.time or 0) < (window.end or 0) - _LAST_LOOK_SECONDS - 1e-3 for f in frames)
            firsts += [earlier] if 0 < earlier < len(frames) else []
        indices = np.stack([self._indices(first, len(frames)) for first in firsts])
        snapshot = frames[indices.max()].pixels()
        boxes, blank = tile_boxes(snapshot.shape[0], snapshot.shape[1], self._tiles), True

        def tiles(index: int) -> np.ndarray:
            nonlocal blank
            pixels = snapshot if index == indices.max() else frames[index].pixels()
            blank = blank and (frames[index].damaged or is_blank(pixels, self._ignore))
            return cut_tiles(pixels, boxes, self._ignore, self._preprocessing)

        clips = np.moveaxis(gather(indices, tiles), 3, 1)  # [stretches, boxes, views, T, size, size, 3]
        times = (window.start, window.end, window.time)
        return Look(source, times, boxes * len(firsts), np.concatenate(clips), snapshot, blank)

    def _indices(self, first: int, total: int) -> np.ndarray:
        """[views, T], among the frames from `first` on."""
        preprocessing = self._preprocessing
        if total == 1:
            # Its views would all be the same, and so would its frames to a network that takes each alone.
            return np.zeros((1, 1 if self._takes_frames_alone else preprocessing.num_frames), int)
        return first + view_indices(total - first, preprocessing.num_frames, preprocessing.test_views)
