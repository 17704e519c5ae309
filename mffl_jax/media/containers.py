"""Opens a file or stream with FFmpeg, and picks its video."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av

from mffl_jax.media.frames import MAX_VIDEO_PIXELS, MediaError, check_size

# Old recorders write tags that are not UTF-8. PyAV 19 tolerates them unasked, and has dropped the option.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
# In MPEG-TS a restarted encoder may number its tracks anew, and PyAV passes over tracks that appear later.
_FOLLOW_TRACKS = {"merge_pmt_versions": "1"}


class BarredFormatError(MediaError):
    """FFmpeg's answer to, among other things, a format that `format_whitelist` leaves out."""


@contextmanager
def opened(source: Any, name: str, options: dict[str, str], **settings: Any) -> Iterator[tuple[Any, Any]]:
    """The container and its largest video track. `settings` are `av.open`'s."""
    try:
        container = av.open(source, "r", options=options | _FOLLOW_TRACKS, **settings, **_LENIENT_TAGS)
    except (av.FFmpegError, io.UnsupportedOperation, ValueError, OSError) as error:
        # Not `from error`: its text has the whole URL.
        failure = BarredFormatError if getattr(error, "errno", 0) == errno.EINVAL else MediaError
        raise failure(f"{name} cannot be opened as an image or video ({reason(error)}).") from None
    with container:
        tracks = video_tracks(container)
        # FFmpeg would draw a text file as a video.
        if not tracks or container.format.name == "tty":
            raise MediaError(f"{name} has no video.")
        stream = max(tracks, key=area)
        check_size(stream.codec_context.width, stream.codec_context.height, MAX_VIDEO_PIXELS, name)
        yield container, stream


def reason(error: Exception) -> str:
    return (
        "no answer in time" if isinstance(error, av.ExitError) else getattr(error, "strerror", "") or "unknown format"
    )


def kind(container: Any) -> str:
    return container.format.name.split(",")[0]


def is_raw(container: Any) -> bool:
    """Pictures with no container, so with no timestamps. MPEG-4 keeps its own in each picture."""
    name = kind(container)
    flagged = container.format.flags & av.format.Flags.no_timestamps.value
    return name != "m4v" and (bool(flagged) or name.endswith("_pipe") or name == "mpjpeg")


def area(track: Any) -> int:
    return track.codec_context.width * track.codec_context.height


def video_tracks(container: Any) -> list[Any]:
    cover_art = av.stream.Disposition.attached_pic
    return [track for track in container.streams.video if track.codec_context and not track.disposition & cover_art]


def packets(container: Any) -> Iterator[Any]:
    """Every track's packets, and None wherever the demuxer met data that it could not read, and went on."""
    while True:
        try:
            # The empty packets at the end only ask for a flush.
            yield from (packet for packet in container.demux() if packet.size)
            return
        except av.InvalidDataError, av.BlockingIOError, av.PatchWelcomeError:
            yield None
        except IndexError:  # at the very end, PyAV 18 may try to flush a track that appeared on the way
            return
