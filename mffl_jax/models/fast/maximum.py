"""`jnp.max` over stacked branches, with a gradient that stores less."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np


@jax.custom_vjp
def max_fusion(stacked: jax.Array) -> jax.Array:
    """The maximum over the first axis. As in `jnp.max`'s own gradient, branches that tie share it equally."""
    return jnp.max(stacked, axis=0)


def _max_fusion_forward(stacked: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    # A bit for each branch that wins. Automatic differentiation would store a mask for each, and their count.
    best = jnp.max(stacked, axis=0)
    bits = np.min_scalar_type(2 ** len(stacked) - 1)
    winners = sum((branch == best).astype(bits) << i for i, branch in enumerate(stacked))
    best, winners = jax.lax.optimization_barrier((best, winners))  # so that one kernel makes both
    return best, (winners, jnp.arange(len(stacked), dtype=bits))


def _max_fusion_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array]:
    winners, branches = saved
    won = (winners >> branches.reshape(-1, *[1] * winners.ndim)) & 1
    return (won * (gradient / jax.lax.population_count(winners)),)


max_fusion.defvjp(_max_fusion_forward, _max_fusion_backward)


def first_maximum(candidates: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The element-wise maximum, and the index of the first candidate that reaches it, as in max-pooling."""
    best, winner = candidates[0], jnp.zeros(candidates[0].shape, jnp.uint8)
    for index, candidate in enumerate(candidates[1:], 1):
        best, winner = jnp.maximum(best, candidate), jnp.where(candidate > best, index, winner)
    return best, winner
