"""The fast forms against the models as written, and what happens when they differ."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import correlate

from mffl_jax import Detector, devices
from mffl_jax.inference import choice
from mffl_jax.inference.classifier import Classifier
from mffl_jax.models import MFFL, layers
from mffl_jax.models import mffl as equations
from mffl_jax.models.bcfsnet import Halve
from mffl_jax.models.fast import switch, transformer
from mffl_jax.models.fast.comparison import Comparison, find_sites, random_weights, relative_error
from mffl_jax.models.fast.forms import FORMS, PORTABLE
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.models.transformer import Attention
from tests.own_modules import Doubled
from tests.support import ROOT, SMALL_VIT, apply, random_clips, random_model, spec_of

# 5 x 5 patches, and so an even number of tokens; with 4 x 4, cuDNN needs padding.
VIDEO = spec_of(frames=9, size=40, **SMALL_VIT)
NETWORKS = {
    "mfflnet": VIDEO,
    "odd tokens": spec_of(frames=2, size=32, **SMALL_VIT, kernel_sizes=(1, 5)),
    "uniformerv2": spec_of("uniformerv2", frames=2, size=32, **SMALL_VIT),
    # So large an epsilon shows wherever it is left out.
    "plain vit": spec_of(frames=2, size=32, **SMALL_VIT, quick_gelu=False, pre_norm=False, epsilon=0.1),
    "bcfsnet": spec_of("bcfsnet", frames=1, size=22),
    "even sides": spec_of("bcfsnet", frames=1, size=12),
    "no dfm": spec_of("bcfsnet", frames=1, size=16, dfm=False, keep="different"),
}
CASES = [
    *(("mfflnet", form) for form in ("pointwise", "depthwise", "mfconv3d", "fstfl", "embedding", "attention", "mlp")),
    *(("odd tokens", form) for form in ("layouts", "mfconv3d", "cudnn", "trunk")),
    ("plain vit", "trunk"),
    *(("uniformerv2", form) for form in ("cross_attention", "trunk")),
    *(("bcfsnet", form) for form in ("pointwise", "winograd", "pooling", "dfm", "wsm")),
    ("even sides", "dfm_blocks"),
    ("no dfm", "wsm"),
]


@pytest.fixture
def cudnn_calls(monkeypatch):
    """JAX's other implementation of the same call, since a CPU has no cuDNN."""
    calls, real = [], jax.nn.dot_product_attention

    def stand_in(q, k, v, implementation, **options):
        calls.append((implementation, q.shape[1]))
        return real(q, k, v, **options, implementation="xla")

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    return calls


def comparison(spec, form, train=True, precision="float32"):
    runtime = Runtime(jnp.dtype(precision), mesh=devices.data_mesh(jax.devices()[:1]))
    return Comparison(find_sites(spec.network(runtime.dtype), spec.clips(2), train)[form], runtime, train)


def test_every_form_is_tested_and_written_for_todays_code():
    # The kernels have tests of their own, in Pallas's interpreter.
    assert {form for _, form in CASES} == {form.name for form in FORMS if not form.name.endswith("_kernel")}
    for form in FORMS:
        assert form.literals == {kind: switch.current_fingerprint(form, kind) for kind in form.literals}


@pytest.mark.parametrize("train", [True, False], ids=["train", "infer"])
@pytest.mark.parametrize(("network", "form"), CASES)
def test_each_form_gives_its_literal_modules_outputs_statistics_and_gradients(network, form, train, cudnn_calls):
    (needs,) = (one.needs for one in FORMS if one.name == form)
    forms = PORTABLE | {"cudnn"} if form == "trunk" else frozenset({form, *needs})
    difference = comparison(NETWORKS[network], form, train).difference(forms)
    assert difference.error < 2e-5, difference
    assert bool(cudnn_calls) == ("cudnn" in forms)
    assert all(call == ("cudnn", 18 if train else 17) for call in cudnn_calls)


