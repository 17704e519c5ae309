import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

from mffl_jax.datasets import randaugment
from mffl_jax.datasets.augment import random_box, training_clip
from mffl_jax.media.preprocessing import Preprocessing, resize_short_side, training_indices, view_indices
from tests.support import picture

PAPER = Preprocessing(16, 224, "crop", 2)


# From MMAction2's UniformSample.
@pytest.mark.parametrize(
    ("length", "views", "first", "shift"),
    [
        (48, 1, "2 8 14 20 26 31 37 43", 0),
        (48, 2, "1 7 13 19 25 30 36 42", 2),
        (48, 2, "0 3 6 9 12 15 18 21 24 26 29 32 35 38 41 44", 1),
        (50, 1, "1 4 7 10 13 16 19 22 25 29 32 35 38 41 44 47", 0),
        (60, 2, "1 5 8 12 16 19 23 27 31 34 38 42 45 49 53 56", 1),
        (60, 2, "0 2 4 6 7 9 11 13 15 17 18 20 22 24 26 28 30 31 33 35 37 39 41 42 44 46 48 50 52 53 55 57", 1),
        (10, 2, "0 1 1 2 2 3 3 4 4 5 6 6 7 7 8 8", 0),
        (21, 1, "1 3 6 9 11 13 16 19", 0),
    ],
)
def test_views_are_mmaction2s(length, views, first, shift):
    expected = np.array(first.split(), int)
    assert view_indices(length, len(expected), views).tolist() == [
        (expected + v * shift).tolist() for v in range(views)
    ]


def test_training_frames_span_their_segments_with_both_ends():
    rng = np.random.default_rng(0)
    draws = np.array([training_indices(48, 8, rng) for _ in range(300)])
    assert draws.min(0).tolist() == [0, 6, 12, 18, 24, 29, 35, 41]
    assert draws.max(0).tolist() == [6, 12, 18, 24, 29, 35, 41, 47]


@given(st.integers(1, 300), st.integers(1, 64), st.integers(1, 5))
def test_indices_rise_and_stay_inside_the_clip(length, frames, views):
    for indices in (*view_indices(length, frames, views), training_indices(length, frames, np.random.default_rng(0))):
        assert (np.diff([0, *indices, length - 1]) >= 0).all()


@pytest.mark.parametrize(
    ("shape", "side", "expected"),
    [
        ((1080, 1920), 256, (256, 455)),
        ((1080, 1920), 224, (224, 398)),
        ((640, 480), 256, (341, 256)),
        ((480, 640), 224, (224, 299)),
    ],
)
def test_short_side_sizes(shape, side, expected):
    assert resize_short_side(np.zeros((*shape, 3), np.uint8), side).shape[:2] == expected


def test_centre_crop_rounds_down_and_only_squeezing_antialiases():
    frame = picture(0, 224, 299)
    assert (PAPER.fit(frame) == frame[:, 37:261]).all()
    stripes = np.tile(np.array([0, 255, 0], np.uint8)[None, :, None], (672, 224, 3))
    assert (PAPER.fit(stripes) == 255).all()
    assert (Preprocessing(1, 224, "squeeze", 1).fit(stripes) == 85).all()


@pytest.mark.parametrize("u", [0.7, -0.7])
@pytest.mark.parametrize(
    ("name", "reference", "tolerance"),
    [
        ("brightness", lambda image, u: ImageEnhance.Brightness(image).enhance(1 + 0.9 * u), 1),
        ("contrast", lambda image, u: ImageEnhance.Contrast(image).enhance(1 + 0.9 * u), 2),
        ("saturation", lambda image, u: ImageEnhance.Color(image).enhance(1 + 0.9 * u), 2),
        ("sharpness", lambda image, u: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * u), 1),
        ("auto_contrast", lambda image, u: ImageOps.autocontrast(image), 1),
        ("equalize", lambda image, u: ImageOps.equalize(image), 0),
        ("invert", lambda image, u: ImageOps.invert(image), 0),
        ("posterize", lambda image, u: ImageOps.posterize(image, 2), 0),
        ("solarize", lambda image, u: ImageOps.solarize(image, 76), 0),
    ],
)
def test_colour_operations_match_pillow(name, reference, tolerance, u):
    frame = picture(1) // 2 + np.random.default_rng(0).integers(20, 60, (48, 64, 3), np.uint8)
    actual = getattr(randaugment, name)(frame, u).astype(int)
    assert abs(actual - np.array(reference(Image.fromarray(frame), u))).max() <= tolerance


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("shear_x", lambda x, y: (x + 0.21 * (y + 24), y)),
        ("shear_y", lambda x, y: (x, y + 0.21 * (x + 32))),
        ("translate_x", lambda x, y: (x + 0.315 * 64, y)),
        ("translate_y", lambda x, y: (x, y + 0.315 * 48)),
        ("rotate", lambda x, y: (0.93358 * x - 0.35837 * y, 0.35837 * x + 0.93358 * y)),
    ],
)
def test_geometric_operations_match_their_formulas_with_black_borders(name, source):
    frame, (y, x) = picture(2), np.mgrid[-23.5:24, -31.5:32]
    across, down = source(x, y)
    expected = ndimage.map_coordinates(
        frame[..., 0].astype(float), [down + 23.5, across + 31.5], order=1, mode="grid-constant"
    )
    assert abs(getattr(randaugment, name)(frame, 0.7)[..., 0] - expected).mean() < 0.6


def test_each_operation_runs_on_a_seventh_of_the_clips():
    rng = np.random.default_rng(0)
    names = [operation.func.__name__ for _ in range(3000) for operation in randaugment.draw_operations(rng)]
    shares = np.unique(names, return_counts=True)[1] / 3000
    assert shares == pytest.approx([1 / 7] * 14, abs=0.025)


@given(st.integers(30, 500), st.integers(30, 500), st.integers(0, 2**32))
def test_random_boxes_fit(height, width, seed):
    top, left, rows, columns = random_box(height, width, np.random.default_rng(seed))
    assert 0 <= top <= height - rows and 0 <= left <= width - columns
    assert 0.66 < columns / rows < 1.5


@given(st.integers(0, 2**32))
def test_a_clips_frames_share_every_random_draw(seed):
    clip = training_clip(9, lambda _: picture(0), Preprocessing(4, 32, "crop", 1), "paper", np.random.default_rng(seed))
    assert clip.shape == (4, 32, 32, 3) and clip.dtype == np.uint8
    assert (clip == clip[0]).all()
