"""Layers that all the networks share. Each exposes its weights, so that a neighbour can fold them into its own."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

EPSILON = 1e-5  # PyTorch's, in every norm
_MOMENTUM = 0.9

Initializer = Callable[..., jax.Array]


class Affine(NamedTuple):
    """x * scale + offset, channel by channel."""

    scale: jax.Array
    offset: jax.Array


class Linear(NamedTuple):
    """x @ kernel + bias."""

    kernel: jax.Array
    bias: jax.Array

    def __call__(self, x: jax.Array) -> jax.Array:
        # On 2-D rows XLA hands the product and its bias to one library call.
        rows = x.reshape(-1, x.shape[-1]) @ self.kernel.astype(x.dtype) + self.bias.astype(x.dtype)
        return rows.reshape(*x.shape[:-1], -1)

    def after(self, affine: Affine) -> "Linear":
        """One layer that equals `affine`, then this one. It costs a pass over weights, not activations."""
        bias = self.bias + (affine.offset[:, None] * self.kernel).sum(0)
        return Linear(affine.scale[:, None] * self.kernel, bias)


def uniform(bound: float) -> Initializer:
    return lambda key, shape: jax.random.uniform(key, shape, minval=-bound, maxval=bound)


class Dense(nn.Module):
    inputs: int
    features: int
    kernel_init: Initializer = nn.initializers.normal(0.02)

    def setup(self) -> None:
        self.weights = Linear(
            self.param("kernel", self.kernel_init, (self.inputs, self.features)),
            self.param("bias", nn.initializers.zeros, (self.features,)),
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.weights(x)


class Conv3D(nn.Module):
    """A size-preserving convolution of [B, T, H, W, C]. It starts as PyTorch's Conv3d does."""

    inputs: int
    features: int
    size: tuple[int, int, int] = (1, 1, 1)
    depthwise: bool = False
    kernel_init: Initializer | None = None
    bias_init: Initializer | None = None

    def setup(self) -> None:
        shape = (*self.size, 1 if self.depthwise else self.inputs, self.features)
        default = uniform(math.prod(shape[:-1]) ** -0.5)
        self.kernel = self.param("kernel", self.kernel_init or default, shape)
        self.bias = self.param("bias", self.bias_init or default, (self.features,))

    def __call__(self, x: jax.Array) -> jax.Array:
        y = jax.lax.conv_general_dilated(
            x,
            self.kernel.astype(x.dtype),
            window_strides=(1, 1, 1),
            padding="SAME",
            dimension_numbers=("NDHWC", "DHWIO", "NDHWC"),
            feature_group_count=self.inputs if self.depthwise else 1,
        )
        return y + self.bias.astype(x.dtype)

    def pointwise(self) -> Linear:
        """A 1x1x1 convolution as the matrix product that it is."""
        return Linear(self.kernel.reshape(self.inputs, self.features), self.bias)


class LayerNorm(nn.Module):
    features: int

    def setup(self) -> None:
        self.affine = Affine(
            self.param("scale", nn.initializers.ones, (self.features,)),
            self.param("bias", nn.initializers.zeros, (self.features,)),
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        return (_standardized(x)[0] * self.affine.scale + self.affine.offset).astype(x.dtype)


def _standardized(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """In float32, with the inverse of each row's deviation."""
    x = x.astype(jnp.float32)
    centred = x - x.mean(-1, keepdims=True)
    inverse = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + EPSILON)
    return centred * inverse, inverse


def standardize(x: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Zero mean and unit variance over the last axis: LayerNorm without its affine part."""

    def forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        unit, inverse = _standardized(x)
        # XLA would otherwise make both again in the backward pass, and keep a copy of x to do so.
        unit, inverse = jax.lax.optimization_barrier((unit.astype(dtype), inverse))
        return unit, (unit, inverse)

    # Written from the output, which the next product keeps anyway, so that the input need not be stored.
    def backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array]:
        unit, gradient = saved[0].astype(jnp.float32), gradient.astype(jnp.float32)
        # One mean after the other, here and above, is the form that XLA fuses into one kernel on a GPU.
        gradient -= gradient.mean(-1, keepdims=True)
        along = unit * (gradient * unit).mean(-1, keepdims=True)
        return (((gradient - along) * saved[1]).astype(input_dtype),)

    input_dtype = x.dtype
    function = jax.custom_vjp(lambda x: forward(x)[0])
    function.defvjp(forward, backward)
    return function(x)


class Moments(NamedTuple):
    """A batch's statistics for each channel, over all devices."""

    mean: jax.Array
    variance: jax.Array
    size: int


def batch_moments(x: jax.Array, axis_name: str | None) -> Moments:
    rows = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
    mean, square, size = rows.mean(0), (rows * rows).mean(0), len(rows)
    if axis_name:
        mean, square = jax.lax.pmean((mean, square), axis_name)
        size *= jax.lax.axis_size(axis_name)
    return Moments(mean, jnp.maximum(square - mean * mean, 0), size)


class BatchNorm(nn.Module):
    """PyTorch's BatchNorm: unlike Flax's, its running variance is the unbiased one."""

    features: int
    axis_name: str | None = None

    def setup(self) -> None:
        shape = (self.features,)
        self.scale = self.param("scale", nn.initializers.ones, shape)
        self.bias = self.param("bias", nn.initializers.zeros, shape)
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        self.variance = self.variable("batch_stats", "variance", jnp.ones, shape)

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        scale, offset = self.affine(batch_moments(x, self.axis_name) if train else None)
        return (x * scale + offset).astype(x.dtype)

    def affine(self, batch: Moments | None) -> Affine:
        """What the norm does to a training batch, which it also records, or with None in evaluation."""
        mean, variance = self.mean.value, self.variance.value
        if batch is not None:
            unbiased = batch.variance * batch.size / max(batch.size - 1, 1)
            self.mean.value = _MOMENTUM * mean + (1 - _MOMENTUM) * batch.mean
            self.variance.value = _MOMENTUM * variance + (1 - _MOMENTUM) * unbiased
            mean, variance = batch.mean, batch.variance
        scale = self.scale * jax.lax.rsqrt(variance + EPSILON)
        return Affine(scale, self.bias - mean * scale)


def dropout(x: jax.Array, rate: float, keys: jax.Array | None, site: int = 0) -> jax.Array:
    """Dropout with a key for each example, so that the split over devices does not change the masks."""
    if keys is None or rate == 0:
        return x
    keep = jax.vmap(lambda key: jax.random.bernoulli(jax.random.fold_in(key, site), 1 - rate, x.shape[1:]))(keys)
    return jnp.where(keep, x / (1 - rate), 0)


def probe(module: nn.Module, features: jax.Array) -> jax.Array:
    """Marks the [..., h, w, C] map that heat maps are drawn from. It costs nothing unless one is asked for."""
    if not module.is_mutable_collection("intermediates"):
        return features
    module.sow("intermediates", "features", features)
    return module.perturb("features", features)
