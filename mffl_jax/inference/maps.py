"""A network may give a map of logits [B, h, w, K] in place of [B, K]. Class 0 is then the quiet one."""

import jax
import jax.numpy as jnp


def clip_logits(logits: jax.Array) -> jax.Array:
    """[B, K]. For a map, those of the cell that is least likely to be quiet."""
    if logits.ndim == 2:
        return logits
    cells = logits.reshape(len(logits), -1, logits.shape[-1])
    loudest = (jax.nn.logsumexp(cells[..., 1:], axis=-1) - cells[..., 0]).argmax(axis=1)
    return jnp.take_along_axis(cells, loudest[:, None, None], axis=1)[:, 0]
