"""Takes a file's video packets to the decoder, and notices where the file's own structure is damaged."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, BinaryIO

import av

from mffl_jax.media import containers
from mffl_jax.media.decoder import Decoder, Picture
from mffl_jax.media.endings import Reach

_MOST_STUCK = 1000  # errors in a row that bring the file no further
# Bytes between one packet and the next. More than this were skipped.
_OVERHEAD = {"matroska": 256, "flv": 32, "avi": 16, "nut": 256}
_USUAL_OVERHEAD = 8192
_AVI_CHUNK = re.compile(rb".?(JUN[KQ]|LIST|RIFF|idx1|ix\d\d|\d\d[a-z]{2})", re.DOTALL)
_SUSPECT_PACKETS = 4  # a parser may hand on the news of damage before the packet that jumps


class Demuxer:
    def __init__(self, file: BinaryIO, container: Any, stream: Any, threads: int, period: float | None) -> None:
        """`period` is for raw streams, whose packets are given timestamps here."""
        self._file, self._container, self._stream = file, container, stream
        self._period, self._kind = period, containers.kind(container)
        # Two ticks to a frame, since interlaced H.264 may have a packet for each field.
        self._tick = period / 2 if period else float(stream.time_base)
        # FFmpeg times an AVI by counting chunks, so all that follows lost ones would come too early.
        entries = stream.index_entries if self._kind == "avi" else []
        self._indexed = {entry.pos + 8: entry.timestamp for entry in entries}
        self._stamp: int | None = None
        # Matroska stores no dts, so its steps are those of the highest pts, which B-frames make uneven.
        self._steps: deque[int] = deque(maxlen=16 if self._kind == "matroska" else 1)
        self._ticks = self._skipped = 0
        self._suspect = 0  # for this many more packets, a jump in time is a loss
        self.decoder, self.reach = Decoder(stream, self._tick, "AUTO", threads), Reach()
        self.start: float | None = None  # the first packet's time
        self.starts_with_key = False
        self.untimed_bytes = 0  # lost, where no timestamp says for how long
        self.failure = ""  # why reading stopped before the end

    def pictures(self) -> Iterator[Picture]:
        stuck, position = 0, -1
        try:
            for packet in containers.packets(self._container):
                if packet is None:
                    stuck, position = stuck + 1 if position == self._file.tell() else 0, self._file.tell()
                    if stuck > _MOST_STUCK:
                        self.failure = "nothing after that can be read"
                        break
                    # A saved Motion JPEG stream ends with a boundary, which FFmpeg takes for a broken part.
                    self.reach.broken_off, self._suspect = self._kind != "mpjpeg", _SUSPECT_PACKETS
                    continue
                stuck = 0
                self._note_place(packet)
                if packet.stream.index == self._stream.index:
                    self._note_video(packet)
                    yield from self.decoder.decode(packet)
                else:
                    self.reach.any_track = max(self.reach.any_track, _end(packet) * float(packet.time_base))
        except av.FFmpegError as error:
            self.failure = containers.reason(error)
        yield from self.decoder.flush()

    def _note_place(self, packet: Any) -> None:
        reach, skipped = self.reach, 0
        if packet.pos is not None:
            # MP4's tracks may lie in any order.
            skipped = packet.pos - reach.any_byte if reach.any_byte and self._kind != "mov" else 0
            if skipped <= _OVERHEAD.get(self._kind, _USUAL_OVERHEAD) or self._is_avi_chunk(reach.any_byte):
                skipped = 0
            reach.any_byte = max(packet.pos + packet.size, reach.any_byte)
        reach.broken_off, self._skipped = packet.is_corrupt, self._skipped + skipped
        if packet.is_corrupt or skipped:
            self._suspect = _SUSPECT_PACKETS

    def _is_avi_chunk(self, start: int) -> bool:
        """Such as padding, an index, or the empty chunk that holds a picture."""
        if self._kind != "avi":
            return False
        position = self._file.tell()
        self._file.seek(start)
        name = self._file.read(5)
        self._file.seek(position)
        return bool(_AVI_CHUNK.match(name))

    def _note_video(self, packet: Any) -> None:
        if self._period:
            rate = float(self._stream.codec_context.framerate or 0)
            is_field = 0.4 < (packet.duration or 0) * float(packet.time_base) * rate < 0.6
            packet.pts = packet.dts = self._ticks
            packet.duration = 1 if is_field else 2
            self._ticks += packet.duration
        elif packet.pos in self._indexed:
            packet.pts = packet.dts = self._indexed[packet.pos]
        elif self._kind == "avi" and self._skipped:  # with no index, lost chunks leave no jump in time
            self.untimed_bytes += self._skipped
            self.decoder.note_gap()
        reach, self._skipped = self.reach, 0
        if not reach.video_size:
            self._note_first(packet)
        reach.video = max(reach.video, _end(packet) * self._tick)
        reach.any_track = max(reach.any_track, reach.video)
        reach.video_byte, reach.video_size = (packet.pos or 0) + packet.size, packet.size
        self._check_step(packet)

    def _note_first(self, packet: Any) -> None:
        index = self._stream.index_entries
        # A parser takes a damaged key frame for an ordinary one, as if the recording had begun between two.
        if self._kind in ("mov", "matroska", "avi", "flv") and len(index) and index[0].is_keyframe:
            packet.is_keyframe |= index[0].timestamp in (packet.pts, packet.dts)
        self.start = None if packet.pts is None else packet.pts * self._tick
        self.starts_with_key = packet.is_keyframe

    def _check_step(self, packet: Any) -> None:
        """Joined recordings flag their seams too, and files have padding, so only a jump in time makes it a loss."""
        stamp = max(packet.pts or 0, self._stamp or 0) if self._kind == "matroska" else packet.dts
        if stamp is not None and self._stamp is not None:
            step = stamp - self._stamp
            if self._suspect > 0 and step > 1.5 * max((*self._steps, packet.duration or 0)) > 0:
                self.decoder.note_gap()
            else:
                self._steps.append(step)
        self._stamp, self._suspect = stamp, self._suspect - 1


def _end(packet: Any) -> int:
    return max((stamp for stamp in (packet.pts, packet.dts) if stamp is not None), default=0) + (packet.duration or 0)
