"""The one reader: an image, a video or a stream becomes upright RGB frames with times."""

import io
import re
import time as clock
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, UnidentifiedImageError

from mffl_jax.errors import UserError
from mffl_jax.media import shrinking

MAX_IMAGE_PIXELS = 16384 * 16384
MAX_VIDEO_PIXELS = 8192 * 8192
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_END_TOLERANCE_SECONDS = 0.5
# Old recorders write tags that are not UTF-8. PyAV 19 tolerates them unasked, and has dropped the option.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_MOST_LEAD_SECONDS, _MOST_LAG_SECONDS = 2.0, 15.0

# Pillow only reads headers here, and the limit above replaces its own.
Image.MAX_IMAGE_PIXELS = None
# Work is parallel across files and clips, and OpenCV's own threads would only compete with it.
cv2.setNumThreads(0)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class MediaError(UserError):
    """A file or stream that cannot be read whole."""


@dataclass(frozen=True)
class Frame:
    time: float | None  # seconds from the first frame; None for an image
    duration: float
    # uint8 [H, W, 3]; a call, because most frames are never looked at. Given the short side that the caller will
    # reduce it to, it may come at that size already, within rounding.
    pixels: Callable[..., np.ndarray]


def read_frames(path: Path, threads: int = 0) -> Iterator[Frame]:
    """`threads` is for the decoder; 0 uses every core."""
    try:
        with path.open("rb") as file:
            yield from decode_frames(file, str(path), threads)
    except OSError as error:
        raise MediaError(f"{path}: {error.strerror or error}.") from error


def decode_frames(file: BinaryIO, name: str, threads: int = 0) -> Iterator[Frame]:
    """Ends with an error unless the whole file was read. The content, not the name, says what it is."""
    if _is_still(file, name):
        pixels = decode_image(file.read(), name)
        yield Frame(None, 0.0, lambda short_side=0: pixels)
        return
    # No protocol is allowed, so a playlist under a video's name cannot reach other files or the network.
    with _opened(file, name, {"protocol_whitelist": "none"}) as (container, stream):
        # Small extra tracks are thumbnails or depth maps.
        others = [track for track in _video_tracks(container) if track.index != stream.index]
        if any(8 * _area(track) > _area(stream) for track in others):
            raise MediaError(
                f"{name} has several video tracks. Save each alone, as in: ffmpeg -i IN -map 0:v:1 -c copy OUT"
            )
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
        end = 0.0
        for frame in _timed_frames(container, stream, name):
            end = (frame.time or 0.0) + frame.duration
            yield frame
        promised = _promised_seconds(container, stream)
        if end < promised - _END_TOLERANCE_SECONDS:
            raise MediaError(f"{name} is cut short: it ends at {end:.2f} s of {promised:.2f} s.")


def stream_frames(url: str, name: str, timeout: float) -> Iterator[Frame]:
    """Frames of a network stream, timed by the Unix clock. Messages use `name`, as `url` may hold a password."""
    # TCP, because lost UDP packets smear the picture; a short probe, because it delays the first window.
    options = {"rtsp_transport": "tcp", "analyzeduration": "1000000"}
    with _opened(url, name, options, timeout) as (container, stream):
        stream.codec_context.thread_type = "SLICE"  # frame threads would hold frames back
        started, epoch = clock.monotonic(), clock.time()
        for frame in _timed_frames(container, stream, name):
            elapsed = clock.monotonic() - started
            # Motion JPEG has no timestamps of its own.
            lead = 0.0 if "jpeg" in container.format.name else (frame.time or 0.0) - elapsed
            if lead < -_MOST_LAG_SECONDS:
                raise MediaError(f"{name} has fallen {-lead:.0f} s behind; connecting again.")
            if lead > _MOST_LEAD_SECONDS:
                # HLS and files arrive in bursts, and are played out at nearly their own speed.
                clock.sleep(0.9 * frame.duration)
            yield Frame(epoch + elapsed, frame.duration, frame.pixels)


def decode_image(data: bytes, name: str) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    if pixels is None:
        raise MediaError(f"{name} is a damaged or incomplete image.")
    return pixels


