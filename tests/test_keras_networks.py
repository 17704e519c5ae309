import sys

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from mffl_jax import devices
from mffl_jax.errors import UserError
from mffl_jax.models import count_parameters
from mffl_jax.models.fast.comparison import relative_error
from mffl_jax.models.keras_networks import KerasTrunk, build_graph, import_keras
from tests.support import random_clips, random_model, spec_of


@pytest.fixture
def keras():
    try:
        return import_keras()
    except UserError as error:
        pytest.skip(str(error))


# What Keras counts as trainable in each whole application, with classes=3.
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("densenet121", 6_956_931),
        ("resnet50", 23_540_739),
        ("xception", 20_813_099),
        ("inceptionv3", 21_774_499),
        ("efficientnetb0", 4_011_391),
    ],
)
def test_parameter_counts_are_kerass(keras, name, count):
    assert count_parameters(spec_of(name, frames=1, size=224).shapes()) == count


def test_batch_norm_and_dropout_train_alike_on_one_device_and_two(keras):
    def application(input_shape, **_):
        layers = keras.layers
        return keras.Sequential([keras.Input(input_shape), layers.BatchNormalization(), layers.Dropout(0.25)])

    trunk = KerasTrunk(lambda: build_graph(application, (8, 8, 3), "float32"))
    x = random_clips(4, 1, 8)[:, 0] * np.arange(1, 5, dtype=np.float32)[:, None, None, None]
    variables = jax.jit(lambda: trunk.init(jax.random.key(0), x, False))()

    def step(state, x):
        def loss(params):
            y, changed = trunk.apply(variables | {"params": params}, x, True, rngs=state, mutable=["batch_stats"])
            return (y**3).mean(), (y, changed["batch_stats"]["batch_normalization"])

        return jax.grad(loss, has_aux=True)(variables["params"])

    one, two = (devices.compile_sharded(step, devices.data_mesh(jax.devices()[:n]), devices.REPLICATED) for n in (1, 2))
    _, (y, running) = result = one(jax.random.key(1), x)
    assert relative_error(two(jax.random.key(1), x), result) < 1e-5
    assert np.mean(y == 0) == pytest.approx(0.25, abs=0.05) and (one(jax.random.key(2), x)[1][0] != y).any()
    mean, variance = x.mean((0, 1, 2), np.float64), x.var((0, 1, 2), np.float64)
    np.testing.assert_allclose(y, (y != 0) * (x - mean) / np.sqrt(variance) / 0.75, atol=1e-4)
    np.testing.assert_allclose([running["mean"], running["variance"]], [0.1 * mean, 0.9 + 0.1 * variance], rtol=1e-4)


def test_stored_names_do_not_depend_on_what_keras_built_before(keras):
    keras.layers.Conv2D(1, 1)
    # Xception leaves its shortcuts unnamed.
    names = [set(spec_of("xception", frames=1, size=size).shapes()["params"]["trunk"]) for size in (224, 71)]
    assert names[0] == names[1] >= {"conv2d", "conv2d_3", "batch_normalization_3"}


@pytest.mark.parametrize(("frames", "size", "message"), [(2, 75, "one frame"), (1, 74, "at least 75 pixels")])
def test_an_input_that_the_network_cannot_take_is_refused(frames, size, message):
    with pytest.raises(UserError, match=message):
        spec_of("inceptionv3", frames=frames, size=size).shapes()


def test_without_keras_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    with pytest.raises(UserError, match=r'pip install ".\[keras\]"'):
        spec_of("resnet50", frames=1, size=32).shapes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DenseNet121", "ResNet50", "Xception", "InceptionV3", "EfficientNetB0"])
def test_the_outputs_are_those_of_kerass_whole_application(keras, name):
    model, clips = random_model(spec_of(name.lower(), frames=1, size=75)), random_clips(2, 1, 75)
    network = model.spec.network()
    keras.backend.clear_session()
    whole = getattr(keras.applications, name)(
        weights=None, input_shape=(75, 75, 3), classes=3, classifier_activation=None
    )
    assert sum(np.prod(weight.shape) for weight in whole.trainable_weights) == count_parameters(model.variables)
    ours = {path[-2:]: value for path, value in flatten_dict(model.variables).items()}
    names = {"gamma": "scale", "beta": "bias", "moving_mean": "mean", "moving_variance": "variance"}
    for layer in whole.layers:
        for weight in () if layer.name == "normalization" else layer.weights:
            weight.assign(ours[layer.name.replace("predictions", "head"), names.get(weight.name, weight.name)])
    pixels = getattr(keras.applications, network.family).preprocess_input(clips[:, 0].astype(np.float32))
    assert relative_error(jax.jit(network.apply)(model.variables, clips), whole.predict(pixels, verbose=0)) < 1e-5
