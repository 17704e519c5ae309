import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mffl_jax.models import MFFL, count_parameters
from mffl_jax.models.fast.maximum import max_fusion
from mffl_jax.weights.pretrained import load_pretrained
from mffl_jax.weights.prompt_model import embed_texts
from mffl_jax.weights.torch_names import from_torch, to_torch
from tests.support import SMALL_VIT, apply, random_clips, random_model, spec_of


def h(shape, j):
    """The formula that filled the original PyTorch modules when the expected values below were computed."""
    n = np.arange(math.prod(shape), dtype=np.int64)
    return ((31 * n * n + 7 * n + 17 * j) % 1009 / 1009 - 0.5).reshape(shape).astype(np.float32)


def filled(shapes, prefix):
    tensors = {}
    for name, value in to_torch(jax.tree.map(lambda leaf: np.zeros(leaf.shape), shapes)).items():
        offset = name.endswith("running_var") or (name.endswith(".weight") and value.ndim == 1)
        tensors[name] = h(value.shape, sum(name.removeprefix(prefix).encode())) + offset
    return from_torch(tensors, shapes, "the formula")


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("mfflnet", {"mffl_blocks": ()}, 85_801_731),
        ("mfflnet", {}, 99_318_919),
        ("uniformerv2", {"local_mhra": 0}, 114_246_915),
        ("uniformerv2", {"local_mhra": 1}, 123_742_467),
        ("uniformerv2", {"local_mhra": 2}, 133_238_019),
    ],
)
def test_parameter_counts_match_the_original_modules(name, options, count):
    assert count_parameters(spec_of(name, size=224, **options).shapes()) == count


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("train", "first", "last", "magnitude"),
    [
        (False, [2.33248, 1.02702, 0.00238, -1.70384], [2.89702, -0.19421, 1.39947, -0.51819], 1.34490),
        (True, [2.32621, 0.98914, 0.01635, -1.79281], [2.89702, -0.19420, 1.39947, -0.51819], 1.34839),
    ],
)
def test_mffl_matches_the_authors_module(plain, train, first, last, magnitude):
    x = 4 * h((2, 24, 5, 3, 4), 0).transpose(0, 2, 3, 4, 1)
    block = MFFL()
    shapes = {kind: {"mffl_0": tree} for kind, tree in jax.eval_shape(block.init, jax.random.key(0), x).items()}
    variables = {
        kind: tree["mffl_0"] for kind, tree in filled(shapes, "backbone.transformer.resblocks.0.mffl.").items()
    }
    y, _ = jax.jit(lambda: apply(block, plain, variables, x, train, mutable=["batch_stats"]))()
    np.testing.assert_allclose(
        [*y[0, 0, 0, 0, :4], *y[1, 4, 2, 3, 20:], abs(y).mean()], [*first, *last, magnitude], atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "local", "expected"),
    [
        ("mfflnet", 0, [[1.46203, -0.22604, -1.04252, 0.30740], [1.24656, 0.20398, -1.24295, 0.05975]]),
        ("uniformerv2", 0, [[1.66874, 0.31733, -1.23633, 0.19794], [1.25915, 0.53773, -1.67650, -0.10515]]),
        ("uniformerv2", 1, [[1.08961, -0.43110, -1.13965, 0.98030], [1.20798, -0.09174, -1.35479, 0.91326]]),
    ],
)
@pytest.mark.parametrize("plain", [False, True])
def test_backbones_match_the_original_modules(name, local, expected, plain):
    spec = spec_of(name, classes=(), size=64, width=24, heads=2, local_mhra=local)
    clips = 4 * h((2, 3, 4, 64, 64), 0).transpose(0, 2, 3, 4, 1) * 57.375 + 114.75
    features = jax.jit(partial(apply, spec.network(), plain))(filled(spec.shapes(), "backbone."), clips)
    np.testing.assert_allclose(features[:, :4], expected, atol=1e-4)


@pytest.mark.slow
def test_real_clip_weights_give_openclips_outputs():
    model = load_pretrained("clip")
    image = 4 * h((3, 224, 224), 0).transpose(1, 2, 0) * 57.375 + 114.75
    feature = jax.jit(model.spec.network().apply)(model.variables, image[None, None])
    np.testing.assert_allclose(feature[0, :4], [0.5438, -0.6342, 0.3649, -0.3425], atol=1e-3)
    text = embed_texts(["a photo of fire", "a longer sentence, so that the first is padded"])
    np.testing.assert_allclose(text[0, :4], [-0.1527, 0.0078, 0.0141, 0.0452], atol=1e-3)


