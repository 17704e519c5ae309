"""Finds the pictures in JPEG data. Pillow reads no header past its own size limit, and sees only the first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import av

START, END = b"\xff\xd8\xff", b"\xff\xd9"
# With these options FFmpeg fails on a picture that lacks data. Other decoders fill the rest in silence.
STRICT = {"err_detect": "explode"}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # not stuffed bytes or restarts
_SIZE_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MOST_EXTRAS = 8  # previews, gain maps and depth maps after a photo


@dataclass
class Header:
    width: int = 0
    height: int = 0
    closed: bool = False  # by an end marker
    multi_picture: bool = False  # MPO: announces the pictures that follow as its own


def headers(data: bytes) -> Iterator[Header]:
    """One for each picture. Thumbnails inside a picture's metadata are not counted."""
    position = 0
    while (position := data.find(START, position)) >= 0:
        header, position = Header(), position + 2
        while (marker := _MARKER.search(data, position)) and marker[0] != START[:2]:
            position = marker.end()
            if marker[0] == END:
                header.closed = True
                break
            body = data[position + 2 : position + 7]
            if marker[0][1] in _SIZE_MARKERS and not header.width:
                header.height, header.width = int.from_bytes(body[1:3]), int.from_bytes(body[3:5])
            header.multi_picture |= marker[0] == b"\xff\xe2" and body.startswith(b"MPF\0")
            position += int.from_bytes(data[position : position + 2])
        yield header


def is_video(data: bytes) -> bool:
    """Motion JPEG is one JPEG after another, whereas what phones append to a photo is smaller, or announced."""
    first, *others = islice(headers(data), 100)
    others = [other for other in others if other.width]
    alike = sum(2 * other.width * other.height > first.width * first.height for other in others)
    samsung_trailer = data.endswith(b"SEFT")
    return not samsung_trailer and (alike > first.multi_picture or len(others) > _MOST_EXTRAS)


def has_every_row(data: bytes) -> bool:
    # Padding would be decoded as rows. One zero may be the picture's own last byte.
    unpadded = data[: len(data.rstrip(b"\0")) + 1]
    decoder: Any = av.CodecContext.create("mjpeg", "r")
    decoder.options = dict(STRICT)
    try:
        return bool(decoder.decode(av.Packet(unpadded + END)))
    except av.FFmpegError:
        return False
