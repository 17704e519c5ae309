"""`jnp.max` over stacked branches, with a gradient that stores less."""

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
    return best, (jax.lax.optimization_barrier(winners), jnp.arange(len(stacked), dtype=bits))


def _max_fusion_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array]:
    winners, branches = saved
    won = (winners >> branches.reshape(-1, *[1] * winners.ndim)) & 1
    return (won * (gradient / jax.lax.population_count(winners)),)


max_fusion.defvjp(_max_fusion_forward, _max_fusion_backward)
