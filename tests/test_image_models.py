import jax
import numpy as np
import pytest
from scipy.signal import correlate
from scipy.special import expit

from mffl_jax.models import DFM, WSM, count_parameters
from mffl_jax.models.layers import conv2d
from tests.support import apply, random_model, spec_of


class Alone:
    """Lets `random_model` fill a single module."""

    def __init__(self, module, x):
        self.shapes = lambda: jax.eval_shape(
            lambda: module.init(jax.random.key(0), x, mutable=["params", "batch_stats"])
        )


def convolve(x, kernel, dilation=1):
    spread = np.zeros((dilation * (len(kernel) - 1) + 1,) * 2 + kernel.shape[2:])
    spread[::dilation, ::dilation] = kernel
    reach = len(spread) // 2
    x = np.pad(x, ((0, 0), (reach, reach), (reach, reach), (0, 0)))
    return np.concatenate([correlate(x, spread[None, ..., o], "valid") for o in range(kernel.shape[-1])], -1)


def normalise(x, norm):
    return (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5) * norm["scale"] + norm["bias"]


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("bcfsnet", {}, 7_235_843),
        # torchvision's ResNet18 and VGG16 without their classifiers, plus a 3-class layer.
        ("resnet18", {"dfm": False, "wsm": False}, 11_176_512 + 1539),
        ("vgg16", {"dfm": False, "wsm": False}, 14_714_688 + 1539),
        ("resnet18", {"wsm": False}, 11_176_512 + 1539 - 9536 + 4992),
        ("vgg16", {"dfm": False}, 14_714_688 + 510_464 + 1155),
    ],
)
def test_parameter_counts(name, options, count):
    assert count_parameters(spec_of(name, frames=1, size=224, **options).shapes()) == count


@pytest.mark.parametrize(("stride", "height"), [(2, 12), (2, 11), (1, 7)])
@pytest.mark.parametrize("plain_form", [False, True])
def test_dfm_follows_equations_1_to_5(stride, height, plain_form):
    x, module = np.random.default_rng(0).random((2, height, 10, 3), np.float32), DFM(4, stride)
    variables = random_model(Alone(module, x)).variables
    p = variables["params"]
    plain = convolve(x, p["plain"]["kernel"])[:, ::stride, ::stride] + p["plain"]["bias"]
    dilated = convolve(x, p["dilated"]["kernel"], 2)[:, ::stride, ::stride] + p["dilated"]["bias"]
    expected = normalise(np.concatenate([plain + dilated, -plain + -dilated], -1), p["norm"]).clip(0)
    np.testing.assert_allclose(
        apply(module, plain_form, variables, x, True, mutable=["batch_stats"])[0], expected, atol=1e-4
    )


def test_dfm_takes_whole_numbers_as_their_values():
    x = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)
    variables = random_model(Alone(DFM(4), x)).variables
    np.testing.assert_array_equal(DFM(4).apply(variables, x), DFM(4).apply(variables, x.astype(np.float32)))


@pytest.mark.parametrize(("size", "stride", "dilation"), [(1, 1, 1), (1, 2, 1), (3, 2, 1), (5, 2, 2), (3, 1, 2)])
def test_convolutions_match_scipys(size, stride, dilation):
    x = np.random.default_rng(0).random((2, 7, 8, 3), np.float32)
    module = conv2d(4, size, np.float32, None, stride, dilation)
    params = random_model(Alone(module, x)).variables["params"]
    expected = convolve(x, params["kernel"], dilation)[:, ::stride, ::stride] + params["bias"]
    np.testing.assert_allclose(apply(module, False, {"params": params}, x), expected, atol=1e-5)


@pytest.mark.parametrize("keep", ["similar", "different"])
def test_wsm_follows_equations_6_to_8_and_its_gates_get_gradients(keep):
    x, module = np.random.default_rng(0).normal(size=(2, 5, 6, 4)).astype(np.float32), WSM(0.4, keep)
    variables = random_model(Alone(module, x)).variables
    p = variables["params"]

    def layer(x, name):
        return normalise(convolve(x, p[name]["conv"]["kernel"]), p[name]["norm"]).clip(0)

    def gate(f, axis, name):
        return expit(normalise(f.mean(axis, keepdims=True) @ p[name]["dense"]["kernel"], p[name]["norm"]))

    pooled = np.array([[x[:, i : i + 2, j : j + 2].max((1, 2)) for j in range(6)] for i in range(5)]).transpose(
        2, 0, 1, 3
    )
    f = {
        5: layer(layer(x, "narrow_5"), "branch_5"),
        3: layer(layer(x, "narrow_3"), "branch_3"),
        2: layer(pooled, "branch_2"),
    }
    ch, cv = ({k: gate(f[k], axis, f"{name}_{k}") for k in f} for axis, name in ((2, "rows"), (1, "columns")))
    pairs = [(5, 3), (3, 2), (5, 2)]
    distance = np.concatenate([np.hypot(ch[a] - ch[b], cv[a] - cv[b]) for a, b in pairs], -1)
    means = np.concatenate([(f[a] * (ch[a] + cv[a]) + f[b] * (ch[b] + cv[b])) / 2 for a, b in pairs], -1)
    mask = distance < 0.4 if keep == "similar" else distance >= 0.4

    def run(params):
        y, changed = module.apply(variables | {"params": params}, x, True, mutable=["batch_stats", "metrics"])
        return (y**2).sum(), (y, changed["metrics"]["kept_share"][0])

    grads, (y, share) = jax.jit(jax.grad(run, has_aux=True))(p)
    clear = abs(distance - 0.4) > 1e-4
    np.testing.assert_allclose(y[clear], (mask * means)[clear], atol=1e-4)
    assert 0.1 < mask.mean() < 0.9
    assert share == pytest.approx(mask.mean(), abs=1e-3)
    assert all(abs(grads[f"{side}_{k}"]["dense"]["kernel"]).max() > 1e-3 for side in ("rows", "columns") for k in f)