@pytest.mark.parametrize("network", ["mfflnet", "bcfsnet"])
def test_all_forms_together_give_the_networks_gradients(network):
    model = random_model(spec := NETWORKS[network])
    clips = random_clips(2, spec.preprocessing.num_frames, spec.preprocessing.size)
    if network == "bcfsnet":
        model.variables["params"]["dfm"]["norm"]["scale"][::3] *= -1

    def results(as_written):
        def loss(params):
            options = {"training": True, "rngs": jax.random.key(0), "mutable": ["batch_stats"]}
            logits, changed = apply(
                spec.network(), as_written, model.variables | {"params": params}, clips, True, **options
            )
            return jnp.sin(logits).sum(), (logits, changed)

        return jax.jit(jax.grad(loss, has_aux=True))(model.variables["params"])

    assert 0 < relative_error(results(False), results(True)) < 1e-4


@pytest.mark.parametrize(("size", "shape"), [(3, (2, 1, 1)), (3, (4, 9, 14)), (5, (2, 8, 3)), (5, (3, 13, 6))])
def test_winograd_is_scipys_correlation_at_any_size_and_on_two_devices(size, shape):
    x = np.random.default_rng(size).standard_normal((*shape, 32), np.float32)
    conv = layers.conv2d(33, size, jnp.float32, "conv")
    variables = random_weights(jax.eval_shape(conv.init, jax.random.key(0), x))
    runtime = Runtime(forms=frozenset({"winograd"}), mesh=devices.data_mesh())
    program = jax.jit(lambda x: switch.apply(runtime, conv, variables, x, training=True))
    padded, params = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)]), variables["params"]
    expected = [correlate(padded, kernel[None], "valid")[..., 0] for kernel in np.moveaxis(params["kernel"], -1, 0)]
    np.testing.assert_allclose(program(x), np.stack(expected, -1) + params["bias"], atol=2e-4)
    # Three examples cannot be shared between two devices.
    assert ("convolution" in program.lower(x).as_text()) == (len(x) == 3)


@pytest.mark.parametrize(
    ("sides", "size", "options"),
    [
        ((2, 5, 8), (3, 3, 3), {"strides": (1, 2, 8), "padding": 1, "use_bias": False}),
        ((7, 6), (5, 5), {"strides": 3, "padding": 2}),
        ((2,), (7,), {}),
        ((6, 6), (3, 3), {"strides": 2}),  # "SAME" pads one side only, so it runs as written
    ],
)
def test_a_depthwise_convolution_has_xlas_outputs_and_gradients(sides, size, options):
    x = np.random.default_rng(0).standard_normal((2, *sides, 3), np.float32)
    conv = nn.Conv(3, size, feature_group_count=3, **options)
    variables = random_weights(jax.eval_shape(conv.init, jax.random.key(0), x))

    def results(function):
        y, pull_back = jax.vjp(function, variables, x)
        return y, pull_back(jnp.cos(y))

    fast = jax.jit(partial(switch.apply, Runtime(forms=frozenset({"depthwise"})), conv))
    assert relative_error(results(fast), results(conv.apply)) < 1e-6
    assert ("convolution" in fast.lower(variables, x).as_text()) == (options == {"strides": 2})


def test_pooling_is_the_same_as_an_accelerator_computes_it():
    x = np.random.default_rng(0).standard_normal((2, 7, 10, 3), np.float32)
    for runtime in (Runtime(forms=PORTABLE), Runtime(forms=PORTABLE, mesh=devices.data_mesh())):
        expected = sliding_window_view(x, (2, 2), axis=(1, 2))[:, ::2, ::2].max(axis=(-2, -1))
        np.testing.assert_array_equal(switch.apply(runtime, Halve(), {}, x), expected)


def test_a_cpu_with_bfloat16_rounds_only_the_blocks_products_and_only_for_alarms(monkeypatch):
    model = random_model(spec_of(frames=1, width=512, heads=8, depth=2, patch_size=8, mffl_blocks=()))
    clips = random_clips(2, frames=1)
    exact = jax.nn.softmax(jax.jit(model.spec.network().apply)(model.variables, clips))
    monkeypatch.setattr(devices, "cpu_multiplies_bfloat16", lambda: True)
    assert 1e-5 < abs(Detector(model).classifier(clips) - exact).max() < 5e-3
    kept = {str(leaf.dtype) for leaf in jax.tree.leaves(Classifier(model).variables)}
    monkeypatch.setattr(devices, "cpu_multiplies_bfloat16", lambda: False)
    assert kept | {str(leaf.dtype) for leaf in jax.tree.leaves(Detector(model).classifier.variables)} == {"float32"}


