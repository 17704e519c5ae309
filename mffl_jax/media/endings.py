"""Tells a video file that was cut short from a whole one. FFmpeg ends both in the same way."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import av

from mffl_jax.media.containers import kind

_TOLERANCE_SECONDS = 0.5
_TAIL_BYTES = 2**17
_CLUSTER, _SEGMENT = 0x1F43B675, 0x18538067
_MATROSKA_PARTS = {0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1254C367, 0x1C53BB6B}
_CLUSTER_PARTS = {0xA0, 0xA3, 0xA7, 0xAB, 0xBF, 0xE7, 0xEC}


@dataclass
class Reach:
    """How far the packets went, on the file's own clock."""

    video: float = 0.0
    any_track: float = 0.0
    video_byte: int = 0
    video_size: int = 0  # of the last packet
    any_byte: int = 0
    broken_off: bool = False  # the last packet lacks bytes


def missing_seconds(file: BinaryIO, container: Any, stream: Any, reach: Reach, last_duration: float) -> float:
    """How much more the header promises than was read, or 0. Some formats count the sound too."""
    tick, missing = float(stream.time_base), 0.0
    match kind(container):
        case "mov":
            index = stream.index_entries
            indexed = index[len(index) - 1].timestamp if len(index) else 0
            # A fragmented file may promise fragments that it lacks. Its duration counts from 0, not from its start.
            lacks_frames = len(index) != stream.frames or indexed * tick > reach.video
            stated = (stream.duration or 0) if lacks_frames else 0
            missing = max(indexed, stated) * tick - reach.video
        case "flv" if _stated_size(container) == (size := file.seek(0, io.SEEK_END)) and reach.any_byte > size - 64:
            pass  # every byte was read, and one stray timestamp inflates the duration
        # A track has a duration here only if FFmpeg guessed it from the bit rate.
        case "matroska" | "flv" if stream.duration is None:
            missing = (container.duration or 0) / av.time_base - reach.any_track
        case "avi" if not _ends_in_repeats(file, reach):
            missing = stream.frames % 2**30 * tick - reach.video  # written to a pipe, it claims 2**30 frames
        # Its duration is loose, so much of the file must be unread as well.
        case "asf" if reach.any_byte < 0.95 * (size := file.seek(0, io.SEEK_END)) or reach.any_byte < size - 2**18:
            missing = (stream.duration or 0) * tick - reach.any_track
        case "mxf":
            missing = (stream.duration or 0) * tick - reach.video
    # Many formats do not say how long the last packet lasts.
    return missing if missing > max(_TOLERANCE_SECONDS, last_duration) else 0.0


def breaks_off(file: BinaryIO, container: Any, stream: Any, reach: Reach) -> bool:
    """Whether the file ends inside one of its own parts, which also tells when no header gives a length."""
    size = file.seek(0, io.SEEK_END)
    match kind(container):
        case "mov":
            beyond = any(entry.pos + entry.size > size for entry in stream.index_entries)
            return beyond or _in_fragment(file, size, reach.any_byte)
        case "matroska":
            return _in_element(file, size)
        case "avi":
            frames_missing = reach.video < (stream.frames % 2**30 - 0.5) * float(stream.time_base)
            return frames_missing and _number(file, 4, 4, "little") + 8 > size
        case "asf":
            header = _number(file, 16, 8, "little")
            return header + _number(file, header + 16, 8, "little") > size
        case "flv":
            return _stated_size(container) > size
        case "yuv4mpegpipe":
            return size > reach.video_byte + len(b"FRAME\n")
        # After damage, FFmpeg takes all the later pictures for the end of one.
        case "gif" if b"\0\x21\xf9\x04" in _read(file, reach.video_byte - reach.video_size, reach.video_size)[1024:]:
            return True
        case other:
            return other in _BY_TAIL and _BY_TAIL[other](_read(file, max(size - _TAIL_BYTES, 0), _TAIL_BYTES))


def has_unread_video(file: BinaryIO, container: Any, reach: Reach) -> bool:
    """In joined MPEG-TS recordings, PyAV passes over a track that the first one did not have."""
    return kind(container) == "mpegts" and _read(file, reach.any_byte, 2**22).count(b"\0\0\1\xe0") > 2


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(min(position, file.seek(0, io.SEEK_END)))
    return file.read(count)


def _number(file: BinaryIO, position: int, count: int, order: Any = "big") -> int:
    return int.from_bytes(_read(file, position, count), order)


def _stated_size(flv: Any) -> int:
    stated = flv.metadata.get("filesize", "")
    return int(stated) if stated.isdecimal() else 0


def _ends_in_repeats(file: BinaryIO, reach: Reach) -> bool:
    """AVI holds a picture with empty chunks, which count as frames but give no packet."""
    repeats = re.search(rb"\d\dd[bc]\0\0\0\0", _read(file, reach.video_byte, _TAIL_BYTES))
    return bool(repeats) and _number(file, 4, 4, "little") + 8 == file.seek(0, io.SEEK_END)


def _in_fragment(file: BinaryIO, size: int, last_byte: int) -> bool:
    position, name, fragmented = 0, b"", False
    while position + 8 <= size:
        length, name = _number(file, position, 4), _read(file, position + 4, 4)
        length = _number(file, position + 8, 8) if length == 1 else length
        if length < 8 or not name.isalnum():
            # Damage that no packet follows, though the file goes on to its index.
            tail = _read(file, max(size - _TAIL_BYTES, position), _TAIL_BYTES)
            return fragmented and last_byte <= position and b"mfra" in tail
        position, fragmented = position + length, fragmented or name == b"moof"
    return fragmented and (name == b"moof" or (name == b"mdat" and position > size))


def _in_element(file: BinaryIO, size: int) -> bool:
    """A live recording leaves the sizes of its segment and clusters open, so the walk goes into those."""
    position = 0
    while position < size:
        width = 9 - _number(file, position, 1).bit_length()
        element = _number(file, position, width)
        if element not in {_SEGMENT, _CLUSTER, *_MATROSKA_PARTS, *_CLUSTER_PARTS}:
            return False
        position += width
        width = 9 - _number(file, position, 1).bit_length()
        unknown = 2 ** (7 * width) - 1
        length = _number(file, position, width) & unknown
        position += width + (0 if length == unknown else length)
        if element == _SEGMENT and length != unknown:
            break
    return position > size


def _in_transport_packet(tail: bytes) -> bool:
    def is_last_start(back: int, step: int) -> bool:
        return all(tail[-back - i * step :][:1] == b"\x47" for i in range(4))

    steps = (188, 192, 204)  # plain, with a time before each packet, and with a checksum after it
    if any(is_last_start(204 if step == 204 else 188, step) for step in steps):
        return False
    return any(is_last_start(back, step) for step in steps for back in range(1, 188))


def _in_program_packet(tail: bytes) -> bool:
    start = tail.rfind(b"\0\0\1\xe0")
    return start >= 0 and start + 6 + int.from_bytes(tail[start + 4 : start + 6]) > len(tail)


def _lacks_last_page(tail: bytes) -> bool:
    page = tail[tail.rfind(b"OggS") :]
    if len(page) < 27 or not page[5] & 4:
        return True
    return len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


_BY_TAIL: dict[str, Callable[[bytes], bool]] = {
    "mpegts": _in_transport_packet,
    "mpeg": _in_program_packet,
    "ogg": _lacks_last_page,
    "gif": lambda tail: b"\0;" not in tail.rstrip(b"\0")[-64:],
    "apng": lambda tail: b"IEND" not in tail,
}