@pytest.mark.parametrize("name", ["mfflnet", "uniformerv2", "bcfsnet"])
def test_the_networks_are_ordinary_flax(name):
    frames = 1 if name == "bcfsnet" else 2
    model, clips = random_model(spec_of(name, frames=frames, **SMALL_VIT)), random_clips(2, frames)
    network, variables = model.spec.network(), model.variables

    @partial(jax.jit, static_argnums=1)
    def run(seed, train, params=variables["params"]):
        rngs = {"dropout": jax.random.key(seed)}
        return network.apply(variables | {"params": params}, clips, train, rngs=rngs, mutable=["batch_stats"])[0]

    assert (run(0, True) == run(0, True)).all() and (run(0, True) != run(1, True)).all()
    assert (run(0, False) == run(1, False)).all()
    # Along the head's bias, each logit moves at the rate of one.
    direction = jax.tree.map(np.zeros_like, variables["params"])
    direction["head"]["bias"] += 1
    np.testing.assert_allclose(jax.jvp(lambda params: run(0, False, params), [variables["params"]], [direction])[1], 1)
    _, captured = jax.eval_shape(lambda: network.apply(variables, clips, capture_intermediates=True))
    assert captured["intermediates"]["head"]["__call__"][0].shape == (2, 3)
    assert "head" in nn.tabulate(network, jax.random.key(0), console_kwargs={"width": 200})(clips)


def test_kernel_sizes_set_mfconv3ds_scales():
    branches = spec_of(**SMALL_VIT, kernel_sizes=(1, 9)).shapes()["params"]["mffl_1"]["mfconv3d"]
    assert [branch["time"]["kernel"].shape for branch in branches.values()] == [(1, 1, 1, 1, 10), (9, 1, 1, 1, 10)]


@pytest.mark.parametrize("branches", [1, 3, 8, 9])
def test_max_fusion_shares_the_gradient_among_ties_as_jnp_max_does(branches):
    rng = np.random.default_rng(0)
    stacked, gradient = rng.integers(0, 3, (branches, 5, 40)).astype(np.float32), rng.random((5, 40), np.float32)
    actual, expected = (
        jax.vjp(function, stacked)[1](gradient) for function in (max_fusion, lambda x: jnp.max(x, axis=0))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_running_variance_is_unbiased_with_momentum_one_tenth():
    x = np.random.default_rng(0).normal(3, 2, (1, 2, 2, 2, 8)).astype(np.float32)
    _, changed = jax.jit(lambda: MFFL().apply(MFFL().init(jax.random.key(0), x), x, True, mutable=["batch_stats"]))()
    norm = changed["batch_stats"]["mfconv3d"]["branch_5"]["norm"]
    np.testing.assert_allclose(norm["mean"], 0.1 * x.mean((0, 1, 2, 3)), rtol=1e-5)
    np.testing.assert_allclose(norm["variance"], 0.9 + 0.1 * x.var((0, 1, 2, 3), ddof=1), rtol=1e-4)


def test_fresh_blocks_start_as_the_authors_do_and_as_zero_on_request():
    x = np.random.default_rng(0).normal(size=(1, 2, 2, 2, 96)).astype(np.float32)
    y, variables = jax.jit(MFFL(zero_shortcut=True).init_with_output)(jax.random.key(0), x)
    assert not y.any()
    largest = {"/".join(path): abs(value).max() for path, value in flatten_dict(variables["params"]).items()}
    assert largest["mfconv3d/branch_3/down/kernel"] == pytest.approx(96**-0.5, rel=0.01)
    assert largest["mfconv3d/branch_7/time/kernel"] == pytest.approx(7**-0.5, rel=0.02)
    assert largest["fstfl/position/kernel"] == pytest.approx((6 / (343 * 97)) ** 0.5, rel=0.01)
    assert largest["fstfl/squeeze/kernel"] == pytest.approx((6 / (96 + 12)) ** 0.5, rel=0.01)
