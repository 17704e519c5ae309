"""Video files as recorders write them. Expected times and pictures are those that the files were made from."""

import io
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from mffl_jax.errors import UserError
from mffl_jax.media.finding import media_files
from mffl_jax.media.reading import MediaError, decode_frames, read_frames
from tests import recordings
from tests.recordings import GREY, OPTIONS, RED, is_red, overwrite, places, record, remux
from tests.support import picture, save_video

log = recordings.log
TIMES = [i / 10 for i in range(80)]
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}


def red_times(frames):
    return [frame.time for frame in frames if is_red(frame.pixels())]


def read_until_error(path, match, **options):
    frames = []
    with pytest.raises(MediaError, match=match):
        frames.extend(read_frames(path, **options))
    return frames


def cases(*rows):
    return pytest.mark.parametrize(
        ("name", "settings"), [pytest.param(*row, id="-".join([row[0], *map(str, row[1].values())])) for row in rows]
    )


@cases(
    *[(f"a.{suffix}", {}) for suffix in ("avi", "asf", "flv", "mkv", "mpg", "ts", "h264", "nut")],
    *[(f"a.{suffix}", {"sound": 9}) for suffix in ("flv", "mkv", "mp4", "asf", "ts")],
    *[(f"a.{suffix}", {"live": True}) for suffix in ("flv", "mkv", "avi")],
    *[(f"a.{suffix}", {"stamps": range(36000, 36080)}) for suffix in ("flv", "mkv", "mp4")],
    ("a.mp4", {"stamps": range(36000, 36080), "options": {"movflags": "frag_keyframe+empty_moov+frag_discont"}}),
    ("a.hevc", {"codec": "libx265"}),
    ("a.avi", {"codec": "mpeg4"}),
    ("a.wmv", {"codec": "wmv2"}),
)
def test_a_whole_video_has_its_own_times_and_no_complaint(tmp_path, log, name, settings):
    frames = list(read_frames(record(tmp_path / name, **settings)))
    assert [frame.time for frame in frames] == pytest.approx(TIMES, abs=0.002)
    assert [frame.duration for frame in frames] == pytest.approx([0.1] * 80, abs=0.002)
    assert red_times(frames) == pytest.approx(TIMES[40:], abs=0.002)
    assert not log.text and not any(frame.damaged for frame in frames)


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.ts"])
def test_b_frames_that_were_stamped_in_the_order_of_decoding(tmp_path, name):
    def restamp(index, packet):
        packet.pts = packet.dts = index * packet.duration
        return packet

    frames = list(read_frames(remux(record(tmp_path / "a.mp4"), tmp_path / name, restamp)))
    assert [frame.time for frame in frames] == pytest.approx(TIMES, abs=0.002)


@pytest.mark.parametrize("name", ["b.mp4", "b.mkv", "b.ts", "b.flv"])
def test_a_video_that_starts_between_key_frames_is_whole(tmp_path, log, name):
    path = remux(record(tmp_path / "a.mp4", b_frames=0), tmp_path / name, lambda index, packet: index >= 3)
    frames = list(read_frames(path))
    assert red_times(frames) == pytest.approx(TIMES[30:70], abs=0.002) and "damaged" not in log.text


@pytest.mark.parametrize("threads", [1, 8])
@cases(
    *[(f"a.{suffix}", {}) for suffix in ("mp4", "mkv", "flv", "avi")],
    ("a.mp4", {"options": FRAGMENTED}),
    ("a.mp4", {"codec": "libx265"}),
    ("a.avi", {"codec": "mpeg4"}),
    ("a.avi", {"codec": "mjpeg"}),
    ("a.webm", {"codec": "libvpx", "options": {"cluster_time_limit": "900"}}),
)
def test_damage_is_reported_and_does_not_hide_or_move_a_later_fire(tmp_path, log, name, settings, threads):
    if name == "a.mkv":
        settings = {"options": {"cluster_time_limit": "900"}}
    path = record(tmp_path / name, **settings)
    frames = list(read_frames(overwrite(path, places(path)[15][0], places(path)[22][0]), threads))
    assert red_times(frames) == pytest.approx(TIMES[40:], abs=0.002)
    assert len(frames) < 80 and max(frame.duration for frame in frames) < 0.11
    assert not any(frame.damaged for frame in frames if not 1 < frame.time < 3)
    assert f"{name} is damaged from 1." in log.text


