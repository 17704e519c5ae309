import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mffl_jax.media import containers
from mffl_jax.media.reading import MediaError, read_frames
from mffl_jax.media.writing import write_video
from tests.support import picture, save_image, save_video

FRAMES = [np.roll(picture(0), 2 * i, axis=1) for i in range(20)]
ORANGE = np.full((32, 32, 3), (255, 100, 0), np.uint8)


def difference(a, b):
    return abs(a.astype(int) - b).mean()


def first(path):
    return next(read_frames(path)).pixels()


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.MKV", "libx264"),
        ("a.ts", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.webm", "libvpx"),
        ("a.h264", "libx264"),
    ],
)
def test_every_container_gives_all_frames_with_times_from_zero(tmp_path, name, codec):
    stamps = list(range(15, 35)) if name == "a.ts" else None
    frames = list(read_frames(save_video(tmp_path / "c:é d" / name, FRAMES, 25, stamps, codec)))
    assert [frame.time for frame in frames] == pytest.approx([i / 25 for i in range(20)], abs=1e-3)
    assert difference(frames[-1].pixels(), FRAMES[-1]) < 20


def test_times_follow_the_timestamps_of_a_variable_rate(tmp_path):
    path = save_video(tmp_path / "a.mp4", FRAMES[:5], stamps=[0, 1, 2, 10, 30])
    assert [frame.time for frame in read_frames(path)] == [0, 0.1, 0.2, 1, 3]


def test_joined_recordings_keep_rising_times_and_each_size(tmp_path):
    parts = [save_video(tmp_path / f"{side}.ts", [picture(1, side, side)] * 10) for side in (32, 64)]
    (joined := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = list(read_frames(joined))
    assert [frame.time for frame in frames] == pytest.approx([i / 10 for i in range(20)])
    assert [len(frame.pixels()) for frame in frames] == [32] * 10 + [64] * 10


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotation_tag_is_applied(tmp_path, degrees):
    # FFmpeg's display rotation is counter-clockwise.
    shown = np.array(Image.fromarray(FRAMES[0]).rotate(degrees, expand=True))
    assert difference(first(save_video(tmp_path / "a.mp4", FRAMES, rotation=degrees)), shown) < 8


@pytest.mark.parametrize(("height", "width", "pixels"), [(21, 33, "yuv444p"), (48, 828, "yuv420p")])
def test_odd_sizes_are_right_to_the_last_column(tmp_path, height, width, pixels):
    frame = picture(3, height, width)
    assert difference(first(save_video(tmp_path / "a.mp4", [frame] * 2, pixels=pixels))[:, -1], frame[:, -1]) < 8


def flat_yuv(y, u, v, layout="yuv444p", dtype=np.uint8):
    frame = av.VideoFrame(32, 32, layout)
    for plane, value in zip(frame.planes, (y, u, v), strict=True):
        plane.update(np.full(plane.buffer_size // np.dtype(dtype).itemsize, round(value), dtype))
    return frame


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("space", "red", "blue"), [(6, 0.299, 0.114), (1, 0.2126, 0.0722)])
def test_colour_tags_are_honoured(tmp_path, space, red, blue, full_range):
    y = red + (1 - red - blue) * 100 / 255
    u, v = -y / (2 - 2 * blue), (1 - y) / (2 - 2 * red)
    values = (255 * y, 128 + 255 * u, 128 + 255 * v) if full_range else (16 + 219 * y, 128 + 224 * u, 128 + 224 * v)
    tags = {"pixels": "yuv444p", "colorspace": space, "color_range": 1 + full_range}
    path = save_video(tmp_path / "a.mkv", [flat_yuv(*values)], codec="ffv1", **tags)
    assert abs(first(path).astype(int) - ORANGE).max() <= 3


@pytest.mark.parametrize(
    ("codec", "layout", "rotation", "tags"),
    [
        ("libx264", "yuv420p", 90, {"colorspace": 1}),
        ("libx264", "yuv420p", 0, {"colorspace": 6, "color_range": 2}),
        ("libx264", "yuv422p", 180, {}),
        ("mjpeg", "yuvj420p", 0, {}),
        ("mjpeg", "yuvj422p", -90, {}),
    ],
)
def test_a_frame_shrunk_before_its_conversion_matches_one_resized_after(tmp_path, codec, layout, rotation, tags):
    # Fine grain in the brightness, which any smoothing would lose.
    grain = np.random.default_rng(0).integers(0, 60, (198, 346, 1), np.uint8)
    frames = [picture(2, 198, 346) // 2 + 30 + grain]
    path = save_video(tmp_path / "a.mov", frames * 2, codec=codec, pixels=layout, rotation=rotation, **tags)
    frame = next(read_frames(path))
    expected = cv2.resize(frame.pixels(), (65, 114) if rotation % 180 else (114, 65))
    assert frame.pixels(65).shape == expected.shape
    assert difference(frame.pixels(65), expected) < 1.5


def test_hdr_is_not_washed_out(tmp_path):
    # PQ's 0.58 is 203 nits, HDR's reference white (ITU-R BT.2408). Read as ordinary video it is 148 of 255.
    tags = {"pixels": "yuv444p10le", "colorspace": 9, "color_trc": 16, "color_primaries": 9, "color_range": 1}
    white = flat_yuv(64 + 876 * 0.58, 512, 512, "yuv444p10le", np.uint16)
    assert first(save_video(tmp_path / "a.mkv", [white], codec="ffv1", **tags)).min() > 190


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("RGB", "TIFF"), ("RGB", "WEBP"), ("RGB", "BMP")],
)
def test_images_are_read_by_content_whatever_their_name(tmp_path, mode, kind):
    image = Image.fromarray(FRAMES[0])
    image = image.quantize() if mode == "P" else image.convert(mode)
    image.save(tmp_path / "a.jpg", kind, quality=95)
    (frame,) = read_frames(tmp_path / "a.jpg")
    assert frame.time is None
    assert difference(frame.pixels(), np.array(image.convert("RGB"))) < 10


def test_exif_rotation_and_sixteen_bit_grey(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(FRAMES[0])).save(tmp_path / "a.jpg", exif=exif, quality=95)
    assert difference(first(tmp_path / "a.jpg"), FRAMES[0]) < 6
    cv2.imwrite(str(tmp_path / "a.png"), np.full((8, 8), 111 * 257, np.uint16))
    assert (first(tmp_path / "a.png") == 111).all()


@pytest.mark.parametrize("kind", ["GIF", "PNG"])
def test_every_frame_of_an_animation_is_seen(tmp_path, kind):
    images = [Image.fromarray(frame) for frame in FRAMES[:4]]
    images[0].save(tmp_path / "a.png", kind, save_all=True, append_images=images[1:], duration=100)
    assert len(list(read_frames(tmp_path / "a.png"))) == 4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
@pytest.mark.parametrize("share", [0.4, 0.6])
def test_a_truncated_video_is_never_taken_for_whole(tmp_path, name, share):
    frames, options = [picture(i) for i in range(60)], {"movflags": "faststart"} if name == "a.mp4" else None
    path = save_video(tmp_path / name, frames, options=options)
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    # In the middle of a packet, and exactly between two.
    for end in (starts[int(60 * share)] + 100, starts[int(60 * share)] - (8 if name == "a.avi" else 0)):
        (cut := tmp_path / f"cut_{name}").write_bytes(path.read_bytes()[:end])
        with pytest.raises(MediaError, match=rf"cut_{name}.*it ends at {int(6 * share)}\.\d+ s"):
            list(read_frames(cut))


def test_files_that_are_not_pictures_are_named(tmp_path):
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000)
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), format="fltp", layout="mono")
        sound.sample_rate = 8000
        container.mux([*stream.encode(sound), *stream.encode()])
    (tmp_path / "pointer.mp4").write_text("version 1\noid sha256:00\nsize 12\n")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "half.png").write_bytes(save_image(tmp_path / "whole.png", FRAMES[0]).read_bytes()[:2000])
    save_video(tmp_path / "other.mp4", FRAMES)
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    (tmp_path / "notes.txt").write_text("The text of a note, which FFmpeg would draw as a video.\n" * 200)
    for name in ("pointer.mp4", "empty.jpg", "half.png", "playlist.mp4", "absent.mp4", "notes.txt"):
        with pytest.raises(MediaError, match=name):
            list(read_frames(tmp_path / name))
    with pytest.raises(MediaError, match=r"sound\.mp4 has no video"):
        list(read_frames(tmp_path / "sound.mp4"))


