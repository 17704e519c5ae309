"""A folder of stills or segments as one video."""

import json

import pytest
from PIL import Image

from tests.colour_model import RED, scene
from tests.support import save_image, save_video


@pytest.mark.parametrize(
    "names",
    [
        ["1465064880", "1465064940", "1465065060"],
        ["1465064880_-00060", "1465064940_+00000", "1465065060_+00120"],
        ["1465064880000", "1465064940000", "1465065060000"],
        ["cam2_2016-06-04_23-58-00", "cam2_2016-06-04_23-59-00", "cam2_2016-06-05_00-01-00"],
        ["z20160604T112800", "y20160604112900", "x_20160604_1131"],
        ["Shot 2016-06-04 at 11.59.00 AM", "Shot 2016-06-04 at 12.00.00 PM", "Shot 2016-06-04 at 12.02.00 PM"],
        ["day1/2016-06-04 23.59.00", "day2/2016-06-05 00.00.00", "day2/2016-06-05 00.02.00"],
        ["c", "b", "a"],
    ],
)
def test_a_stills_time_comes_from_its_name_or_else_its_exif(tmp_path, predict, names):
    for name, minute, colour in zip(names, (28, 29, 31), (None, RED, RED), strict=True):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2016:06:04 11:{minute}:00" if len(name) == 1 else "2000:01:01 00:00:00"
        (path := tmp_path / f"{name}.jpg").parent.mkdir(exist_ok=True)
        Image.fromarray(scene(colour)).save(path, exif=exif)
    rows = predict("--sequence", tmp_path)
    assert [(row["start"], row["label"]) for row in rows] == [(0, "normal"), (60, "fire"), (180, "fire")]
    assert [(e["start"], e["raised"]) for e in predict("--sequence", tmp_path, output="--events")] == [(60, 180)]


def test_an_interval_takes_name_order_and_without_it_untimed_stills_are_refused(tmp_path, predict, mffl, model):
    for number in (9, 10, 11, 12):
        save_image(tmp_path / f"in/frame_{number}.png", scene(RED if number == 9 else None))
    (tmp_path / "in/frame_11.png").write_bytes(b"")
    rows = predict("--sequence", tmp_path / "in", "--interval", 30, "--annotate", tmp_path / "out", code=2)
    assert [(row["start"], row["end"], row["label"]) for row in rows] == [
        (0, 30, "fire"),
        (30, 60, "normal"),
        (90, 120, "normal"),
    ]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["in.mp4"]
    code, out, err = mffl("predict", "--sequence", tmp_path / "in", "--model", model)
    assert (code, out) == (2, "") and "--interval" in err


def test_two_cameras_are_not_one_sequence(tmp_path, mffl, model):
    for i in range(4):
        save_image(tmp_path / f"camera{i % 2}/{1465064880 + i}.png", scene())
    assert "one camera" in mffl("predict", "--sequence", tmp_path, "--model", model)[2]


@pytest.mark.parametrize("pattern", ["part{i}.mp4", "2016-06-04_11-28-{seconds:02}.mp4"])
def test_a_blip_at_a_segments_end_is_no_alarm_and_calibrate_finds_a_threshold(tmp_path, predict, mffl, model, pattern):
    for i in range(3):
        save_video(
            tmp_path / pattern.format(i=i + 9, seconds=6 * i), [scene()] * 50 + [scene(RED if i < 2 else None)] * 10
        )
    assert len(predict(tmp_path, output="--events")) == 2
    assert predict("--sequence", tmp_path, output="--events") == []
    assert [row["start"] for row in predict("--sequence", tmp_path)] == list(range(0, 18, 2))
    result = json.loads(mffl("calibrate", tmp_path, "--model", model, "--json")[1])
    assert result["threshold"] < 0.5 and result["hours"] == pytest.approx(18 / 3600)
