"""Writes JPEG and H.264."""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from mffl_jax.files import staged


def encode_jpeg(pixels: np.ndarray, quality: int = 95) -> bytes:
    """With colour at full resolution, since flames are thin coloured things."""
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def write_video(path: Path, frames: Iterable[tuple[float, np.ndarray]], quality: int = 18) -> None:
    """Writes (time, pixels) pairs as H.264 at the first frame's size. `quality` is x264's CRF."""
    frames = iter(frames)
    first = next(frames)
    with staged(path) as partial_path, av.open(str(partial_path), "w") as container:
        stream = container.add_stream("libx264", options={"crf": str(quality), "preset": "veryfast", "bf": "0"})
        codec = stream.codec_context
        codec.height, codec.width = first[1].shape[:2]
        # 4:2:0 plays everywhere, but needs even sides.
        codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
        codec.time_base = Fraction(1, 1000)
        tick, step = -1, 40

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = step  # it matters for the last frame, which has no next one to end it
                container.mux(packet)

        for time, pixels in itertools.chain([first], frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts = max(round(time * 1000), tick + 1)
            tick, step = frame.pts, step if tick < 0 else frame.pts - tick
            encode(frame)
        encode(None)
