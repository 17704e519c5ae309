"""Makes and damages recordings, with PyAV alone."""

import io
import logging

import av
import numpy as np
import pytest

from tests.support import picture

RED, GREY = (255, 0, 0), (100, 100, 100)
OPTIONS = {
    "libx264": {"preset": "veryfast", "x264-params": "scenecut=0:b-adapt=0"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:scenecut=0:bframes=2:pools=1"},
    "libvpx": {"deadline": "realtime"},
    "mpeg4": {"sc_threshold": "1000000000"},
}


class Pipe(io.BytesIO):
    """Makes a muxer leave lengths and indexes out, as a recorder does that is still writing."""

    def seekable(self):
        return False


def record(path, codec="libx264", stamps=range(80), rate=10, sound=0, options=None, live=False, b_frames=2, gop=10):
    """A moving picture whose left half turns red half-way."""
    target = Pipe() if live else io.BytesIO()
    target.name = path.name
    with av.open(target, "w", options=options) as container:
        video = container.add_stream(codec, rate, options=OPTIONS.get(codec), width=64, height=48)
        video.codec_context.gop_size, video.codec_context.thread_count = gop, 1
        video.codec_context.max_b_frames = b_frames if codec in ("libx264", "mpeg4", "mpeg2video") else 0
        video.codec_context.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8", "apng": "rgb24"}.get(codec, "yuv420p")
        packets = []
        if sound:
            audio = container.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            packets += [*audio.encode(silence), *audio.encode()]
        for index, stamp in enumerate(stamps):
            pixels = np.roll(picture(0), 3 * index, axis=1)
            pixels[:, :32] = RED if index >= len(stamps) // 2 else GREY
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = stamp
            packets += video.encode(frame)
        packets += video.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    path.write_bytes(target.getvalue())
    return path


def remux(source, path, change=lambda index, packet: packet):
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for index, packet in enumerate(packet for packet in old.demux(video=0) if packet.size):
            if change(index, packet):
                packet.stream = stream
                new.mux(packet)
    return path


def places(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def overwrite(path, start, end):
    data = path.read_bytes()
    path.write_bytes(data[:start] + np.random.default_rng(0).bytes(end - start) + data[end:])
    return path


def is_red(pixels):
    return abs(pixels[4:-4, 4:28].astype(int) - RED).mean() < 25


@pytest.fixture
def log(caplog, monkeypatch):
    """What the package logs, whether or not an earlier test ran `main`, which stops its propagation."""
    monkeypatch.setattr(logging.getLogger("mffl_jax"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("mffl_jax"), "propagate", False)
    caplog.set_level(logging.INFO, "mffl_jax")
    return caplog
