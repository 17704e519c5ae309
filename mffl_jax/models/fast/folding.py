"""Layers as values, so that a norm can be folded into the weights that follow it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict
from jax.typing import DTypeLike

from mffl_jax.models.fast.runtime import Call
from mffl_jax.models.layers import EPSILON, Moments


def product(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """In the narrower of their two precisions. The result has that of `rows`."""
    if kernel.dtype.itemsize < rows.dtype.itemsize:
        return jnp.dot(rows.astype(kernel.dtype), kernel, preferred_element_type=rows.dtype)
    return rows @ kernel.astype(rows.dtype)


class Affine(NamedTuple):
    """x * scale + bias, channel by channel."""

    scale: jax.Array
    bias: jax.Array


class Linear(NamedTuple):
    """x @ kernel + bias."""

    kernel: jax.Array
    bias: jax.Array

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Linear:
        """From a dense layer's parameters, or a pointwise convolution's."""
        return cls(params["kernel"].reshape(params["kernel"].shape[-2:]), params["bias"])

    def __call__(self, x: jax.Array) -> jax.Array:
        # On 2-D rows XLA hands the product and its bias to one library call.
        rows = product(x.reshape(-1, x.shape[-1]), self.kernel) + self.bias.astype(x.dtype)
        return rows.reshape(*x.shape[:-1], -1)

    def after(self, affine: Affine) -> Linear:
        """One layer that equals `affine`, then this one. It costs a pass over weights, not activations."""
        return Linear(affine.scale[:, None] * self.kernel, self.bias + (affine.bias[:, None] * self.kernel).sum(0))


def batch_norm(call: Call, path: tuple[str, ...], batch: Moments | None) -> Affine:
    """What the BatchNorm at `path` does to a training batch, which it also records, or with None in evaluation."""
    params, running = call.params, call.module.variables["batch_stats"]
    for name in path:
        params, running = params[name], running[name]
    mean, variance = running["mean"], running["variance"]
    if batch is not None:
        blended = dict(zip(("mean", "variance"), batch.blend_into(mean, variance), strict=True))
        call.module.put_variable("batch_stats", path[0], unflatten_dict({path: blended})[path[0]])
        mean, variance = batch.mean, batch.variance
    scale = params["scale"] * jax.lax.rsqrt(variance + EPSILON)
    return Affine(scale, params["bias"] - mean * scale)


def layer_norm(x: jax.Array, params: Mapping[str, Any], epsilon: float = EPSILON) -> jax.Array:
    return _standardized(x, epsilon)[0] * params["scale"] + params["bias"]


def _standardized(x: jax.Array, epsilon: float) -> tuple[jax.Array, jax.Array]:
    """In float32, with the inverse of each row's deviation."""
    x = x.astype(jnp.float32)
    centred = x - x.mean(-1, keepdims=True)
    inverse = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + epsilon)
    return centred * inverse, inverse


def standardize(x: jax.Array, dtype: DTypeLike, epsilon: float = EPSILON) -> jax.Array:
    """Zero mean and unit variance over the last axis: LayerNorm without its affine part."""

    def forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        unit, inverse = _standardized(x, epsilon)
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