def test_tags_that_are_not_utf_8_do_no_harm(tmp_path):
    path = save_video(tmp_path / "a.avi", FRAMES)
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(list(read_frames(path))) == 20


def test_a_second_camera_in_one_file_is_not_passed_over(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        for stream in [container.add_stream("ffv1", 10, width=64, height=48) for _ in range(2)]:
            container.mux([*stream.encode(av.VideoFrame.from_ndarray(FRAMES[0], format="rgb24")), *stream.encode()])
    with pytest.raises(MediaError, match="several video tracks"):
        first(tmp_path / "a.mkv")


def test_a_video_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "MAX_VIDEO_PIXELS", 1000)
    with pytest.raises(MediaError, match="64x48, past the limit"):
        next(read_frames(save_video(tmp_path / "a.mp4", FRAMES)))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    return [
        save_video(folder / "a.mp4", FRAMES),
        save_video(folder / "a.mkv", FRAMES),
        save_image(folder / "a.png", FRAMES[0]),
    ]


@given(st.integers(0, 2), st.integers(0, 2**32))
def test_a_mutated_file_reads_or_gives_a_media_error(samples, which, seed):
    rng, data = np.random.default_rng(seed), np.frombuffer(samples[which].read_bytes(), np.uint8).copy()
    data[rng.integers(-700, 700, 6)] = rng.integers(0, 256, 6)
    (mutant := samples[which].with_stem("mutant")).write_bytes(data.tobytes())
    try:
        assert all(frame.pixels().shape[2] == 3 for frame in read_frames(mutant))
    except MediaError as error:
        assert "mutant" in str(error)


def test_written_video_keeps_its_times_and_length(tmp_path):
    write_video(tmp_path / "a.mp4", [(i / 10, frame) for i, frame in enumerate(FRAMES)])
    capture = cv2.VideoCapture(str(tmp_path / "a.mp4"))
    assert capture.get(cv2.CAP_PROP_FRAME_COUNT) == 20
    last = list(read_frames(tmp_path / "a.mp4"))[-1]
    assert (last.time, last.duration) == pytest.approx((1.9, 0.1), abs=0.01)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("cut.mp4", 32),
        ("nocount.mkv", 50),
        ("vp8.webm", 50),
        ("offset.ts", 50),
        ("vfr.mp4", 30),
        ("resize.ts", 100),
        ("hdr.mp4", 50),
    ],
)
def test_real_awkward_videos(shared, name, count):
    assert len([frame.pixels() for frame in read_frames(shared / "inputs" / name)]) == count


@pytest.mark.parametrize("name", ["audio.mp4", "cover.mp4", "header_only.mp4"])
def test_real_files_with_no_video(shared, name):
    with pytest.raises(MediaError, match=f"{name} has no video"):
        list(read_frames(shared / "inputs" / name))