def test_the_cudnn_branch_traces_forward_and_backward():
    module, x = Attention(2, jnp.bfloat16), jnp.zeros((2, 197, 128), jnp.bfloat16)
    variables, runtime = (
        jax.eval_shape(module.init, jax.random.key(0), x),
        Runtime(forms=frozenset({"attention", "cudnn"})),
    )
    with pytest.MonkeyPatch.context() as patch:
        # What JAX asks of the machine before it traces.
        patch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91000)
        patch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_compute_capability", lambda _: True)
        gradient = jax.grad(lambda variables: switch.apply(runtime, module, variables, x, training=True).sum())
        program = str(jax.make_jaxpr(gradient)(variables))
    assert "dot_product_attention_fwd" in program and "dot_product_attention_bwd" in program


def test_in_16_bits_rounding_passes_and_a_wrong_query_bias_gradient_does_not(monkeypatch):
    spec = spec_of(frames=2, size=112, width=128, heads=2, patch_size=8, mffl_blocks=())
    right = comparison(spec, "attention_kernel", precision="bfloat16").difference(PORTABLE)
    assert right.error < right.limit

    def mix(call, x, kernel, bias, length, real=transformer._mix):
        return real(call, x, kernel, 0.27 * bias + jax.lax.stop_gradient(0.73 * bias), length)

    monkeypatch.setattr(transformer, "_mix", mix)
    wrong = comparison(spec, "attention_kernel", precision="bfloat16").difference(PORTABLE)
    assert wrong.error > 2 * wrong.limit and wrong.tensor.endswith("qkv/bias")


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("(fused) + shortcut", "(fused) - shortcut", True),
        ('POINT, narrow, "down")', 'POINT, narrow, "down") ** 2', True),
        ("jnp.max(", "jnp.mean(", True),
        ("x = x * nn.sigmoid(", "x = x * nn.tanh(", True),
        ("nn.relu(", "nn.gelu(", True),
        ("  # eq. 3", "  # a comment", False),
    ],
    ids=["eq. 1", "eq. 2", "eq. 3", "eq. 4", "eq. 5", "a comment"],
)
def test_editing_an_equation_changes_what_runs(tmp_path, old, new, changes):
    script = """
import jax, numpy as np
from mffl_jax.models import MFFL
from mffl_jax.models.fast import comparison, forms, runtime, switch
x = np.random.default_rng(0).normal(size=(1, 3, 2, 2, 24)).astype(np.float32)
variables = comparison.random_weights(jax.eval_shape(MFFL().init, jax.random.key(0), x))
np.save("y.npy", jax.jit(lambda: switch.apply(runtime.Runtime(forms=forms.PORTABLE), MFFL(), variables, x))())
"""
    file = shutil.copytree(ROOT / "mffl_jax", tmp_path / "mffl_jax") / "models/mffl.py"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    log = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, check=True)
    x = np.random.default_rng(0).normal(size=(1, 3, 2, 2, 24)).astype(np.float32)
    unedited = jax.jit(MFFL().apply)(random_weights(jax.eval_shape(MFFL().init, jax.random.key(0), x)), x)
    assert (relative_error(np.load(tmp_path / "y.npy"), unedited) > 1e-4) == changes
    # Equation 1 always runs as written.
    assert (b"has been edited, so it runs as written" in log.stderr) == (changes and "shortcut" not in old)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [(layers, "EPSILON", 1.0), (equations.FConv3D, "__call__", lambda self, x, train: x), (equations, "conv3d", None)],
    ids=["a constant", "a method", "a helper"],
)
def test_what_a_notebook_replaces_runs_too(monkeypatch, owner, name, value):
    model, clips = random_model(spec_of(**SMALL_VIT)), random_clips(2)
    monkeypatch.setattr(owner, name, value or (lambda *args, **kwargs: -layers.conv3d(*args, **kwargs)))
    as_written = jax.nn.softmax(jax.jit(model.spec.network().apply)(model.variables, clips))
    np.testing.assert_allclose(Classifier(model)(clips), as_written, atol=1e-5)