@cases(("a.mp4", {}), ("a.mp4", {"options": FRAGMENTED}), ("a.flv", {}), ("a.ts", {}), ("a.avi", {}))
def test_a_long_damaged_stretch_is_an_error_after_all_that_can_be_read(tmp_path, name, settings):
    path = record(tmp_path / name, **settings)
    frames = read_until_error(overwrite(path, places(path)[15][0], places(path)[49][0]), "could not be seen")
    assert red_times(frames)[-25:] == pytest.approx(TIMES[55:], abs=0.002)
    assert not [frame for frame in frames if frame.time < 4.5 and frame.time + frame.duration > 2]


def test_a_loss_that_leaves_no_gap_in_the_times_is_measured_in_bytes(tmp_path):
    path = record(tmp_path / "a.avi", "mjpeg", stamps=range(400), live=True)
    read_until_error(overwrite(path, places(path)[200][0] - 8, places(path)[250][0] - 8), r"lost about [45]\.\d s")


def test_stale_pictures_after_a_lost_key_frame_do_not_pass_as_seen(tmp_path):
    path = record(tmp_path / "a.mp4", "mpeg4", b_frames=0, gop=40)  # the fire begins with the second key frame
    start, size = places(path)[40]
    frames = read_until_error(overwrite(path, start, start + size), r"from 4\.00 s to 8\.00 s")
    assert [frame.damaged for frame in frames] == [frame.time >= 4 for frame in frames]


def test_a_damaged_first_key_frame_does_not_move_the_times(tmp_path, log):
    path = record(tmp_path / "a.mp4")
    start, size = places(path)[0]
    assert red_times(read_frames(overwrite(path, start, start + size))) == pytest.approx(TIMES[40:])
    assert "damaged from 0.00 s to 1.00 s" in log.text


@pytest.mark.parametrize("threads", [1, 16])
def test_damage_near_the_end_does_not_take_the_last_frames_with_it(tmp_path, threads):
    path = record(tmp_path / "a.mp4", b_frames=0)
    start, size = places(path)[68]
    times = [frame.time for frame in read_frames(overwrite(path, start, start + size), threads)]
    assert times == pytest.approx(TIMES[:68] + TIMES[69:])


def test_a_joined_recording_in_a_new_track_is_not_passed_over(tmp_path):
    # Long enough that FFmpeg has not met the second part when it lists the tracks.
    first = record(tmp_path / "a.ts", stamps=range(1000), b_frames=0).read_bytes()
    options = {"mpegts_start_pid": "600", "mpegts_service_id": "5", "mpegts_pmt_start_pid": "4400"}
    second = record(tmp_path / "b.ts", "mpeg2video", rate=25, options=options).read_bytes()
    (tmp_path / "joined.ts").write_bytes(first + second)
    read_until_error(tmp_path / "joined.ts", "video track")


def test_a_gif_that_cannot_be_read_past_its_damage_is_an_error(tmp_path):
    path = record(tmp_path / "a.gif", "gif")
    start, data = places(path)[20][0], path.read_bytes()
    path.write_bytes(data[:start] + bytes(60) + data[start + 60 :])
    read_until_error(path, r"ends at 2\.00 s")


