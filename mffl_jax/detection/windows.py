"""Cuts frames into windows of time, in constant memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mffl_jax.media.preprocessing import CLIP_SECONDS
from mffl_jax.media.reading import Frame, MediaError

_MOST_FRAMES = 256
_MOST_PIXELS = 128 * 10**6  # in a window's frames; 2 s of 1080p at 30 frames a second just fit


@dataclass(frozen=True)
class Window:
    start: float | None  # None for an image
    end: float | None
    frames: list[Frame]
    ends_video: bool = False  # the last of several windows

    @property
    def time(self) -> float | None:
        """When it can be judged."""
        return self.end if len(self.frames) > 1 else self.start


def split_windows(frames: Iterable[Frame], needed: int = _MOST_FRAMES) -> Iterator[Window]:
    """Windows lie on a grid from the first frame, and where there are no frames there is no window.

    Of large or fast footage a window keeps every second frame, or every fourth, but at least `needed`.
    If reading fails, what was read still comes out, as a window that ends there, before the error.
    """
    held: list[Frame] = []
    origin = index = end = 0.0
    count, stride, most = 0, 1, 0
    failure = None
    try:
        for frame in frames:
            if frame.time is None:
                yield Window(None, None, [frame])
                return
            if not held:
                origin = frame.time
            if (position := (frame.time - origin + 1e-4) // CLIP_SECONDS) > index:
                yield _window(held, origin + index * CLIP_SECONDS, end)
                held, index, count, stride = [], position, 0, 1
            if count % stride == 0:
                held.append(frame)
            if not most and len(held) > 1:
                most = min(max(3 * _MOST_PIXELS // frame.pixels().size, 2 * needed), _MOST_FRAMES)
            if len(held) > most > 0:
                held, stride = held[::2], 2 * stride
            count, end = count + 1, frame.time + frame.duration
    except MediaError as error:
        failure = error
    if held:
        yield _window(held, origin + index * CLIP_SECONDS, end, ends_video=index > 0)
    if failure:
        raise failure


def _window(frames: list[Frame], start: float, end: float, ends_video: bool = False) -> Window:
    """Its times are those of the grid, less any part that its frames do not cover. A lone frame keeps its own."""
    first, limit, slack = frames[0].time or 0.0, start + CLIP_SECONDS, 2 * frames[0].duration
    if len(frames) == 1:
        return Window(round(first, 3), round(end, 3), frames, ends_video)
    end = limit if end > limit - (0 if ends_video else slack) else end
    return Window(round(first if first > start + slack else start, 3), round(end, 3), frames, ends_video)
