import json
import math
import statistics
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mffl_jax.detection.alarms import Tracker
from mffl_jax.detection.calibrate import calibrate
from mffl_jax.detection.detector import Detector
from mffl_jax.detection.tiles import region, tile_boxes
from mffl_jax.detection.windows import split_windows
from mffl_jax.errors import UserError
from mffl_jax.inference.classifier import Classifier
from mffl_jax.media.reading import Frame, read_frames
from mffl_jax.weights.folder import save_model
from mffl_jax.weights.prompt_model import read_prompts
from tests.colour_model import GREEN, RED, colour_model, scene
from tests.support import SMALL_VIT, picture, random_clips, random_model, save_image, save_video, spec_of

EDGE = (0.8, 0.2, 1, 0.8)  # outside the centre crop


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_model(folder := tmp_path_factory.mktemp("model") / "colours", colour_model())
    return folder


@pytest.fixture
def predict(mffl, model):
    def run(*arguments, output="--json", code=0):
        result = mffl("predict", *arguments, "--model", model, output)
        assert result[0] == code, result
        return [json.loads(line) for line in result[1].splitlines()]

    return run


def timeline(rows):
    return [(row["start"], row["end"], row["label"]) for row in rows]


def test_a_fire_at_the_edge_is_found_unless_masked_and_outranks_smoke(tmp_path, predict):
    frame = scene(RED, EDGE)
    (row,) = predict(save_image(tmp_path / "edge.png", frame))
    assert row == {
        "source": str(tmp_path / "edge.png"),
        "start": None,
        "end": None,
        "label": "fire",
        "probabilities": row["probabilities"],
    }
    assert list(row["probabilities"]) == ["normal", "fire", "smoke"] and sum(
        row["probabilities"].values()
    ) == pytest.approx(1, abs=1e-5)
    assert predict(tmp_path / "edge.png", "--ignore", "0.75,0,1,1")[0]["label"] == "normal"
    frame[:, :28] = GREEN
    assert predict(save_image(tmp_path / "both.png", frame))[0]["label"] == "fire"


def test_finer_tiles_find_a_smaller_fire(tmp_path, predict):
    path = save_image(tmp_path / "a.png", scene(RED, (0.94, 0.9, 1, 1), 360, 640))
    assert [predict(path, "--tiles", level)[0]["label"] for level in (1, 4)] == ["normal", "fire"]


@pytest.mark.parametrize("frames", [40, 41, 45, 55])
def test_a_fire_in_only_the_last_second_raises_an_alarm(tmp_path, predict, frames):
    faint = scene(RED, (0.88, 0.3, 1, 0.6))
    path = save_video(tmp_path / "a.mp4", [scene()] * (frames - 10) + [faint] * 10)
    rows = predict(path)
    assert (rows[0]["label"], rows[-1]["label"], rows[-1]["end"]) == ("normal", "fire", frames / 10)
    assert [event["class"] for event in predict(path, output="--events")] == ["fire"]


def test_a_square_clip_of_one_window_gets_exactly_the_test_protocol(tmp_path):
    model = random_model(spec_of(frames=8, **SMALL_VIT))
    path = save_video(tmp_path / "a.mkv", [picture(i, 16, 16) for i in range(48)], rate=24)
    frames, first = np.stack([frame.pixels() for frame in read_frames(path)]), np.array([1, 7, 13, 19, 25, 30, 36, 42])
    (result,) = Detector(model).predict(path)
    expected = Classifier(model)(frames[[first, first + 2]]).mean(axis=0)
    assert list(result.probabilities.values()) == pytest.approx(expected, abs=1e-5)


def test_no_window_is_made_up_in_a_gap(tmp_path, predict, mffl, model):
    path = save_video(tmp_path / "a.mkv", [scene()] * 30 + [scene(GREEN)] * 25, stamps=[*range(30), *range(75, 100)])
    assert timeline(predict(path)) == [(0, 2, "normal"), (2, 3, "normal"), (7.5, 8, "smoke"), (8, 10, "smoke")]
    lines = [" ".join(line.split()) for line in mffl("predict", path, "--model", model)[1].splitlines()[1:]]
    assert lines == [
        "0:00.0 - 0:03.0 normal 96%",
        "0:03.0 - 0:07.5 (no frames)",
        "0:07.5 - 0:10.0 smoke 100%",
        "ALARM: smoke from 0:07.5 to 0:10.0, peak 100%",
    ]


