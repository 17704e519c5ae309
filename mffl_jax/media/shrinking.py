"""Reduces a large video frame before its colours are converted, which otherwise costs as much as decoding it."""

import av
import cv2
import numpy as np

_PLANAR = {"yuv420p": "yuv422p", "yuv422p": "yuv422p", "yuvj420p": "yuvj422p", "yuvj422p": "yuvj422p"}


def shape_at(height: int, width: int, short_side: int) -> tuple[int, int]:
    ratio = short_side / min(height, width)
    return int(height * ratio + 0.5), int(width * ratio + 0.5)


def pays_to_shrink(frame: av.VideoFrame, short_side: int) -> bool:
    return frame.format.name in _PLANAR and min(frame.height, frame.width) > 2 * short_side


def shrunk_twice_as_wide(frame: av.VideoFrame, short_side: int) -> av.VideoFrame:
    """OpenCV's bilinear resize of each plane, with every column doubled.

    Each pixel keeps a colour of its own, as in 4:4:4, but FFmpeg converts 4:2:2 several times faster.
    """
    height, width = shape_at(frame.height, frame.width, short_side)
    small = av.VideoFrame(2 * width, height, _PLANAR[frame.format.name])
    small.colorspace, small.color_range = frame.colorspace, frame.color_range
    luma, *chroma = (cv2.resize(_array(plane), (width, height)) for plane in frame.planes)
    doubled = cv2.merge([luma, luma]).reshape(height, -1)
    for plane, values in zip(small.planes, (doubled, *chroma), strict=True):
        _array(plane)[:] = values
    return small


def _array(plane: av.video.plane.VideoPlane) -> np.ndarray:
    return np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
