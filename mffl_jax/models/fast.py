"""The heavy operations, rearranged for speed. Each gives its plain form's values and gradients."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np


def temporal_convolution(x: jax.Array, kernels: Sequence[jax.Array], biases: Sequence[jax.Array]) -> jax.Array:
    """Depthwise convolutions over time, side by side, as shifted multiply-adds.

    x is [B, T, P, n * C]; each of the n kernels is [k, C] for an odd k, and acts on its own C channels.
    """
    longest = max(len(kernel) for kernel in kernels)
    taps = jnp.concatenate([jnp.pad(k, (((longest - len(k)) // 2,) * 2, (0, 0))) for k in kernels], axis=1)
    return _convolve(x, taps, jnp.concatenate(biases))


@jax.custom_vjp
def _convolve(x: jax.Array, taps: jax.Array, bias: jax.Array) -> jax.Array:
    reach = len(taps) // 2
    return (sum(_shifted(x, 1, i - reach) * taps[i] for i in range(len(taps))) + bias).astype(x.dtype)


def _convolve_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, ...]:
    # Automatic differentiation would store a float32 copy of x for every tap.
    x, taps = saved
    reach, wide = len(taps) // 2, gradient.astype(jnp.float32)
    by_tap = [(_shifted(x, 1, i - reach) * wide).sum((0, 1, 2)) for i in range(len(taps))]
    return _convolve(gradient, taps[::-1], jnp.zeros(())), jnp.stack(by_tap), wide.sum((0, 1, 2))


_convolve.defvjp(lambda x, taps, bias: (_convolve(x, taps, bias), (x, taps)), _convolve_backward)


@jax.custom_vjp
def max_fusion(stacked: jax.Array) -> jax.Array:
    """The maximum over the first axis. As in `jnp.max`'s own gradient, branches that tie share it equally."""
    return jnp.max(stacked, axis=0)


def _max_fusion_forward(stacked: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    # A bit for each branch that wins. Automatic differentiation would store a mask for each, and their count.
    best = jnp.max(stacked, axis=0)
    bits = np.min_scalar_type(2 ** len(stacked) - 1)
    winners = sum((branch == best).astype(bits) << i for i, branch in enumerate(stacked))
    return best, (jax.lax.optimization_barrier(winners), jnp.arange(len(stacked), dtype=bits))


def _max_fusion_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array]:
    winners, branches = saved
    won = (winners >> branches.reshape(-1, *[1] * winners.ndim)) & 1
    return (won * (gradient / jax.lax.population_count(winners)),)


max_fusion.defvjp(_max_fusion_forward, _max_fusion_backward)


def convolution_to_one_channel(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, T, H, W, C] * [k, k, k, C, 1] -> float32 [B, T, H, W, 1], which convolution libraries are slow at.

    One matrix product gives every tap's response at every position; they are then shifted into place and
    added, one axis at a time: 3k shifts instead of k cubed.
    """
    k, width = kernel.shape[0], x.shape[-1]
    # Tensor cores want a multiple of 8 rows.
    matrix = jnp.pad(kernel.reshape(k**3, width), ((0, -(k**3) % 8), (0, 0))).astype(x.dtype)
    responses = jnp.einsum("kc,nc->kn", matrix, x.reshape(-1, width))[: k**3].reshape(k, k, k, *x.shape[:-1])
    for axis in (-3, -2, -1):
        planes = jnp.unstack(responses)
        responses = jnp.asarray(sum(_shifted(planes[i], axis, i - k // 2).astype(jnp.float32) for i in range(k)))
    return responses[..., None]


def _shifted(x: jax.Array, axis: int, offset: int) -> jax.Array:
    """Index i of the result holds x[i + offset], or zero past either end."""
    if abs(offset) >= x.shape[axis]:
        return jnp.zeros_like(x)
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (-offset, offset, 0)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), padding)


def quick_gelu_and_slope(z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """z * sigmoid(1.702 z), through the cheaper tanh, and its derivative."""
    gate = 0.5 + 0.5 * jnp.tanh(0.851 * z)
    value = z * gate
    return value, gate + 1.702 * value * (1 - gate)


@jax.checkpoint
def quick_gelu(x: jax.Array) -> jax.Array:
    """The backward pass recomputes it from x alone."""
    return quick_gelu_and_slope(x.astype(jnp.float32))[0].astype(x.dtype)
