"""The lookout, on drawn views. The colour model stands in for the default one, and the second look always agrees."""

import json
import re
import weakref

import cv2
import jax
import numpy as np
import pytest

from mffl_jax.detection import detector as detector_module
from mffl_jax.detection import plumes, second_look
from mffl_jax.detection.detector import Detector
from mffl_jax.detection.ignitions import Ignition, across_folds, judge, raised_alarms
from mffl_jax.detection.results import Result
from mffl_jax.detection.windows import Window
from mffl_jax.experiments import sweep_alarms
from mffl_jax.inference.classifier import Classifier
from mffl_jax.inference.comparison import Still, compare
from mffl_jax.inference.maps import clip_logits
from mffl_jax.inference.shipped import LOOKOUT
from mffl_jax.media.frames import Frame
from mffl_jax.models.lookout import Lookout
from tests.colour_model import RED, colour_model
from tests.hilltops import HEIGHT, WIDTH, plume_box, save_sequence, view
from tests.support import SMALL_VIT, random_model, spec_of


@pytest.fixture(scope="module", autouse=True)
def stand_ins():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detector_module, "prompt_model", lambda prompts: colour_model())
        patch.setattr(detector_module, "SecondLook", lambda default: lambda close_up: 3.0)
        patch.setattr(sweep_alarms, "_second_look", lambda: lambda close_up: 3.0)
        yield


@pytest.fixture(scope="module")
def shipped(stand_ins):
    return Detector("lookout")


def show(detector, frames, step=60, start=1.7e9, ignore=(), threshold=0.5):
    camera, times = detector.for_camera(1, ignore, threshold), start + step * np.arange(len(frames))
    windows = (Window(t, t + step, [Frame(t, step, lambda f=f: f)]) for t, f in zip(times, frames, strict=True))
    return [camera.classify("ridge", window) for window in windows]


def letters(results):
    return "".join(result.label[0] for result in results)


def on_plume(box, size=(WIDTH, HEIGHT), source=(120, 80)):
    found, true = np.multiply(box, size * 2), np.array(plume_box(8, source))
    return (found[:2] < true[2:]).all() and (found[2:] > true[:2]).all() and (abs(found - true) < 32).all()


def test_the_shipped_lookout_raises_the_alarm_with_a_box_and_close_ups(tmp_path, mffl):
    assert LOOKOUT.stat().st_size < 10**6
    save_sequence(tmp_path / "ridge", 0)
    code, out, _ = mffl(
        "predict", "--model", "lookout", "--sequence", tmp_path / "ridge", "--events", "--snapshots", tmp_path
    )
    (alarm,) = map(json.loads, out.splitlines())
    assert code == 0 and alarm["class"] == "smoke" and 360 < alarm["raised"] <= 600 and on_plume(alarm["box"])
    snapshot = cv2.imread(alarm["snapshot"])
    assert snapshot.shape == (HEIGHT + WIDTH // 2, WIDTH, 3)
    before, after = (half[32:-32, 32:-32].mean() for half in np.hsplit(snapshot[HEIGHT:], 2))
    assert after > before + 5

    (labels := tmp_path / "labels.csv").write_text("path,label,start,end\nridge,normal,0,360\nridge,smoke,360,780\n")
    scores = json.loads(mffl("score", labels, "--model", "lookout", "--json", "--out", tmp_path / "page.html")[1])
    assert (scores["found"], scores["false_alarms"], scores["unseen_hours"]) == (1, 0, 3 / 60)
    save_sequence(tmp_path / "quiet", 1, range(-9, 0))
    assert json.loads(mffl("calibrate", tmp_path / "quiet", "--model", "lookout", "--json")[1])["hours"] == 6 / 60


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda frame, i: np.roll(frame, (i % 3 - 1, i % 2 * 2), (0, 1)), "nnnnn"),
        (lambda frame, i: (frame * (0.7 if i % 2 else 1.1)).clip(0, 255).astype(np.uint8), "nnnnn"),
        (lambda frame, i: cv2.putText(frame, f"12:0{i}", (90, 100), 0, 0.5, (255, 255, 255)), "nnnnn"),
        (lambda frame, i: np.roll(frame, 40, 1), "uuunn"),
        (lambda frame, i: cv2.resize(frame[18:-18, 24:-24], (WIDTH, HEIGHT)), "uuunn"),
        (lambda frame, i: frame[:, :-32], "uuunn"),
        (lambda frame, i: frame * 0 if i == 1 else frame, "nunnn"),
    ],
    ids=["shake", "exposure", "clock", "pan", "zoom", "size", "blank"],
)
def test_it_is_normal_only_where_it_could_compare(shipped, change, expected):
    frames = [view(0, i) for i in range(5)] + [change(view(0, 5 + i), i) for i in range(5)]
    assert letters(show(shipped, frames)) == "uuunn" + expected