def _is_still(file: BinaryIO, name: str) -> bool:
    try:
        with Image.open(file, formats=["JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "GIF"]) as image:
            _check_size(*image.size, MAX_IMAGE_PIXELS, name)
            if image.format == "JPEG":
                # A Motion JPEG file is one JPEG after another.
                return Path(name).suffix.lower() not in (".mjpeg", ".mjpg")
            # Phones' MPO files hold a preview or a depth map after the picture.
            several = image.format != "MPO" and getattr(image, "is_animated", False)
            if several and image.format not in ("GIF", "PNG"):
                raise MediaError(f"{name} holds several pictures. Save them one to a file, or as a video.")
            return not several
    except (UnidentifiedImageError, OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError):
        if Path(name).suffix.lower() in (".heic", ".heif"):
            # FFmpeg would return one tile of the picture.
            raise MediaError(f"{name}: HEIC is not supported. Save it as JPEG.") from None
        return False
    finally:
        file.seek(0)


def _check_size(width: int, height: int, limit: int, name: str) -> None:
    if width * height > limit:
        raise MediaError(f"{name} is {width}x{height}, past the limit of {limit:,} pixels.")


@contextmanager
def _opened(source: Any, name: str, options: dict[str, str], timeout: float | None = None) -> Iterator[Any]:
    try:
        container = av.open(source, "r", options=options, timeout=timeout, **_LENIENT_TAGS)
    except (av.FFmpegError, io.UnsupportedOperation, ValueError, OSError) as error:
        # Not `from error`: its text has the whole URL.
        reason = getattr(error, "strerror", None) or "unknown format"
        raise MediaError(f"{name} cannot be opened as an image or video ({reason}).") from None
    with container:
        tracks = _video_tracks(container)
        # FFmpeg would draw a text file as a video.
        if not tracks or container.format.name == "tty":
            raise MediaError(f"{name} has no video.")
        stream = max(tracks, key=_area)
        _check_size(stream.codec_context.width, stream.codec_context.height, MAX_VIDEO_PIXELS, name)
        yield container, stream


def _area(track: Any) -> int:
    return track.codec_context.width * track.codec_context.height


def _video_tracks(container: Any) -> list[Any]:
    cover_art = av.stream.Disposition.attached_pic
    return [track for track in container.streams.video if track.codec_context and not track.disposition & cover_art]


def _timed_frames(container: Any, stream: Any, name: str) -> Iterator[Frame]:
    convert = _Converter(name)
    nominal = 1 / float(stream.guessed_rate or 25)
    origin, time, end, damaged = None, -1.0, 0.0, False
    try:
        for packet in container.demux(stream):
            # Only the last packet counts: joined recordings flag their seams, yet decode whole.
            damaged = packet.is_corrupt if packet.size else damaged
            for frame in packet.decode():
                stamp = frame.time
                if stamp is not None and (origin is None or stamp - origin <= time):
                    origin = stamp - end  # the first frame, or a clock that stepped back
                time = end if stamp is None or origin is None else stamp - origin
                duration = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else nominal
                end = time + duration
                yield Frame(round(time, 6), duration, partial(convert, frame))
    except av.FFmpegError as error:
        raise MediaError(f"{name} is damaged or cut short: it ends at {end:.2f} s ({error.strerror}).") from None
    if damaged:
        raise MediaError(f"{name} is cut short: it ends at {end:.2f} s.")
    if not end:
        raise MediaError(f"{name} has no video frames.")


def _promised_seconds(container: Any, stream: Any) -> float:
    """The video's length by its header, or 0. The container's own length may be the sound's."""
    start = float((stream.start_time or 0) * stream.time_base)
    kind = container.format.name.split(",")[0]
    if kind in ("matroska", "flv"):
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
            return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) - start
        alone = kind == "flv" or len(container.streams) == 1
        return (container.duration or 0) / av.time_base - start if alone else 0.0
    # An AVI that was written to a pipe claims 2**30 frames.
    ticks = {"mov": stream.duration or 0, "avi": stream.frames % 2**30}.get(kind, 0)
    return float(ticks * stream.time_base)


class _Converter:
    """Turns one video's frames into upright BT.709 RGB, keeping FFmpeg's set-up from frame to frame."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reformatter = VideoReformatter()
        self._tone_maps: dict[tuple[int, int, str], av.filter.Graph] = {}

    def __call__(self, frame: av.VideoFrame, short_side: int = 0) -> np.ndarray:
        turns, shrinks = round(frame.rotation / 90), False
        try:
            if frame.color_trc in _HDR_TRANSFERS:
                frame = self._tone_map(frame)
            elif shrinks := short_side > 0 and shrinking.pays_to_shrink(frame, short_side):
                frame = shrinking.shrunk_twice_as_wide(frame, short_side)
            pixels: np.ndarray = self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        except av.FFmpegError as error:
            raise MediaError(f"{self._name}: its colours cannot be converted to RGB ({error.strerror}).") from None
        if shrinks:
            pixels = cv2.resize(pixels, (frame.width // 2, frame.height), interpolation=cv2.INTER_NEAREST)
        return np.ascontiguousarray(np.rot90(pixels, turns)) if turns else pixels

    def _tone_map(self, frame: av.VideoFrame) -> Any:
        key = (frame.width, frame.height, frame.format.name)
        if key not in self._tone_maps:
            graph = self._tone_maps[key] = av.filter.Graph()
            graph.link_nodes(
                graph.add_buffer(width=key[0], height=key[1], format=frame.format, time_base=frame.time_base),
                graph.add("scale", "out_transfer=bt709:out_primaries=bt709"),
                graph.add("format", "rgb24"),
                graph.add("buffersink"),
            ).configure()
        self._tone_maps[key].push(frame)
        return self._tone_maps[key].pull()
