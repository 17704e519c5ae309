"""Reads a live camera over the network."""

import logging
import math
import time as clock
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import av

from mffl_jax.errors import UserError
from mffl_jax.media import containers, playlists, tls, urls
from mffl_jax.media.converting import Converter
from mffl_jax.media.decoder import Decoder, Picture
from mffl_jax.media.frames import Frame, MediaError

_log = logging.getLogger(__name__)
TRANSPORTS = ("tcp", "udp")
_PLAYLISTS = {"hls", "dash", "concat"}  # FFmpeg opens what they list without our TLS settings
_MOST_LEAD_SECONDS, _MOST_LAG_SECONDS = 2.0, 15.0
_CATCH_UP_SPEED = 4  # after a stall, so that the network has time for each of the late windows
_CLOCK_SLACK = 1.1  # lets frames' times return to our clock from a camera's slow one
_KEY_FRAME_SECONDS = 120.0  # the longest wait for one, while video keeps arriving
_QUIET_SECONDS = 60.0  # between warnings about one camera


def stream_frames(
    url: str, name: str, timeout: float, certificate: Path | str | None = None, transport: str = "tcp"
) -> Iterator[Frame]:
    """Frames of a network stream, timed by the Unix clock. Messages use `name`, as `url` may hold a password.

    `certificate` is a PEM file that is trusted in place of the usual authorities. `transport` is RTSP's; TCP is the
    default because lost UDP packets smear the picture.
    """
    if transport not in TRANSPORTS:
        raise UserError(f"The transport is {transport!r}, but must be {' or '.join(TRANSPORTS)}.")
    url, certificate = urls.escaped(url, name), Path(certificate) if certificate else None
    if transport == "udp" and url.startswith("rtsps:"):
        raise UserError(f"{name}: over UDP the video would travel outside TLS. Use TCP for rtsps://.")
    verified = tls.options(url, certificate, timeout)
    with ExitStack() as stack:
        try:
            container, stream = _connect(stack, url, name, timeout, verified, transport)
        except MediaError:
            if objection := tls.objection(url, verified, timeout):
                raise MediaError(
                    f"{name} has a certificate that is not trusted ({objection}). "
                    "If it is the camera's own, save it as a PEM file and give that as the certificate."
                ) from None
            raise
        yield from _paced(_pictures(container, stream, name, timeout), container, stream, name, timeout)


def _connect(
    stack: ExitStack, url: str, name: str, timeout: float, verified: dict[str, str], transport: str
) -> tuple[Any, Any]:
    # A short probe, because it delays the first window.
    options = {"rtsp_transport": transport, "analyzeduration": "1000000", **verified}
    if transport == "udp":
        options["buffer_size"] = str(2**22)  # a key frame arrives in one burst
    direct = {"format_whitelist": ",".join(av.formats_available - _PLAYLISTS)}
    try:
        return stack.enter_context(containers.opened(url, name, options | direct, timeout=timeout))
    except containers.BarredFormatError:
        if not url.startswith("http"):
            raise
    fetcher = stack.enter_context(closing(playlists.Fetcher(url, name, verified, timeout)))
    settings = {"format": "hls", "io_open": fetcher, "timeout": timeout}
    return stack.enter_context(containers.opened(url, name, options | playlists.OPTIONS, **settings))


def _pictures(container: Any, stream: Any, name: str, timeout: float) -> Iterator[Picture]:
    decoder = Decoder(stream, float(stream.time_base), "SLICE")  # frame threads would hold frames back
    video_at = picture_at = clock.monotonic()
    warned_at, any_picture = -math.inf, False
    try:
        # Every track is read, since sound that goes on would keep a read of the video alone waiting for ever.
        for packet in containers.packets(container):
            now = clock.monotonic()
            if packet is None or packet.stream.index != stream.index:
                if now - video_at > timeout:
                    raise MediaError(f"{name} has sent no video for {timeout:g} s.")
                continue
            for picture in decoder.decode(packet):
                if picture.after_loss and now - warned_at > _QUIET_SECONDS:
                    _log.warning("%s sent damaged video: frames are missing or smeared. Reading on.", name)
                    warned_at = now
                yield picture
                picture_at, any_picture = clock.monotonic(), True
            video_at = clock.monotonic()
            if video_at - picture_at > max(timeout, _KEY_FRAME_SECONDS):
                raise MediaError(f"{name} has sent no key frame for {video_at - picture_at:.0f} s.")
    except av.FFmpegError as error:
        raise MediaError(f"{name} stopped sending ({containers.reason(error)}).") from None
    yield from (last := decoder.flush())
    if not (any_picture or last):
        raise MediaError(f"{name} has no video frames.")


def _paced(pictures: Iterator[Picture], container: Any, stream: Any, name: str, timeout: float) -> Iterator[Frame]:
    convert, period = Converter(name), 1 / float(stream.guessed_rate or 25)
    untimed = containers.is_raw(container)  # as Motion JPEG is
    started = epoch = played = shown = elapsed = 0.0
    latest: float | None = None  # the highest timestamp so far
    for index, picture in enumerate(pictures):
        duration = picture.duration or period
        if index == 0:  # not sooner, as the wait for a key frame is no lag
            started, epoch = clock.monotonic(), clock.time()
        stamp = (latest or 0.0) + duration if picture.pts is None else picture.pts
        if latest is None or abs(stamp - latest) > max(timeout, _MOST_LAG_SECONDS):  # a clock that was set
            latest = stamp - duration
        step, latest = max(stamp - latest, 0.0), max(stamp, latest)
        before, elapsed, played = elapsed, clock.monotonic() - started, played + step
        # Frames that a stall held back keep their spacing. Timed by arrival, seconds of them would share one look.
        shown = elapsed if untimed else min(shown + _CLOCK_SLACK * step, elapsed)
        lead = 0.0 if untimed else played - elapsed
        if lead < -_MOST_LAG_SECONDS:
            raise MediaError(f"{name} has fallen {-lead:.0f} s behind; connecting again.")
        if lead > _MOST_LEAD_SECONDS:
            # HLS and files arrive in bursts, and are played out at nearly their own speed.
            clock.sleep(0.9 * duration)
        elif elapsed - shown > 1 and (pause := duration / _CATCH_UP_SPEED - (elapsed - before)) > 0:
            clock.sleep(pause)
            elapsed += pause
        yield Frame(epoch + shown, duration, partial(convert, picture.frame, picture.aspect), picture.damaged)