def test_history_belongs_to_one_camera_and_one_run_of_the_clock(shipped):
    assert letters(show(shipped, [view(0, i) for i in range(3)], step=3600)) == "uuu"
    camera = shipped.for_camera(1, (), 0.5)

    def look(source, time, damaged=False):
        return camera.classify(source, Window(time, time, [Frame(time, 1, lambda: view(0, time), damaged)])).label[0]

    assert [look("a", 0), look("a", 200), look("a", 260, damaged=True), look("a", 320)] == list("unun")
    assert [look("a", 10), look("a", 210), look("b", 270)] == list("unu")


def test_an_ignored_plume_does_not_alarm(shipped):
    frames = [view(0, i, i - 4) for i in range(9)]
    assert letters(show(shipped, frames, ignore=[(0.55, 0.3, 0.85, 0.6)])) == "uuunnnnnn"


def test_windows_of_video_confirm_each_other_only_a_minute_apart(shipped):
    quiet = [view(0, i) for i in range(20)]
    puff = show(shipped, [*quiet, *(view(0, i, 4) for i in range(4)), *quiet[:12]], step=10)
    assert letters(puff)[20:24] == "ssss" and not raised_alarms(puff, 0.5)
    (alarm,) = raised_alarms(show(shipped, [*quiet, *(view(0, i, 4) for i in range(8))], step=10), 0.5)
    assert alarm.raised - alarm.start == 50


def test_memory_is_bounded(shipped):
    camera, alive = shipped.for_camera(1, (), 0.5), []
    for time in range(0, 1500, 50):
        alive.append(weakref.ref(frame := view(0, time)))
        camera.classify("ridge", Window(time, time, [Frame(time, 1, lambda frame=frame: frame)]))
    assert sum(ref() is not None for ref in alive) <= 20 < len(alive)


def test_flames_need_no_history_and_are_looked_at_as_soon_as_they_appear(shipped):
    quiet, burning = [view(0, i) for i in range(6)], view(0)
    burning[50:130, 20:130] = RED
    assert [alarm.label for alarm in raised_alarms(show(shipped, [burning] * 2), 0.5)] == ["fire"]
    assert letters(show(shipped, [*quiet, burning, burning])) == "uuunnnff"
    # The next whole-frame look answers a single loud one, though faint smoke cannot be seen yet.
    flash = show(shipped, [burning, *quiet], step=2)
    assert letters(flash) == "fuuuuuu" and not raised_alarms(flash, 0.5)


def test_a_large_frame_is_scanned_at_its_own_size(shipped, monkeypatch):
    monkeypatch.setattr("mffl_jax.inference.comparison.reduced.__defaults__", (HEIGHT,))
    monkeypatch.setattr(plumes, "SIDE", HEIGHT)
    size, source = {"height": 4 * HEIGHT, "width": 4 * WIDTH}, (500, 260)
    scan, heights = plumes._scan, []
    monkeypatch.setattr(
        plumes, "_scan", lambda net, clip, *rest: heights.append(len(clip[0])) or scan(net, clip, *rest)
    )
    result = show(shipped, [view(0, 0, **size), view(0, 1, 2, source, **size)], step=300)[-1]
    assert heights == [HEIGHT, 4 * HEIGHT] and result.label == "smoke"
    assert on_plume(result.box, (4 * WIDTH, 4 * HEIGHT), source)


def test_earlier_stills_are_chosen_by_age_and_made_to_match():
    def past(age):
        return Still(-age, lambda: (np.roll(view(0, age), (2, -3), (0, 1)) * 0.7).astype(np.uint8))

    comparison = compare(Still(0, lambda: view(0)), [past(60 * i) for i in range(12)], [540, 180, 60])
    assert [still.time for still, _ in comparison.earlier] == [-540, -180, -60]
    clip = comparison.clip()[:, 8:-8, 8:-8].astype(int)
    assert abs(clip[:3] - clip[3]).mean() < 2


