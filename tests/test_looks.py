"""Which frames of a window the default model is shown, and when a still picture waits."""

import cv2
import numpy as np
import pytest

from mffl_jax import Detector
from mffl_jax.detection.flicker import flaring_frames
from mffl_jax.detection.footage import Footage, Reading
from mffl_jax.detection.windows import Window
from mffl_jax.inference.classifier import Output
from mffl_jax.media.frames import Frame
from tests.support import SMALL_VIT, random_model, save_video, spec_of

SCENE = cv2.resize(np.random.default_rng(0).integers(40, 140, (9, 16, 3), np.uint8), (640, 360))
HALVES = [(0, 0, 0.5, 1), (0.5, 0, 1, 1)]


def shown(colour=None, left=100, side=40, seed=0):
    picture = (SCENE + np.random.default_rng(seed).integers(0, 3, SCENE.shape)).astype(np.uint8)
    if colour:
        picture[150 : 150 + side, left : left + side] = colour
    return picture


def frames_of(pictures, start=0):
    step = 2 / len(pictures)
    return [Frame(start + i * step, step, lambda *_, own=own: own) for i, own in enumerate(pictures)]


def test_each_tile_takes_its_own_flare_and_otherwise_the_newest_frame():
    pictures = [shown(seed=seed) for seed in range(8)]
    pictures[2] = shown((255, 140, 20), side=6)
    pictures[4] = shown((40, 120, 255), left=500)
    assert flaring_frames(frames_of(pictures), HALVES, []) == [2, 7]
    assert flaring_frames(frames_of(pictures), HALVES, [(0.1, 0.3, 0.3, 0.6)]) == [7, 7]


@pytest.fixture
def detector(monkeypatch):
    """Its network is replaced by one that calls anything bright smoke."""
    options = SMALL_VIT | {"mffl_blocks": (), "prompts_per_class": (1, 1, 1), "finder_block": 0}
    detector = Detector(random_model(spec_of(frames=2, **options)))

    def outputs(groups):
        for tag, clips in groups:
            rows = [[0.1, 0, 0.9] if clip.max() > 200 else [0.99, 0, 0.01] for clip in clips]
            yield tag, Output(np.array(rows), np.ones((len(clips), 1, 1, 3)))

    monkeypatch.setattr(detector.classifier, "outputs", outputs)
    return detector


@pytest.mark.parametrize(
    ("scenes", "expected"),
    [
        ("........", "n--n--n-"),  # a fresh look every 6 s
        ("..#.....", "n-snnnn-"),  # a change is looked at at once, and three fresh looks follow a loud one
        ("########", "ssssssss"),  # a loud score is never reused
        (".d.d....", "nnnnn--n"),  # a dull change is still a change
    ],
)
def test_only_a_quiet_picture_that_has_not_changed_waits(detector, tmp_path, scenes, expected):
    colours = {".": None, "#": (230, 230, 230), "d": (170, 170, 170)}
    windows = [[shown(colours[scene], side=80, seed=i)] * 4 for i, scene in enumerate(scenes)]
    live = [detector.classify("yard", Window(2 * i, 2 * i + 2, frames_of(own, 2 * i))) for i, own in enumerate(windows)]
    video = save_video(tmp_path / "a.mp4", [picture for own in [*windows, windows[-1]] for picture in own], rate=2)
    *recorded, last = detector.results([Footage(video, (video,), Reading())])
    for results in (live, recorded):
        assert "".join("-" if result.repeat else result.label[0] for result in results) == expected
    assert not last.repeat