def test_a_subclass_runs_as_written_and_the_log_says_so(monkeypatch):
    monkeypatch.setattr(switch, "_say_once", (said := []).append)
    model, clips = random_model(spec_of(**SMALL_VIT)), random_clips(2)
    doubled = jax.jit(lambda: apply(Doubled(3, **SMALL_VIT), False, model.variables, clips, False))()
    np.testing.assert_allclose(doubled, 2 * jax.jit(model.spec.network().apply)(model.variables, clips), atol=1e-4)
    assert set(said) == {"Doubled is a subclass of MFFLNet, so it runs as written."}


@pytest.fixture
def broken(monkeypatch, tmp_path):
    """Replaces fields of a form, under a cache of this test's own."""
    monkeypatch.setenv("MFFL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("mffl_jax.models.fast.comparison.seconds_per_call", lambda *_, **__: 1.0)

    def change(name, **fields):
        forms = [dataclasses.replace(form, **fields) if form.name == name else form for form in choice.FORMS]
        for module in (switch, choice):
            monkeypatch.setattr(module, "FORMS", forms)

    return change


SMALL = spec_of(frames=2, **SMALL_VIT | {"mffl_blocks": ()})


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda call, x: 1.001 * transformer.mlp(call, x), "0.1% off"), (lambda call, x: 1 / 0, "ZeroDivisionError")],
    ids=["differs", "fails"],
)
def test_on_an_accelerator_a_wrong_form_gives_way_before_its_first_use(broken, monkeypatch, function, reason):
    broken("mlp", function=function)
    monkeypatch.setattr(devices, "on_accelerator", lambda: True)
    monkeypatch.setattr(choice, "_log", SimpleNamespace(info=print, warning=lambda text, *v: said.append(text % v)))
    model, clips, said = random_model(SMALL), random_clips(2, 2), []
    classifier = Classifier(model, batch_size=2)
    assert classifier.runtime.forms == {"embedding", "attention"}
    assert len(said) == 1 and "mlp is not used" in said[0] and reason in said[0]
    np.testing.assert_allclose(classifier(clips), Classifier(model, plain_convolutions=True)(clips), atol=1e-6)

    monkeypatch.setattr(choice, "Comparison", None)  # the second time, nothing is compared
    assert Classifier(model).runtime.forms == classifier.runtime.forms and len(said) == 2


@pytest.mark.parametrize(("seconds", "used"), [(0.9, True), (1.0, False)])
def test_a_kernel_goes_on_only_where_it_is_right_and_faster(broken, monkeypatch, seconds, used):
    broken("mlp_kernel", runs_on=lambda *_: True)
    monkeypatch.setattr(devices, "on_accelerator", lambda: True)
    monkeypatch.setattr(Comparison, "difference", lambda *_: choice.Difference("output", 0, 1))
    monkeypatch.setattr(Comparison, "seconds", lambda _, forms: seconds if "mlp_kernel" in forms else 1.0)
    for _ in range(2):
        assert ("mlp_kernel" in choice.choose_runtime(SMALL, devices.data_mesh(), "train").forms) == used
        monkeypatch.setattr(Comparison, "seconds", None)  # the stored choice holds


def test_check_exits_1_for_a_wrong_form_in_use_and_sets_it_aside_until_it_is_right(broken, mffl):
    def check():
        settings = ["--config.model.mffl_blocks=()", "--config.model.width=6", "--config.data.size=16"]
        code, out, _ = mffl("check", "--config", "demo", *settings, "--json")
        return code, {row["form"]: row["status"] for row in map(json.loads, out.splitlines())}

    broken("embedding", function=lambda call, x: -call.as_written(x))
    code, statuses = check()
    assert code == 1
    assert [statuses[name] for name in ("embedding", "mlp", "trunk", "dfm", "cudnn")] == [
        *("set aside", "in use", "needs embedding", "not in this network", "not for this device")
    ]
    assert "embedding" not in Classifier(random_model(SMALL)).runtime.forms
    broken("embedding", function=next(form.function for form in FORMS if form.name == "embedding"))
    assert check()[0] == 0 and "embedding" in Classifier(random_model(SMALL)).runtime.forms
