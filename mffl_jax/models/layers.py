"""Flax's layers with PyTorch's settings, and the one whose behaviour differs from Flax's."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.errors import UserError

Initializer = Callable[..., jax.Array]

EPSILON = 1e-5  # PyTorch's default, in every norm
NORMAL, XAVIER, ZEROS = nn.initializers.normal(0.02), nn.initializers.xavier_uniform(), nn.initializers.zeros
# Mean and standard deviation of RGB on a 0-1 scale.
INPUT_SCALINGS = {
    "kinetics": ((0.45, 0.45, 0.45), (0.225, 0.225, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "symmetric": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}


def scale_pixels(clips: jax.Array, input_scaling: str) -> jax.Array:
    mean, deviation = map(jnp.array, INPUT_SCALINGS[input_scaling])
    return (clips / 255 - mean) / deviation


def uniform(bound: float) -> Initializer:
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(key, shape, dtype, -bound, bound)


def layer_norm(x: jax.Array, name: str = "norm", epsilon: float = EPSILON) -> jax.Array:
    """The result is float32."""
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)(x)


def drop_path(branch: jax.Array, rate: float, train: bool, leading: int = 1) -> jax.Array:
    """Stochastic depth: drops a residual branch whole, with one draw for each index of its `leading` axes."""
    return nn.Dropout(rate, tuple(range(leading, branch.ndim)), deterministic=not train)(branch)


def rising_rates(last: float, blocks: int) -> list[float]:
    """Each block's rate of stochastic depth, from 0 to `last`."""
    if not 0 <= last < 1:
        raise UserError(f"model.drop_path is {last}, but must be at least 0 and below 1.")
    return [last * block / max(blocks - 1, 1) for block in range(blocks)]


def conv3d(
    x: jax.Array,
    size: tuple[int, int, int],
    features: int,
    name: str,
    groups: int = 1,
    kernel_init: Initializer | None = None,
    bias_init: Initializer | None = None,
) -> jax.Array:
    """A size-preserving convolution of [B, T, H, W, C], in x's precision. It starts as PyTorch's Conv3d does."""
    default = uniform((math.prod(size) * x.shape[-1] // groups) ** -0.5)
    return nn.Conv(
        features,
        size,
        feature_group_count=groups,
        dtype=x.dtype,
        kernel_init=kernel_init or default,
        bias_init=bias_init or default,
        name=name,
    )(x)


def conv2d(
    features: int, size: int, dtype: DTypeLike, name: str, stride: int = 1, dilation: int = 1, bias: bool = True
) -> nn.Conv:
    """Padded equally on both sides, as in PyTorch: at stride 2, "SAME" pads one side more."""
    return nn.Conv(
        features,
        (size, size),
        stride,
        padding=dilation * (size // 2),
        kernel_dilation=dilation,
        use_bias=bias,
        dtype=dtype,
        kernel_init=XAVIER,
        name=name,
    )


def linear_head(feature: jax.Array, classes: int, dropout: float, train: bool) -> jax.Array:
    """With no classes there is no head, and the feature is the output."""
    if not classes:
        return feature
    feature = nn.Dropout(dropout, deterministic=not train)(feature)
    return nn.Dense(classes, kernel_init=NORMAL, name="head")(feature)


class Moments(NamedTuple):
    """A batch's statistics for each channel."""

    mean: jax.Array
    variance: jax.Array
    size: int

    @classmethod
    def of(cls, x: jax.Array, axis_name: str | None = None) -> Moments:
        rows = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
        mean, square, size = rows.mean(0), (rows * rows).mean(0), len(rows)
        if axis_name:
            mean, square = jax.lax.pmean((mean, square), axis_name)
            size *= jax.lax.axis_size(axis_name)
        return cls(mean, jnp.maximum(square - mean * mean, 0), size)

    def blend_into(self, mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The running statistics after this batch."""
        unbiased = self.variance * self.size / max(self.size - 1, 1)
        return 0.9 * mean + 0.1 * self.mean, 0.9 * variance + 0.1 * unbiased


class BatchNorm(nn.Module):
    """PyTorch's BatchNorm: unlike Flax's, its running variance is the unbiased one."""

    axis_name: str | None = None  # only under shard_map or pmap; under jit the statistics span all devices anyway

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shape = x.shape[-1:]
        scale, bias = self.param("scale", nn.initializers.ones, shape), self.param("bias", ZEROS, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value
        if train and not self.is_initializing():
            batch = Moments.of(x, self.axis_name)
            running_mean.value, running_variance.value = batch.blend_into(mean, variance)
            mean, variance = batch.mean, batch.variance
        slope = scale * jax.lax.rsqrt(variance + EPSILON)
        return (x * slope + (bias - mean * slope)).astype(x.dtype)