def test_the_second_look_shares_the_default_models_arrays(monkeypatch):
    monkeypatch.setattr(second_look, "embed_texts", lambda texts: np.eye(len(texts), 512, dtype=np.float32))
    default = Classifier(
        random_model(spec_of(**SMALL_VIT | {"mffl_blocks": ()}, prompts_per_class=(2, 1, 1), finder_block=0))
    )
    look = second_look.SecondLook(default)
    ours, theirs = (c.variables["params"]["embedding"]["kernel"] for c in (look._classifier, default))
    assert ours.addressable_data(0).unsafe_buffer_pointer() == theirs.addressable_data(0).unsafe_buffer_pointer()
    assert np.isfinite(look(view(0)[:96, :96]))


def test_the_loss_wants_heat_in_a_box_and_none_away_from_it():
    def loss(hot, box):
        logits = np.full((1, 8, 8, 2), (0, -30), np.float32)
        logits[0, hot, hot, 1] = 30
        return float(jax.jit(Lookout(2).loss)(logits, {"boxes": np.array([[box]], np.float32)}))

    cell, none = (1 / 8, 1 / 8, 2 / 8, 2 / 8), (0, 0, 0, 0)
    assert loss(1, cell) < 0.01 and loss(slice(0), none) < 0.01
    assert min(loss(6, cell), loss(slice(0), cell), loss(0, none)) > 20


def test_a_map_counts_as_its_loudest_cell():
    cells = np.array([[[[9, 8, 0], [0, 1, 2]], [[0, 0, 0], [5, 6, 0]]]], np.float32)
    assert clip_logits(cells).tolist() == [[0, 1, 2]]


def test_a_fire_is_found_only_on_its_plume_and_at_a_threshold_from_the_other_folds():
    def sequence(quiet, burning, box=(0.4, 0.4, 0.5, 0.5)):
        scores = {60 * m: quiet if m < 0 else burning * (m >= 3) for m in range(-3, 10)}
        looks = [Result("", t, t, t, "smoke", {"smoke": s}, s, box, None) for t, s in scores.items()]
        return Ignition("", looks, {60 * m: [(0.4, 0.4, 0.6, 0.6)] for m in range(1, 10)})

    outcome = judge([sequence(0.6, 0.9), sequence(0, 0.9, (0, 0, 1, 1)), sequence(0, 0.4)], 0.5)
    assert (outcome.minutes, outcome.false_alarms) == ([4, np.inf, np.inf], [True, False, False])
    outcome, thresholds = across_folds([[sequence(0, 0.3)], [sequence(0.6, 0.99)]])
    assert thresholds[0] > 0.6 > 0.3 > thresholds[1] and (outcome.found, sum(outcome.false_alarms)) == (1, 1)


def test_it_learns_from_drawn_plumes_alone_and_a_sweep_shows_its_alarms(tmp_path, mffl):
    rows = ["path,boxes_xyxy\n"]
    for seed, site in enumerate(("aa", "bb")):
        paths = save_sequence(tmp_path / f"data/20160604_FIRE_{site}-n-mobo-c", seed, range(-6, 9))
        rows += [f'{path},"[{plume_box(minute)}]"\n' for minute, path in paths.items() if minute >= 0 and site == "aa"]
    (tmp_path / "data/frames.csv").write_text("".join(rows))
    (sweep := tmp_path / "mine.py").write_text(
        "from mffl_jax.experiments.sweep_definition import *\n"
        "def get_sweep(): return Sweep('T', 'lookout', [Row('A', {}, second_look=True)], {}, 1, alarms=True)"
    )
    settings = {"data.source": tmp_path / "data", "data.folds": 2, "data.size": 48}
    settings |= {"data.repeats": 120, "model.width": 12, "train.epochs": 1, "train.batch_size": 16}
    options = [f"--config.{field}={value}" for field, value in (settings | {"train.learning_rate": 0.02}).items()]
    code, out, err = mffl("sweep", sweep, *options, "--workdir", tmp_path)
    assert code == 0 and re.search(r"\| A \| 2 \| . of 1 \| .* \| 0 of 2 \|", out), out + err
    (run,) = (path.parent for path in tmp_path.glob("runs/*/config.json") if '"fold": 1' in path.read_text())
    assert "_aa-" in json.loads((run / "report/test/looks-with-second-look.json").read_text())["sequences"][0]["name"]
    code, out, _ = mffl("train", "--config", "lookout", *options, "--workdir", run)
    assert code == 0 and "test accuracy" in out and (run / "report/test/report.html").is_file()
    # So short a training leaves it unsure, but on a new view it ranks smoke above quiet, and knows where it is.
    looks = show(Detector(run), [view(2, i, i - 5) for i in range(10)], threshold=1e-5)
    assert min(look.score for look in looks[5:]) > 3 * max(look.score for look in looks[:5])
    assert on_plume(looks[-1].box)
