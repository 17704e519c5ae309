"""`teach` on a small random head, and the real default model."""

import json
import statistics

import numpy as np
import pytest

from mffl_jax import Detector
from mffl_jax.datasets.synthetic import render_clip
from mffl_jax.detection.teaching import Examples, flagged, teach
from mffl_jax.weights.prompt_model import with_fitted_head
from tests.support import random_model, save_image, save_video, spec_of

WIDTH = 64
RNG = np.random.default_rng(0)
FIRE, STEAM, CALM = RNG.normal(size=(3, WIDTH))


@pytest.fixture(scope="module")
def model():
    """Its prompts are the three scenes above, so that it calls steam smoke. Its finder finds nothing."""
    prompted = random_model(
        spec_of(width=WIDTH, heads=1, depth=10, patch_size=8, mffl_blocks=(), prompts_per_class=(1, 1, 1))
    )
    head = prompted.variables["params"]["head"]
    head["prompts"] = (np.stack([CALM, FIRE, STEAM]) @ head["projection"]).astype(np.float32)
    shapes = {"hidden/kernel": (WIDTH, 64), "hidden/bias": (64,), "out/kernel": (64, 2), "out/bias": (2,)}
    fitted = {f"finder/{name}": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    fitted["finder/out/bias"] -= 20
    return with_fitted_head(
        prompted, fitted | {"calibration": np.array([[0.04] * 2, [0, 0], [1, 1], [0, 0]], np.float32)}
    )


def like(scene, count=20, spread=0.1):
    features = (scene + spread * RNG.normal(size=(count, WIDTH))).astype(np.float32)
    return Examples(features, RNG.normal(size=(count, 4, WIDTH)).astype(np.float32), np.arange(count))


def test_teaching_silences_more_of_the_same_keeps_fire_and_can_go_on(model):
    fires, other_half, missed = like(FIRE, spread=0.5), like(STEAM), CALM + 0.5 * FIRE
    taught = teach(model, {"normal": like(STEAM)}, fires)
    assert flagged(model, other_half).all() and not flagged(taught, other_half).any()
    assert flagged(taught, like(FIRE, spread=0.5)).all() and flagged(taught, like(STEAM + FIRE)).all()

    again = teach(taught, {"fire": like(missed)}, fires)
    assert not flagged(taught, like(missed)).any() and flagged(again, like(missed)).all()
    assert not flagged(again, other_half).any() and not flagged(again, like(CALM)).any()


def test_a_fire_that_is_given_as_normal_is_not_forgotten(model):
    fires = like(FIRE)
    assert flagged(teach(model, {"normal": fires}, fires), fires).all()


def test_a_model_with_other_weights_is_refused(mffl, tmp_path):
    code, _, err = mffl("teach", "--out", tmp_path / "m", "--normal", "a.mp4", "--model", tmp_path)
    assert code == 2 and "init.weights" in err


@pytest.mark.slow
def test_the_real_default_model_finds_a_drawn_fire_and_is_taught_to_let_it_pass(tmp_path, mffl):
    """It downloads CLIP."""
    clip = render_clip("fire", 0, size=224)
    video, blank = save_video(tmp_path / "a.mp4", clip, rate=8), save_image(tmp_path / "b.png", clip[0] * 0)

    def labels(*options):
        return [json.loads(line)["label"] for line in mffl("predict", video, blank, "--json", *options)[1].splitlines()]

    assert labels() == ["fire", "unseen"]
    code, out, _ = mffl("teach", "--out", tmp_path / "taught", "--normal", video)
    _, _, before, after = out.splitlines()[2].rsplit(maxsplit=3)
    assert code == 0 and int(after) >= int(before) > 250
    assert labels("--model", tmp_path / "taught") == ["normal", "unseen"]


@pytest.mark.slow
def test_the_default_model_on_real_footage(shared):
    videos = [
        shared / "data/videos" / name
        for name in ("fire/rubbish_pile.mp4", "smoke/distant_plume.mp4", "normal/snow_log.mp4")
    ]
    detector = Detector()
    assert [statistics.mode(result.label for result in detector.predict(video)) for video in videos] == [
        "fire",
        "smoke",
        "normal",
    ]
