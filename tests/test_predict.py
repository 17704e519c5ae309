import json
from fractions import Fraction

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mffl_jax.detection.annotate import claim_path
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
        "score": pytest.approx(1 - row["probabilities"]["normal"], abs=1e-6),
        "box": pytest.approx(EDGE, abs=0.21),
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
        "0:00.0 - 0:03.0 normal 4% risk",
        "0:03.0 - 0:07.5 (no frames)",
        "0:07.5 - 0:10.0 smoke 100% risk",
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
    assert code == 0 and "fire 4% risk" in out and len(list((tmp_path / "out").iterdir())) == 1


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
    snapshot = next(read_frames(tmp_path / events[1]["snapshot"])).pixels()
    for pixels in (drawn[-1].pixels(), next(read_frames(tmp_path / "a.jpg")).pixels(), snapshot):
        rows, columns = np.nonzero((pixels[..., [0, 2]] > 180).all(axis=-1) & (pixels[..., 1] < 80))
        assert (columns.min() / 320, rows.min() / 180, columns.max() / 320, rows.max() / 180) == pytest.approx(
            EDGE, abs=0.22
        )
        assert abs(pixels[60:120, 275:310].astype(int) - RED).mean() < 4  # the flame itself stays in view


def test_two_annotations_of_one_name_never_share_a_file(tmp_path):
    assert [claim_path(tmp_path, "yard", ".mp4").name for _ in range(2)] == ["yard.mp4", "yard-2.mp4"]


@pytest.mark.parametrize("name", ["bcfsnet", "uniformerv2"])
def test_other_architectures_predict_and_annotate(tmp_path, mffl, name):
    model = random_model(spec_of(name, frames=1, size=32, **SMALL_VIT))
    model.variables["params"]["head"]["bias"][1] = 20
    model.variables["params"]["head"]["kernel"][:, 1] = 1
    save_model(tmp_path / "m", model)
    path = save_image(tmp_path / "a.png", picture(0, 100, 100))
    assert "fire" in mffl("predict", path, "--model", tmp_path / "m", "--annotate", tmp_path)[1]
    assert abs(next(read_frames(tmp_path / "a.jpg")).pixels().astype(int) - picture(0, 100, 100))[30:].max() > 100


@given(st.integers(1, 400), st.integers(1, 400), st.integers(0, 6))
def test_tiles_cover_every_pixel(height, width, level):
    seen = np.zeros((height, width), bool)
    for box in tile_boxes(height, width, level):
        region(seen, box)[:] = True
    assert seen.all()


@given(st.lists(st.floats(0.01, 5), min_size=1, max_size=60))
def test_every_frame_is_in_exactly_one_window_that_spans_it(steps):
    frames = [Frame(time, 0.01, scene) for time in np.cumsum([0, *steps]).round(3).tolist()]
    windows = list(split_windows(frames))
    assert [frame for window in windows for frame in window.frames] == frames
    assert all(w.start <= frame.time < w.end <= w.start + 2.001 for w in windows for frame in w.frames)


def test_a_window_of_high_speed_footage_holds_few_frames_spread_over_it():
    (window,) = split_windows(Frame(i / 2000, 1 / 2000, scene) for i in range(4000))
    assert len(window.frames) <= 256 and window.frames[-1].time > 1.98


def test_a_window_of_4k_at_120_frames_a_second_holds_only_what_is_needed():
    large = np.broadcast_to(np.uint8(0), (2160, 3840, 3))
    (window,) = split_windows((Frame(i / 120, 1 / 120, lambda: large) for i in range(240)), needed=4)
    assert 4 <= len(window.frames) <= 16 and window.frames[-1].time > 1.8


@pytest.mark.parametrize(
    ("frame", "options", "label"),
    [
        (np.zeros((90, 160, 3), np.uint8), [], "unseen"),
        (np.random.default_rng(0).normal(25, 6, (360, 640, 3)).clip(0).astype(np.uint8), [], "unseen"),
        (cv2.putText(np.full((360, 640, 3), 90, np.uint8), "12:00:01", (9, 30), 0, 1, (255,) * 3, 2), [], "unseen"),
        (scene(RED, EDGE), ["--ignore", "0,0,0.5,1", "--ignore", "0.5,0,1,1"], "unseen"),
        (scene(GREEN, (0, 0, 1, 1)), [], "smoke"),
        (scene(height=360, width=640) // 4 - 24, [], "normal"),
    ],
    ids=["black", "noise under a cover", "only a clock", "wholly masked", "flat smoke", "a dark scene"],
)
def test_unseen_replaces_only_normal(tmp_path, predict, frame, options, label):
    (row,) = predict(save_image(tmp_path / "a.png", frame), *options)
    assert (row["label"], row["box"] is None) == (label, label != "smoke")


def test_a_time_lapse_needs_the_same_persistence_and_gives_one_alarm(tmp_path, predict):
    def alarms(*burning):
        frames = [scene(RED if i in burning else None) for i in range(10)]
        events = predict(save_video(tmp_path / "a.mp4", frames, rate=Fraction(1, 5)), output="--events")
        return [(event["start"], event["raised"], event["end"]) for event in events]

    assert (alarms(4, 5, 6, 7), alarms(4)) == ([(20, 25, 40)], [])


@pytest.mark.parametrize(
    ("name", "alarms", "last"),
    [
        ("flaring.mp4", [(0, "no input")], "normal"),
        ("blinded.mp4", [(2, "unseen")], "unseen"),
        ("slow5s.mp4", [(20, "quiet")], "normal"),
        ("slow5s_blip.mp4", [], "normal"),
    ],
)
def test_recorders_files(shared, predict, name, alarms, last):
    path = shared / "inputs/recorders" / name
    assert [(event["start"], event["ended_by"]) for event in predict(path, output="--events")] == alarms
    assert predict(path)[-1]["label"] == last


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
