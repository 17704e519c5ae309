"""Reads a video file from its first picture to its last, then says whether that was all of it."""

import itertools
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from mffl_jax.media import containers, endings, radiometric, timing
from mffl_jax.media.bridging import Bridged
from mffl_jax.media.converting import Converter
from mffl_jax.media.decoder import Picture
from mffl_jax.media.demuxing import Demuxer
from mffl_jax.media.finding import IMAGE_SUFFIXES
from mffl_jax.media.frames import Frame, MediaError
from mffl_jax.media.losses import Losses

_log = logging.getLogger(__name__)
ASSUMED_RATE = 25.0
_HIGHEST_RATE = 240  # above it, a raw stream's header gives its clock's rate, not its frames'
_ANIMATIONS = ("gif", "apng")
# No protocol is allowed, so a playlist under a video's name cannot reach other files or the network.
_OPTIONS = {"protocol_whitelist": "none", "flv_full_metadata": "1"}


def video_frames(
    file: BinaryIO, name: str, kind: str | None, threads: int, rate: float | None, count: int | None
) -> Iterator[Frame]:
    """`kind` is FFmpeg's name for the format, if known. The others are as for `decode_frames`."""
    with _opened(file, name, kind) as (container, stream):
        kind = containers.kind(container)
        # Small extra tracks are thumbnails or depth maps.
        others = [track for track in containers.video_tracks(container) if track.index != stream.index]
        if any(8 * containers.area(track) > containers.area(stream) for track in others):
            raise MediaError(
                f"{name} has several video tracks. Save each alone, as in: ffmpeg -i IN -map 0:v:1 -c copy OUT"
            )
        raw = containers.is_raw(container)
        period = 1 / ((rate or _own_rate(stream) if raw else float(stream.guessed_rate or 0)) or ASSUMED_RATE)
        demuxer = Demuxer(file, container, stream, threads, period if raw else None)
        decoder, convert, losses = demuxer.decoder, Converter(name), Losses(name, timeless=raw)
        pictures = demuxer.pictures()
        head = list(itertools.islice(pictures, 2))
        if head and count is None:
            _check_values(head[0], name)
        if len(head) == 1 and kind.endswith(("_pipe", "image2")) and not (head[0].damaged or decoder.ends_damaged):
            # An image in a format that only FFmpeg knows, such as JPEG 2000.
            yield Frame(None, 0.0, partial(convert, head[0].frame, head[0].aspect))
            return
        if raw and head and count is None:
            _state_rate(stream, name, rate)
        if head and head[0].serial and not demuxer.starts_with_key:
            _log.info("%s begins between key frames, so its first %d frames have no picture.", name, head[0].serial)
        pictures = itertools.chain(iter(head), pictures)
        del head
        if kind in _ANIMATIONS:
            timed = timing.animation_times(pictures, period, repeat=count is None or count > _packet_count(file, name))
        else:
            start = demuxer.start if demuxer.starts_with_key else None
            timed = timing.video_times(pictures, period, raw or kind in ("avi", "asf"), start)
        duration = 0.0
        for picture, time, duration in timed:
            losses.add(picture, time, duration)
            pixels = partial(convert, picture.frame, picture.aspect)
            yield Frame(round(time, 6), round(duration, 6), pixels, picture.damaged)

        _check_ending(file, name, container, stream, demuxer, losses.end, duration)
        if lost := demuxer.untimed_bytes:
            losses.add_untimed(losses.end * lost / max(demuxer.reach.any_byte - lost, 1))
        losses.finish(decoder.lost_at_end * duration if decoder.ends_damaged else None)


def _check_ending(
    file: BinaryIO, name: str, container: Any, stream: Any, demuxer: Demuxer, end: float, last_duration: float
) -> None:
    reach, ends = demuxer.reach, f"it ends at {end:.2f} s"
    if demuxer.failure:
        raise MediaError(f"{name} is damaged or cut short: {ends} ({demuxer.failure}).")
    if missing := endings.missing_seconds(file, container, stream, reach, last_duration):
        raise MediaError(f"{name} is cut short: {ends} of {end + missing:.2f} s.")
    if endings.has_unread_video(file, container, reach):
        raise MediaError(f"{name} goes on after {end:.2f} s in another video track. Save each recording alone.")
    # Where nothing gives a packet's length, a broken last picture is all there is to go by.
    unframed = containers.kind(container) not in ("mov", "matroska", "avi", "flv", "mxf")
    broken = reach.broken_off or (unframed and demuxer.decoder.ends_damaged)
    if broken or endings.breaks_off(file, container, stream, reach):
        raise MediaError(f"{name} is cut short: {ends}.")
    if not last_duration:
        raise MediaError(f"{name} has no video frames.")


def _opened(file: BinaryIO, name: str, kind: str | None) -> Any:
    # FFmpeg trusts an image's extension over the content. A video's only helps it where the content is unclear.
    suffix = Path(name).suffix.lower()
    hint = f"video{'' if suffix in IMAGE_SUFFIXES else suffix}"
    return containers.opened(Bridged(file, hint), name, _OPTIONS, format=kind)


def _packet_count(file: BinaryIO, name: str) -> int:
    position = file.tell()
    file.seek(0)
    with _opened(file, name, None) as (container, _):
        count = sum(1 for _ in itertools.takewhile(bool, containers.packets(container)))
    file.seek(position)
    return count


def _own_rate(stream: Any) -> float | None:
    stated = float(stream.codec_context.framerate or 0)
    return stated if 0 < stated <= _HIGHEST_RATE else None


def _state_rate(stream: Any, name: str, rate: float | None) -> None:
    if rate:
        _log.info("%s has no timestamps. Reading it at %g frames a second, as asked.", name, rate)
    elif not _own_rate(stream):
        _log.warning("%s has no timing. Assuming %g frames a second.", name, ASSUMED_RATE)


def _check_values(picture: Picture, name: str) -> None:
    layout = picture.frame.format.name
    if layout.startswith(("grayf", "gray32")):
        raise radiometric.refusal(name)
    if layout.startswith("gray16"):
        radiometric.check_grey(picture.frame.to_ndarray(), name)
