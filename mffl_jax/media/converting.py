"""Turns decoded frames into the RGB that a player shows."""

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from mffl_jax.media import shrinking
from mffl_jax.media.frames import MAX_VIDEO_PIXELS, MediaError, check_size
from mffl_jax.media.stills import on_black

_HDR_TRANSFERS = (16, 18)  # PQ and HLG


class Converter:
    """For one video, keeping FFmpeg's set-up from frame to frame."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reformatter = VideoReformatter()
        self._tone_maps: dict[tuple[int, int, str], av.filter.Graph] = {}

    def __call__(self, frame: av.VideoFrame, aspect: float, short_side: int = 0) -> np.ndarray:
        """Upright BT.709 RGB with square pixels. `aspect` is a stored pixel's width over its height."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # Scalers leave ratios such as 639:640, which are not worth a blur.
        width = frame.width if abs(aspect - 1) < 0.01 else max(round(frame.width * aspect), 1)
        check_size(width, frame.height, MAX_VIDEO_PIXELS, self._name)
        try:
            pixels = self._rgb(frame, short_side if width == frame.width else 0)
        except av.FFmpegError as error:
            raise MediaError(f"{self._name}: its colours cannot be converted to RGB ({error.strerror}).") from None
        if width != frame.width:
            pixels = cv2.resize(pixels, (width, frame.height))
        return pixels if matrix is None else _upright(pixels, np.frombuffer(bytes(matrix), np.int32))

    def _rgb(self, frame: av.VideoFrame, short_side: int) -> np.ndarray:
        transparent = frame.format.has_palette or any(part.is_alpha for part in frame.format.components)
        layout = "rgba" if transparent else "rgb24"
        shrinks = False
        if frame.color_trc in _HDR_TRANSFERS:
            frame = self._tone_map(frame, layout)
        elif shrinks := short_side > 0 and shrinking.pays_to_shrink(frame, short_side):
            frame = shrinking.shrunk_twice_as_wide(frame, short_side)
        pixels: np.ndarray = self._reformatter.reformat(frame, format=layout, threads=1).to_ndarray()
        if shrinks:
            return cv2.resize(pixels, (frame.width // 2, frame.height), interpolation=cv2.INTER_NEAREST)
        return on_black(pixels) if transparent else pixels

    def _tone_map(self, frame: av.VideoFrame, layout: str) -> av.VideoFrame:
        key = (frame.width, frame.height, frame.format.name)
        if key not in self._tone_maps:
            graph = self._tone_maps[key] = av.filter.Graph()
            graph.link_nodes(
                graph.add_buffer(width=key[0], height=key[1], format=frame.format, time_base=frame.time_base),
                graph.add("scale", "out_transfer=bt709:out_primaries=bt709"),
                graph.add("format", layout),
                graph.add("buffersink"),
            ).configure()
        self._tone_maps[key].push(frame)
        mapped = self._tone_maps[key].pull()
        assert isinstance(mapped, av.VideoFrame)
        return mapped


def _upright(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The display matrix moves (x, y) to (a x + c y, b x + d y). Its angle alone cannot tell a mirror from a turn."""
    a, b, _, c, d = matrix[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
