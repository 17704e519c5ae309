"""QuickGELU, with a gradient that stores less."""

import jax
import jax.numpy as jnp


def quick_gelu_and_slope(z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """z * sigmoid(1.702 z), through the cheaper tanh, and its derivative."""
    gate = 0.5 + 0.5 * jnp.tanh(0.851 * z)
    value = z * gate
    return value, gate + 1.702 * value * (1 - gate)


@jax.checkpoint
def quick_gelu(x: jax.Array) -> jax.Array:
    """The backward pass recomputes it from x alone."""
    return quick_gelu_and_slope(x.astype(jnp.float32))[0].astype(x.dtype)
