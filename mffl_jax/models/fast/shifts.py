"""Arrays moved along an axis, which is how the fast forms write small convolutions."""

import jax
import jax.numpy as jnp


def shifted(x: jax.Array, axis: int, offset: int) -> jax.Array:
    """Index i of the result holds x[i + offset], or zero past either end."""
    if abs(offset) >= x.shape[axis]:
        return jnp.zeros_like(x)
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (-offset, offset, 0)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), padding)
