"""The image networks of BCFS-Net's comparison tables, from Keras's applications, as Flax modules.

Keras holds the graph of layers and none of their values. Those are Flax variables, handed over for each call.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.errors import UserError
from mffl_jax.models.bcfsnet import only_frame
from mffl_jax.models.layers import XAVIER, Initializer

# Flax's names, by which the trainer spares norms from weight decay.
_PLACES = {
    "gamma": ("params", "scale"),
    "beta": ("params", "bias"),
    "moving_mean": ("batch_stats", "mean"),
    "moving_variance": ("batch_stats", "variance"),
}


class KerasTrunk(nn.Module):
    """Runs a Keras model, with a Flax variable for each weight that it trains and each BatchNorm statistic."""

    build: Callable[[], Any]  # gives the model

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        graph, values, statistics = self.build(), [], []
        for layer in graph.layers:
            for weight, variable in _Variables(name=layer.name)(layer) if layer.weights else ():
                values.append((weight, variable.value))
                statistics += [] if weight.trainable else [(weight, variable)]
            if train and hasattr(layer, "seed_generator"):
                values.append((layer.seed_generator.state, jax.random.bits(self.make_rng("dropout"), (2,))))
        with import_keras().StatelessScope(values, initialize_variables=False) as scope:
            y = graph(x, training=train)
        for weight, variable in statistics if train and not self.is_initializing() else ():
            variable.value = scope.get_current_value(weight)
        return y


class _Variables(nn.Module):
    """Pairs one layer's weights with their variables."""

    @nn.compact
    def __call__(self, layer: Any) -> list[tuple[Any, Any]]:
        def start(weight: Any) -> jax.Array:
            return _initializer(layer, weight.name)(self.make_rng("params"), weight.shape)

        return [
            (weight, self.variable(*_PLACES.get(weight.name, ("params", weight.name)), start, weight))
            for weight in layer.weights
            if weight.trainable or weight.name in _PLACES
        ]


class KerasNetwork(nn.Module):
    """A Keras application without its top, then a mean over the picture and a dense layer, as that top has."""

    num_classes: int
    dtype: DTypeLike = jnp.float32  # of the products; weights and statistics stay float32

    family: ClassVar[str]  # the module of keras.applications that has the class's name and its input scaling
    smallest: ClassVar[int] = 32
    top_dropout: ClassVar[float] = 0.0

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        name = type(self).__name__
        pixels = only_frame(clips, name, self.smallest).astype(jnp.float32)
        applications = getattr(import_keras().applications, self.family)
        build = functools.partial(
            build_graph, getattr(applications, name), pixels.shape[1:], jnp.dtype(self.dtype).name
        )
        x = KerasTrunk(build, name="trunk")(applications.preprocess_input(pixels), train)
        x = nn.Dropout(self.top_dropout, deterministic=not train)(x.mean(axis=(1, 2), dtype=jnp.float32))
        return nn.Dense(self.num_classes, kernel_init=XAVIER, name="head")(x)


class DenseNet121(KerasNetwork):
    family = "densenet"


class ResNet50(KerasNetwork):
    family = "resnet"


class Xception(KerasNetwork):
    family, smallest = "xception", 71


class InceptionV3(KerasNetwork):
    family, smallest = "inception_v3", 75


class EfficientNetB0(KerasNetwork):
    family, top_dropout = "efficientnet", 0.2


def import_keras() -> Any:
    # Keras takes its backend from the environment, once.
    before = os.environ.get("KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "jax"
    try:
        import keras
    except ImportError as error:
        raise UserError(
            f"This network comes from Keras 3, which could not be imported ({error}). In mffl-jax's folder, run: "
            'pip install ".[keras]"'
        ) from error
    finally:
        os.environ.pop("KERAS_BACKEND")
        os.environ.update({} if before is None else {"KERAS_BACKEND": before})
    found = keras.backend.backend(), keras.backend.image_data_format()
    if found != ("jax", "channels_last"):
        raise UserError(
            f"This network needs Keras 3 with jax and channels_last, but it has {' and '.join(found)}. Set "
            "KERAS_BACKEND=jax before Keras is first imported, and check image_data_format in ~/.keras/keras.json."
        )
    return keras


@functools.cache
def build_graph(application: Any, shape: tuple[int, ...], precision: str) -> Any:
    keras = import_keras()

    def build() -> Any:
        keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
        with keras.StatelessScope(initialize_variables=False):
            graph = application(include_top=False, weights=None, input_shape=shape)
        for layer in graph.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.9  # as in the other networks; Keras's 0.99 takes hundreds of steps to settle
        return graph

    # A new thread is outside JAX's current trace, and has its own Keras state: the precision stays in it, and
    # unnamed layers are numbered from the start, so that stored weights find them again.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(build).result()


def _initializer(layer: Any, weight: str) -> Initializer:
    """The layer's own, but drawing from a JAX key."""
    own = getattr(layer, f"{weight.removesuffix('_kernel')}_initializer", None) or layer.depthwise_initializer
    if isinstance(own, import_keras().initializers.VarianceScaling):
        return nn.initializers.variance_scaling(own.scale, own.mode, own.distribution)
    return lambda key, shape: own(shape, "float32")
