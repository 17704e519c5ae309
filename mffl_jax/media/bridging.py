"""Leads FFmpeg over damage in FLV and fragmented MP4, where it would follow a broken length and lose all the rest.

Both are chains of parts that each give their length. The file is shown to FFmpeg with each broken stretch relabelled
as one part that readers skip.
"""

import io
import re
from collections.abc import Callable
from typing import BinaryIO

_BLOCK = 2**20
_FLV_TAG = re.compile(rb"(?=[\x08\x09\x12].{7}\0\0\0)", re.DOTALL)
_FRAGMENT = re.compile(rb"(?=.{4}moof\0\0\0\x10mfhd)", re.DOTALL)
_BOXES = (b"moof", b"mdat", b"moov", b"mfra", b"sidx", b"styp", b"free", b"skip", b"uuid", b"emsg", b"prft", b"ssix")


class Bridged:
    """A view of `file` for FFmpeg, under `name`."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name, self.seek, self.tell = name, file.seek, file.tell
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        self._patches: dict[int, bytes] = {}
        start = self._at(0, 12)
        if start.startswith(b"FLV\1"):
            self._bridge_tags(int.from_bytes(start[5:9]) + 4)
        elif start[4:8] == b"ftyp":
            self._bridge_fragments()
        file.seek(0)

    def read(self, count: int) -> bytes:
        start, data = self._file.tell(), self._file.read(count)
        for position, patch in self._patches.items():
            offset = position - start
            if -len(patch) < offset < len(data):
                visible = patch[max(-offset, 0) : len(data) - offset]
                data = data[: max(offset, 0)] + visible + data[offset + len(patch) :]
        return data

    def _at(self, position: int, count: int) -> bytes:
        self._file.seek(min(position, self._size))
        return self._file.read(count)

    def _search(self, pattern: re.Pattern[bytes], start: int, is_sound: Callable[[int], object]) -> int | None:
        for block in range(start, self._size, _BLOCK):
            for match in pattern.finditer(self._at(block, _BLOCK + 16)):
                if is_sound(block + match.start()):
                    return block + match.start()
        return None

    def _tag_end(self, position: int) -> int | None:
        """A sound tag is followed by its own length."""
        header = self._at(position, 11)
        length = 11 + int.from_bytes(header[1:4])
        is_sound = _FLV_TAG.match(header) and int.from_bytes(self._at(position + length, 4)) == length
        return position + length + 4 if is_sound else None

    def _bridge_tags(self, position: int) -> None:
        if not self._tag_end(position):
            return  # its writer does not repeat the lengths
        while position < self._size:
            if end := self._tag_end(position):
                position = end
                continue
            resumes = self._search(_FLV_TAG, position + 16, self._tag_end)
            if resumes is None:
                return
            while position < resumes:
                # A tag holds under 16 MiB. Type 0 means nothing, so it is skipped.
                length = (resumes - position if resumes - position < 2**24 else 2**23) - 4
                self._patches[position] = (length - 11).to_bytes(4) + bytes(7)
                self._patches[position + length] = length.to_bytes(4)
                position += length + 4

    def _bridge_fragments(self) -> None:
        position, fragmented = 0, False
        while position + 8 <= self._size:
            header = self._at(position, 16)
            length = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
            if length >= 8 and position + length <= self._size and (header[4:8] in _BOXES or not fragmented):
                position, fragmented = position + length, fragmented or header[4:8] == b"moof"
                continue
            resumes = self._search(_FRAGMENT, position + 16, bool) if fragmented else None
            if resumes is None:
                return
            self._patches[position] = b"\0\0\0\1free" + (resumes - position).to_bytes(8)
            position = resumes