def test_bad_files_do_not_stop_a_folder_and_are_never_called_normal(tmp_path, mffl, model):
    (tmp_path / "a.mp4").write_text("not a video")
    whole = save_video(tmp_path / "b.MKV", [picture(i) for i in range(60)]).read_bytes()
    (tmp_path / "b.MKV").write_bytes(whole[: len(whole) // 2])
    save_image(tmp_path / "sub é/c.PNG", scene(RED))
    (tmp_path / "._c.PNG").write_text("junk")
    (tmp_path / "empty").mkdir()
    code, out, err = mffl("predict", tmp_path, tmp_path / "empty", "--model", model, "--json")
    rows = [json.loads(line) for line in out.splitlines()]
    assert code == 2 and err.count("mffl: ") == 3
    assert all(text in err for text in ("a.mp4", "b.MKV is cut short", "empty has no images"))
    assert rows[-1]["label"] == "fire" and rows[-2]["end"] < 3.1


def test_a_name_that_is_not_utf_8_and_an_alarm_on_a_mostly_normal_image(tmp_path, mffl, model):
    save_image(tmp_path / "in" / "caf\udce9.png", scene())
    code, out, _ = mffl(
        "predict", tmp_path / "in", "--model", model, "--annotate", tmp_path / "out", "--threshold", 0.01
    )
    assert code == 0 and "normal 96%, but ALARM" in out and len(list((tmp_path / "out").iterdir())) == 1


def test_outputs_that_are_not_finite_are_an_error_not_normal():
    model = colour_model()
    model.variables["params"]["head"]["bias"][1] = np.nan
    with pytest.raises(UserError, match="not finite"):
        Classifier(model)(random_clips(1, 2, 32))


def test_annotated_copies_and_snapshots_show_where_the_fire_is(tmp_path, predict):
    frame = scene(RED, EDGE, 180, 320)
    inputs = [
        save_image(tmp_path / "a.png", frame),
        save_video(tmp_path / "a.mp4", [scene(None, EDGE, 180, 320)] * 20 + [frame] * 20),
    ]
    events = predict(*inputs, "--annotate", tmp_path, "--snapshots", tmp_path / "snaps", output="--events")
    assert [(event["start"], event["end"]) for event in events] == [(None, None), (2, 4)]
    drawn = list(read_frames(tmp_path / "a-2.mp4"))
    assert len(list(read_frames(inputs[1]))) == len(drawn) == 40
    for pixels in (drawn[-1].pixels(), next(read_frames(tmp_path / "a.jpg")).pixels()):
        heat = pixels[..., 2].astype(int) - frame[..., 2]
        assert heat[60:120, 280:].mean() > 40 and abs(heat[60:120, 100:200]).mean() < 5
    snapshot = next(read_frames(tmp_path / events[1]["snapshot"])).pixels()
    assert abs(snapshot.astype(int) - frame).mean() < 3


@pytest.mark.parametrize("name", ["bcfsnet", "uniformerv2"])
def test_other_architectures_predict_and_annotate(tmp_path, mffl, name):
    model = random_model(spec_of(name, frames=1, size=32, **SMALL_VIT))
    model.variables["params"]["head"]["bias"][1] = 20
    model.variables["params"]["head"]["kernel"][:, 1] = 1
    save_model(tmp_path / "m", model)
    path = save_image(tmp_path / "a.png", picture(0, 100, 100))
    assert "fire" in mffl("predict", path, "--model", tmp_path / "m", "--annotate", tmp_path)[1]
    assert abs(next(read_frames(tmp_path / "a.jpg")).pixels().astype(int) - picture(0, 100, 100))[30:].max() > 40


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 6))
def test_tiles_cover_every_pixel(height, width, level):
    seen = np.zeros((height, width), bool)
    for box in tile_boxes(height, width, level):
        region(seen, box)[:] = True
    assert seen.all()


@given(st.lists(st.floats(0.01, 5), min_size=1, max_size=60))
def test_every_frame_is_in_exactly_one_window_that_spans_it(steps):
    frames = [Frame(time, 0.01, None) for time in np.cumsum([0, *steps]).round(3).tolist()]
    windows = list(split_windows(frames))
    assert [frame for window in windows for frame in window.frames] == frames
    assert all(w.start <= frame.time < w.end <= w.start + 2.001 for w in windows for frame in w.frames)


