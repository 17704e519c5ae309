"""The decision rule, and what `score` and `calibrate` make of it."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mffl_jax.detection.alarms import Tracker
from mffl_jax.detection.calibrate import calibrate
from mffl_jax.detection.results import Result
from mffl_jax.detection.scoring import Recording, summarize
from mffl_jax.errors import UserError
from mffl_jax.inference.calibration import calibration_error
from mffl_jax.labels.spans import Span
from tests.colour_model import RED, scene
from tests.support import save_image, save_video


def looks(scores, source="a", step=2):
    """A negative score stands for smoke, and None for a blank picture."""
    for i, given_score in enumerate(scores):
        score = given_score or 0
        probabilities = {"normal": 1 - abs(score), "fire": max(score, 0), "smoke": max(-score, 0)}
        label = "unseen" if given_score is None else max(probabilities, key=probabilities.get)
        yield Result(source, step * i, step * i + 2, step * i + 2, label, probabilities, abs(score), None, None)


def events(results, persistence=2):
    tracker = Tracker(0.5, persistence)
    return [event for look in results for event in tracker.update(look)] + tracker.close()


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 0.9, 0, 0, 0.9, 0], []),
        ([0, 0.6, 0.9, 0, 0, 0], [(2, 6, 6, "fire", 0.9, ""), (2, 6, 6, "fire", 0.9, "quiet")]),
        ([0.9, 0, 0.8, 0, 0.7, 0], [(0, 6, 6, "fire", 0.9, ""), (0, 6, 10, "fire", 0.9, "no input")]),
        ([0.9, 0.3, 0.3, 0.3, 0.3, 0.9, 0.3, 0.3, 0.3], []),
        ([0.6, 0.3, 0.6, 0.3, 0.1, 0.3, 0.1, 0.1], [(0, 6, 6, "fire", 0.6, ""), (0, 6, 12, "fire", 0.6, "quiet")]),
        (
            [-0.9, -0.9, 0.6, -1],
            [(0, 4, 4, "smoke", 0.9, ""), (0, 4, 6, "fire", 0.9, ""), (0, 4, 8, "fire", 1, "no input")],
        ),
        ([0, 0.4, 0.7], [(4, 6, 6, "fire", 0.7, ""), (4, 6, 6, "fire", 0.7, "no input")]),
        ([0, 0.7, None, None, None], [(2, 4, 4, "fire", 0.7, ""), (2, 4, 4, "fire", 0.7, "unseen")]),
        ([1, 1, 0, None, 0, 1, 0, 0], [(0, 4, 4, "fire", 1, ""), (0, 4, 12, "fire", 1, "quiet")]),
    ],
    ids=[
        *("blips", "persistent", "flaring", "a suspicion expires", "hysteresis", "smoke turns to fire"),
        *("at the very end", "then blinded", "blank looks clear nothing"),
    ],
)
def test_the_alarm_rule(scores, expected):
    found = events(looks(scores))
    assert [(e.start, e.raised, e.end, e.label, e.peak, e.ended_by) for e in found] == expected
    rows = [event.to_json() for event in found]
    assert len({row["id"] for row in rows}) == len(rows) and len({row["alarm_id"] for row in rows}) <= 1


@given(st.lists(st.sampled_from([0, 0.3, 0.9, -0.9, None]), max_size=30), st.integers(1, 4), st.integers(2, 600))
def test_the_spacing_of_looks_changes_no_alarm_and_k_loud_looks_in_a_row_are_always_in_one(scores, persistence, step):
    near, far = (events(looks(scores, step=spacing), persistence) for spacing in (2, step))
    assert [(e.kind, e.start / 2, e.label) for e in near] == [(e.kind, e.start / step, e.label) for e in far]
    for i in range(len(scores) - persistence + 1):
        if all(score in (0.9, -0.9) for score in scores[i : i + persistence]):
            assert any(e.kind == "end" and e.start <= 2 * i and e.end >= 2 * (i + persistence) for e in near)


def test_scores_of_an_hour_worked_out_by_hand():
    hour = [0.0] * 1800
    hour[100:103] = [0.8] * 3  # a false alarm
    hour[505:530] = [0.9] * 25  # the first event, raised at 1014 s
    hour[1500:1600] = [None] * 100
    labels = [("normal", 0, 1000), ("smoke", 1000, 1020), ("fire", 1020, 1060), ("normal", 1060, 2000)]
    spans = [Span(*row, 0) for row in [*labels, ("fire", 2000, 2020), ("normal", 2100, 3600)]]
    result = summarize([Recording("a", "a", spans, list(looks(hour)))], 0.5, 2)
    assert [result[key] for key in ("events", "found", "median_delay_s", "false_alarms")] == [2, 1, 14, 1]
    assert (result["event_looks"], result["event_looks_called_normal"]) == (40, 15)
    assert result["quiet_hours"] == pytest.approx(hours := (1000 + 940 + 1500 - 200) / 3600)
    assert result["false_alarms_per_day_at_most"] == pytest.approx(24 * 4.744 / hours, rel=1e-3)


def test_calibration_error_by_hand():
    scores, truth = np.array([0.95] * 4 + [0.2] * 5), np.array([1, 1, 1, 0, 1, 0, 0, 0, 0])
    assert calibration_error(scores, truth) == pytest.approx(4 / 9 * 0.2)


def test_score_reads_videos_and_folders_of_stills_and_writes_a_page(tmp_path, mffl, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_video(tmp_path / "yard.mp4", [scene(RED if 40 <= i < 80 else None) for i in range(140)])
    for i in range(8):
        save_image(tmp_path / f"ridge/{1465064880 + 60 * i}.png", scene(RED if i in (1, 2) else None))
    rows = ["yard.mp4,normal,0,4,<b>yard", "yard.mp4,fire,4,8,<b>yard", "ridge,normal,0,360,", "ridge,smoke,360,480,"]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,start,end,source", *rows]))
    code, out, _ = mffl("score", "labels.csv", "--model", model, "--json")
    result = json.loads(out)
    assert code == 0
    assert [result[key] for key in ("events", "found", "median_delay_s", "false_alarms")] == [2, 1, 4, 1]
    assert result["quiet_hours"] == pytest.approx(364 / 3600)
    assert [(row["found"], row["false_alarms"]) for row in result["sources"]] == [(0, 1), (1, 0)]
    page = (tmp_path / "runs/scores/labels.html").read_text()
    assert page.count("data:image/jpeg") == 2 and "Missed: 1" in page and "&lt;b&gt;yard" in page

    (tmp_path / "yard.mp4").write_text("broken")
    code, out, err = mffl("score", "labels.csv", "--model", model)
    assert code == 2 and "yard.mp4" in err and "count as missed" in out and "\nall  " in out


def test_calibration_meets_the_budget_and_says_what_the_hours_prove():
    hour = [0.02] * 1800
    hour[100:103], hour[900:903] = [0.8] * 3, [0.6] * 3
    strict, loose = (calibrate(looks(hour), per_day, 2) for per_day in (1, 30))
    assert 0.8 < strict.threshold < 0.82 and 0.6 < loose.threshold < 0.62
    assert (strict.false_alarms, loose.false_alarms, strict.hours) == (0, 1, pytest.approx(1))
    # Upper 95% Poisson limits for 0 and 1 events, from tables: 2.996 and 4.744.
    assert (strict.per_day_at_most, loose.per_day_at_most) == pytest.approx((24 * 2.996, 24 * 4.744), rel=1e-3)
    assert strict.hours_needed == pytest.approx(-24 * math.log(0.05))
    assert calibrate(looks([0.7] * 1800), 30, 2).threshold > 0.7
    with pytest.raises(UserError, match="--ignore"):
        calibrate(looks([1.0] * 10, "steam.mp4"), 1, 2)
