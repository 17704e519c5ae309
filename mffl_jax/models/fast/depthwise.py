"""Depthwise convolutions as multiply-adds of shifted arrays. XLA's own take up to a hundred times longer on a CPU."""

from collections.abc import Iterator
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mffl_jax.models.fast.runtime import Call

_MOST_TAPS = 49  # each adds to the compile time


def suits(conv: nn.Conv) -> bool:
    sizes = conv.kernel_size
    if not isinstance(sizes, tuple) or not 1 < conv.feature_group_count == conv.features:
        return False
    centred = conv.strides == 1 if conv.padding == "SAME" else all(size // 2 == conv.padding for size in sizes)
    plain = (conv.mask, conv.input_dilation, conv.kernel_dilation) == (None, 1, 1)
    return plain and centred and all(size % 2 for size in sizes) and bool(np.prod(sizes) <= _MOST_TAPS)


def layer(call: Call, x: jax.Array) -> jax.Array:
    conv, kernel = call.module, call.params["kernel"]
    if x.ndim != kernel.ndim or x.shape[-1] != conv.features:
        return call.as_written(x)
    strides = tuple(np.broadcast_to(conv.strides or 1, x.ndim - 2).tolist())
    bias = call.params["bias"] if conv.use_bias else jnp.zeros(conv.features)
    return convolve(x.astype(conv.dtype or jnp.result_type(x, kernel)), kernel[..., 0, :], bias, strides)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array, strides: tuple[int, ...]) -> jax.Array:
    """x [N, ..., C] by a centred kernel [..., C] with odd sides, over zeros past x's edges."""
    taps = kernel.reshape(-1, kernel.shape[-1])
    return sum((window * taps[i] for i, window in enumerate(_windows(x, kernel, strides))), bias).astype(x.dtype)


def _backward(strides: tuple[int, ...], saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple:
    # Automatic differentiation would store a float32 copy of x for every tap.
    (x, kernel), wide, places = saved, gradient.astype(jnp.float32), tuple(range(gradient.ndim - 1))
    by_taps = [(window * wide).sum(places) for window in _windows(x, kernel, strides)]
    gaps = [(0, (side - 1) % stride, stride - 1) for side, stride in zip(x.shape[1:-1], strides, strict=True)]
    spread = jax.lax.pad(gradient, jnp.zeros((), gradient.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    by_x = convolve(spread, jnp.flip(kernel, range(len(strides))), jnp.zeros(()), (1,) * len(strides))
    return by_x, jnp.stack(by_taps).reshape(kernel.shape), wide.sum(places)


convolve.defvjp(lambda x, kernel, bias, strides: (convolve(x, kernel, bias, strides), (x, kernel)), _backward)


def _windows(x: jax.Array, kernel: jax.Array, strides: tuple[int, ...]) -> Iterator[jax.Array]:
    """What each tap sees."""
    sizes, sides = kernel.shape[:-1], x.shape[1:-1]
    padded = jnp.pad(x, [(0, 0), *((size // 2,) * 2 for size in sizes), (0, 0)])
    # A CPU is several times faster with a padded copy than with a test of the edges at every read.
    padded = jax.lax.platform_dependent(padded, cpu=jax.lax.optimization_barrier, default=lambda same: same)
    for tap in np.ndindex(sizes):
        ends = np.add(tap, sides).tolist()
        yield jax.lax.slice(padded, (0, *tap, 0), (x.shape[0], *ends, x.shape[-1]), (1, *strides, 1))