@cases(
    *[(f"a.{suffix}", {}) for suffix in ("ts", "m2ts", "asf", "h264")],
    *[(f"a.{suffix}", {"live": True}) for suffix in ("flv", "mkv", "avi")],
    *[(f"a.{suffix}", {"sound": 8}) for suffix in ("flv", "mkv")],
    ("a.mp4", {"options": FRAGMENTED}),
    ("a.mjpeg", {"codec": "mjpeg"}),
    ("a.mpg", {"codec": "mpeg2video", "rate": 25}),
    ("a.wmv", {"codec": "wmv2"}),
    ("a.y4m", {"codec": "rawvideo"}),
    ("a.gif", {"codec": "gif"}),
    ("a.apng", {"codec": "apng"}),
)
@pytest.mark.parametrize("packet", [50, 79])
def test_a_cut_video_is_never_whole(tmp_path, name, settings, packet):
    path = record(tmp_path / name, **settings)
    assert len(list(read_frames(path))) == 80
    start, size = [place for place in places(path)[: packet + 1] if place[0] is not None][-1]
    path.write_bytes(path.read_bytes()[: start + size * 2 // 3])
    read_until_error(path, "cut short")


@pytest.mark.parametrize("name", ["b.mkv", "b.ts", "b.flv"])
@pytest.mark.parametrize("jump", [3600, 3, -1.25])
def test_one_timestamp_that_jumps_and_returns_changes_nothing(tmp_path, name, jump):
    def restamp(index, packet):
        packet.dts -= round(2 / packet.time_base)
        packet.pts += round(jump / packet.time_base) if index == 20 else 0
        return packet

    source = record(tmp_path / "a.mp4", b_frames=0, stamps=range(100, 180))
    frames = list(read_frames(remux(source, tmp_path / name, restamp)))
    assert [frame.time for frame in frames] == pytest.approx(TIMES, abs=0.002)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.flv"])
def test_a_time_lapse_frame_lasts_until_the_next_but_none_covers_a_gap(tmp_path, name):
    slow = list(read_frames(record(tmp_path / name, stamps=range(0, 400, 50), b_frames=0)))
    assert [(frame.time, frame.duration) for frame in slow[:-1]] == [(5 * i, 5) for i in range(7)]
    paused = list(read_frames(record(tmp_path / name, stamps=[*range(20), *range(60, 80)], b_frames=0)))
    assert [(frame.time, frame.duration) for frame in paused[19:21]] == [(1.9, 0.1), (6, 0.1)]


@pytest.mark.parametrize(("codec", "suffix"), [("libx265", "hevc"), ("libx264", "h264"), ("mjpeg", "mjpeg")])
def test_a_raw_stream_with_no_timing_is_read_at_a_stated_rate(tmp_path, log, monkeypatch, codec, suffix):
    monkeypatch.setitem(OPTIONS, "libx265", {"x265-params": "log-level=none:vui-timing-info=0:pools=1"})
    # An H.264 camera that states its 90 kHz clock in place of a rate.
    path = record(tmp_path / f"a.{suffix}", codec, rate=90000 if codec == "libx264" else 10)
    assert [frame.time for frame in read_frames(path)] == pytest.approx([i / 25 for i in range(80)])
    assert "25 frames a second" in log.text
    assert red_times(read_frames(path, rate=0.5)) == pytest.approx(range(80, 160, 2))
    with pytest.raises(UserError, match="rate of 0"):
        next(read_frames(path, rate=0))


@pytest.mark.parametrize("name", ["a.dav", "a.jpg", "a.png", "a"])
@pytest.mark.parametrize("kind", [".jpg", ".png", ".bmp", ".ppm", "padded", "unclosed", "h264"])
def test_content_decides_that_a_file_is_a_video(tmp_path, name, kind):
    suffix = kind if kind.startswith(".") else ".jpg"
    parts = [cv2.imencode(suffix, np.full((48, 64, 3), colour[::-1], np.uint8))[1].tobytes() for colour in (GREY, RED)]
    parts = [{"padded": part + bytes(5000), "unclosed": part[:-2]}.get(kind, part) for part in parts]
    data = record(tmp_path / "b.h264").read_bytes() if kind == "h264" else parts[0] * 40 + parts[1] * 40
    (tmp_path / name).write_bytes(data)
    assert red_times(read_frames(tmp_path / name, rate=10)) == pytest.approx(TIMES[40:])


def test_recorders_files_are_found_in_a_folder(tmp_path):
    names = sorted(["a.DAV", "a.h264", "a.265", "a.m2v", "a.ifv", "a.avc", "a.dhav", "a.HEIC", "a.hif", "a.apng"])
    for name in names:
        (tmp_path / name).touch()
    assert [path.name for path in media_files(tmp_path)] == names


@pytest.mark.parametrize("kind", ["GIF", "PNG"])
def test_a_held_picture_is_repeated_while_it_is_shown(tmp_path, kind):
    first, *others = [Image.new("RGB", (64, 48), colour) for colour in (GREY, RED, GREY)]
    first.save(tmp_path / "a", kind, save_all=True, append_images=others, duration=[4000, 10000, 6000])
    frames = list(read_frames(tmp_path / "a"))
    assert [(frame.time, frame.duration) for frame in frames] == [(second, 1) for second in range(20)]
    assert red_times(frames) == list(range(4, 14))
    # Built datasets hold either count.
    for count in (3, 20):
        assert len(list(decode_frames(io.BytesIO((tmp_path / "a").read_bytes()), "a", count=count))) == count


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4")])
@pytest.mark.parametrize(("aspect", "rotation", "shape"), [(2, 0, (48, 128)), (0.5, 0, (48, 32)), (2, 90, (128, 48))])
def test_pixels_that_are_not_square(tmp_path, name, codec, aspect, rotation, shape):
    name = "a.mov" if rotation else name
    tags = {"sample_aspect_ratio": Fraction(aspect)}
    frame = next(read_frames(save_video(tmp_path / name, [picture(0)] * 3, codec=codec, rotation=rotation, **tags)))
    assert frame.pixels().shape[:2] == frame.pixels(8).shape[:2] == shape


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("flip", ["hflip", "vflip"])
def test_a_mirroring_display_matrix(tmp_path, degrees, flip):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, options={"crf": "5"}, width=64, height=48)
        stream.set_display_rotation(degrees, **{flip: True})
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(picture(0), format="rgb24")), *stream.encode()])
    # FFmpeg's order: turned counter-clockwise, then flipped.
    shown = np.flip(np.rot90(picture(0), degrees // 90), axis=int(flip == "hflip"))
    assert abs(next(read_frames(tmp_path / "a.mp4")).pixels().astype(int) - shown).mean() < 8


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("a.mov", "qtrle", "argb"),
        ("a.mkv", "ffv1", "yuva420p"),
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.apng", "apng", "rgba"),
    ],
)
def test_what_is_transparent_in_a_video_is_not_seen(tmp_path, name, codec, layout):
    rgba = np.full((48, 64, 4), (*RED, 255), np.uint8)
    rgba[:, 32:, 3] = 0
    frames = [av.VideoFrame.from_ndarray(rgba, format="rgba") for _ in range(3)]
    pixels = next(read_frames(save_video(tmp_path / name, frames, codec=codec, pixels=layout))).pixels()
    assert is_red(pixels) and pixels[:, 36:].max() < 10


def test_a_radiometric_video_is_refused(tmp_path):
    values = np.random.default_rng(0).integers(29000, 29500, (48, 64)).astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(values, format="gray16le")
    read_until_error(save_video(tmp_path / "a.mkv", [frame], codec="ffv1", pixels="gray16le"), "holds radiometric")


@pytest.mark.parametrize(
    ("name", "red_from", "red_until", "end"),
    [
        *[(name, 4, 8, 8) for name in ("onebad.mp4", "frag_offset.mp4", "longaudio.flv", "bframes.avi", "sar2.mp4")],
        ("notiming.h265", 4, 8, 8),
        ("midgop.mp4", 3, 7, 7),
        ("mjpeg.dav", 1.6, 3.2, 3.2),
        ("held.gif", 4, 14, 20),
    ],
)
def test_real_recorders_files(shared, name, red_from, red_until, end):
    frames = list(read_frames(shared / "inputs/recorders" / name))
    red = [frame for frame in frames if is_red(frame.pixels())]
    spans = (red[0].time, red[-1].time + red[-1].duration, frames[-1].time + frames[-1].duration)
    assert spans == pytest.approx((red_from, red_until, end))
