"""Decodes packets through damage, and knows which pictures the damage reaches."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import av

from mffl_jax.media import jpeg

_MOST_DELAY = 32  # packets that a decoder's threads and reordering hold
_MOST_PENDING = 256
_MOST_TAIL_BYTES = 2**26


@dataclass(frozen=True)
class Picture:
    frame: av.VideoFrame
    aspect: float  # of a pixel
    # In seconds. `dts` is that of the packet which pushed the picture out of the decoder.
    pts: float | None
    dts: float | None
    duration: float  # as declared, or 0
    serial: int  # its packet's place in the order of decoding
    after_loss: bool  # the first since something was lost
    damaged: bool  # from a loss until the next key frame
    blind: bool  # damaged itself, or built on a key frame that was


@dataclass(frozen=True)
class _Sent:
    pts: float | None
    duration: float
    key: int  # the serial of the latest key packet


class Decoder:
    def __init__(self, stream: Any, tick: float, thread_type: str, threads: int = 0) -> None:
        """`tick` is the unit of the packets' timestamps, in seconds."""
        self._tick = tick
        self._stream, self._codec, self._lenient = stream, stream.codec_context, None
        stated = self._codec.sample_aspect_ratio
        # A container's own aspect overrules the codec's, which may change on the way.
        self._fixed_aspect = stream.sample_aspect_ratio if stream.sample_aspect_ratio != stated else None
        self._aspect = stated
        if self._codec.name == "mjpeg":
            self._codec.options = dict(jpeg.STRICT)
            self._lenient = self._another("mjpeg")
        elif self._codec.name in ("vp8", "vp9") and {"alpha_mode", "ALPHA_MODE"} & set(stream.metadata):
            # FFmpeg's own decoders ignore WebM's transparency.
            self._codec = self._another("libvpx" if self._codec.name == "vp8" else "libvpx-vp9")
        self._codec.thread_type, self._codec.thread_count = thread_type, threads
        self._pending: dict[int, _Sent] = {}
        self._gaps: deque[int] = deque()  # serials before which the demuxer lost data
        self._serial = self._key = self._good_key = self._newest = self._last_corrupt = -1
        self._damaged = True  # until the first key frame
        self._lost = self._spoilt = self._began_with_key = False
        self._threaded = thread_type == "AUTO" and threads != 1 and not self._lenient
        self._tail: deque[list[Any]] = deque()  # the last packets, in groups that begin with a key frame
        self._tail_bytes = 0
        self._latest: int | None = None  # the serial of the picture that came out last
        self._held = 0  # pictures from before a loss that are still to come out

    def _another(self, name: str) -> Any:
        codec: Any = av.CodecContext.create(name, "r")
        original = self._stream.codec_context
        codec.width, codec.height, codec.extradata = original.width, original.height, original.extradata
        codec.colorspace, codec.color_range = original.colorspace, original.color_range
        return codec

    @property
    def lost_at_end(self) -> int:
        """After the flush: how many of the last packets gave no picture."""
        return self._serial - self._newest

    @property
    def ends_damaged(self) -> bool:
        # One packet may be the second field of the last picture.
        return self._lost or self._last_corrupt == self._serial or self.lost_at_end > 1

    def note_gap(self) -> None:
        """Data before the next packet was lost."""
        self._gaps.append(self._serial + 1)

    def decode(self, packet: Any) -> list[Picture]:
        self._register(packet)
        frames = _attempt(self._codec, packet)
        if frames is not None:
            return [self._picture(frame) for frame in frames]
        self._note_error()
        # The readable part of a JPEG may still show a fire.
        frames = _attempt(self._lenient, packet) if self._lenient else None
        return [self._picture(frame, corrupt=True) for frame in frames or []]

    def flush(self) -> list[Picture]:
        frames = _attempt(self._codec, None)
        if frames is None:
            self._note_error()
        pictures = [self._picture(frame) for frame in frames or []]
        if self._tail and (self._lost or self.lost_at_end):
            pictures += self._replay()
        return pictures

    def _replay(self) -> list[Picture]:
        """PyAV ends a flush at its first error, and the pictures still in the decoder's threads cannot be had.

        So the last packets are decoded again, and pushed through with copies of a key frame.
        """
        packets = [packet for group in self._tail for packet in group]
        padding = av.Packet(bytes(packets[0]))
        padding.pts = -1
        self._codec.flush_buffers()
        pictures: list[Picture] = []
        is_new = self._latest is None
        for packet in [*packets, *[padding] * _MOST_DELAY]:
            frames = _attempt(self._codec, packet)
            if frames is None and is_new:
                self._note_error()
            for frame in frames or []:
                if is_new and frame.pts != padding.pts:
                    pictures.append(self._picture(frame))
                is_new = is_new or frame.pts == self._latest
        return pictures

    def _note_error(self) -> None:
        # What precedes the first key frame was never meant to be decoded.
        if self._began_with_key or self._newest >= 0:
            self._lost, self._held = True, self._codec.reorder_depth

    def _keep(self, packet: Any) -> None:
        if packet.is_keyframe:
            self._tail.append([])
            while sum(map(len, self._tail)) - len(self._tail[0]) > _MOST_DELAY:
                self._tail_bytes -= sum(old.size for old in self._tail.popleft())
        if self._tail:
            self._tail[-1].append(packet)
            self._tail_bytes += packet.size
        while self._tail_bytes > _MOST_TAIL_BYTES:
            self._tail_bytes -= sum(old.size for old in self._tail.popleft())

    def _register(self, packet: Any) -> None:
        self._serial += 1
        if packet.is_keyframe:
            self._key, self._began_with_key = self._serial, self._began_with_key or self._serial == 0
        if packet.is_discard:  # before or after a trimmed video, and meant to give no picture
            self._newest, self._good_key, self._damaged = self._serial, self._key, False
        self._pending[self._serial] = _Sent(self._seconds(packet.pts), self._seconds(packet.duration) or 0, self._key)
        self._pending.pop(self._serial - _MOST_PENDING, None)
        # A decoder only hands this on, so it leads from each picture back to its packet, even without timestamps.
        packet.pts = self._serial
        if self._threaded:
            self._keep(packet)

    def _picture(self, frame: Any, corrupt: bool = False) -> Picture:
        serial = self._latest = self._serial if frame.pts is None else frame.pts
        sent = self._pending.get(serial, _Sent(None, 0.0, self._key))
        corrupt = (corrupt or frame.is_corrupt) and sent.key >= 0
        # Reordering lets a key frame from before the loss come out after it. Nothing is missing before such a one.
        may_be_older = self._held > 0 and serial <= self._newest + 1
        lost, self._lost, self._newest = self._lost or corrupt, False, max(self._newest, serial)
        while self._gaps and self._gaps[0] <= serial:
            lost = True
            self._gaps.popleft()
        if lost:
            self._damaged = self._spoilt = True
        if (frame.key_frame or serial == sent.key) and not corrupt:
            self._good_key = serial
            if not may_be_older:
                self._damaged = self._spoilt = False
        self._held -= 1
        if corrupt:
            self._last_corrupt = max(self._last_corrupt, serial)
        if (frame.width, frame.height) == (self._codec.width, self._codec.height):
            self._aspect = self._codec.sample_aspect_ratio
        frame.time_base = self._stream.time_base
        return Picture(
            frame,
            float(self._fixed_aspect or self._aspect or 1),
            *(sent.pts, self._seconds(frame.dts), sent.duration, serial),
            after_loss=lost,
            damaged=self._damaged,
            blind=corrupt or (self._spoilt and sent.key > self._good_key),
        )

    def _seconds(self, ticks: int | None) -> float | None:
        return None if ticks is None else ticks * self._tick


def _attempt(codec: Any, packet: Any) -> list[Any] | None:
    try:
        return codec.decode(packet)
    except MemoryError:
        raise
    except av.FFmpegError:
        return None