def test_a_window_of_high_speed_footage_holds_few_frames_spread_over_it():
    (window,) = split_windows(Frame(i / 2000, 1 / 2000, None) for i in range(4000))
    assert len(window.frames) <= 256 and window.frames[-1].time > 1.98


def windows(scores, source="a"):
    """A negative score stands for smoke."""
    for i, score in enumerate(scores):
        probabilities = {"normal": 1 - abs(score), "fire": max(score, 0), "smoke": max(-score, 0)}
        yield SimpleNamespace(source=source, start=2 * i, end=2 * i + 2, alarm=abs(score), probabilities=probabilities)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 0.9, 0, 0, 0.9, 0], []),
        ([0, 0.6, 0.9, 0, 0, 0], [("alarm", 2, 6, "fire", 0.9), ("end", 2, 6, "fire", 0.9)]),
        ([0.6, 0.3, 0.6, 0.3, 0.1, 0.3, 0.1, 0.1], [("alarm", 0, 6, "fire", 0.6), ("end", 0, 12, "fire", 0.6)]),
        (
            [-0.9, -0.9, 0.6, -1],
            [("alarm", 0, 4, "smoke", 0.9), ("alarm", 0, 6, "fire", 0.9), ("end", 0, 8, "fire", 1)],
        ),
        ([0, 0.4, 0.7], [("alarm", 4, 6, "fire", 0.7), ("end", 4, 6, "fire", 0.7)]),
    ],
    ids=["blips", "persistent", "hysteresis", "smoke turns to fire", "at the very end"],
)
def test_the_alarm_rule(scores, expected):
    tracker = Tracker(threshold=0.5, persistence=2)
    events = [event for window in windows(scores) for event in tracker.update(window)] + tracker.close()
    assert [(event.kind, event.start, event.end, event.label, event.peak) for event in events] == expected


def test_calibration_meets_the_budget_and_says_what_the_hours_prove():
    hour = [0.02] * 1800
    hour[100:103], hour[900:903] = [0.8] * 3, [0.6] * 3
    strict, loose = (calibrate(windows(hour), per_day, 2) for per_day in (1, 30))
    assert 0.8 < strict.threshold < 0.82 and 0.6 < loose.threshold < 0.62
    assert (strict.false_alarms, loose.false_alarms, strict.hours) == (0, 1, pytest.approx(1))
    # Upper 95% Poisson limits for 0 and 1 events, from tables: 2.996 and 4.744.
    assert (strict.per_day_at_most, loose.per_day_at_most) == pytest.approx((24 * 2.996, 24 * 4.744), rel=1e-3)
    assert strict.hours_needed == pytest.approx(-24 * math.log(0.05))
    assert calibrate(windows([0.7] * 1800), 30, 2).threshold > 0.7
    with pytest.raises(UserError, match="--ignore"):
        calibrate(windows([1.0] * 10, "steam.mp4"), 1, 2)


def test_calibrate_gives_a_threshold_at_which_predict_is_quiet(tmp_path, mffl, model, predict):
    path = save_video(tmp_path / "a.mp4", [scene(RED, (0.88, 0.3, 1, 0.6))] * 40)
    threshold = mffl("calibrate", path, "--model", model)[1].splitlines()[0].split()
    assert [len(predict(path, *options, output="--events")) for options in ([], threshold)] == [1, 0]


def test_prompt_files(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        '\ufefftemplate = "a photo of {}"\n[classes]\nFire = ["{x}"]\nnormal = ["steam"]'
    )
    assert list(read_prompts(str(path)).items()) == [("normal", ["a photo of steam"]), ("fire", ["a photo of {x}"])]
    for text, message in (
        ('[classes]\nfire = ["a"]', "normal"),
        ('[classes]\nfire = "a"', "list"),
        ('template = "a"', "template"),
    ):
        path.write_text(text)
        with pytest.raises(UserError, match=message):
            read_prompts(str(path))


@pytest.mark.slow
def test_the_default_model_on_real_footage(shared):
    videos = [
        shared / "data/videos" / name
        for name in ("fire/rubbish_pile.mp4", "smoke/distant_plume.mp4", "normal/snow_log.mp4")
    ]
    detector = Detector()
    # The commonest label: in the plume's first window, fire and smoke are within a point of each other.
    labels = [statistics.mode(result.label for result in detector.predict(video)) for video in videos]
    assert labels == ["fire", "smoke", "normal"]
