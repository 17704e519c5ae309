"""The two halves of CLIP's Transformer block. Both map tokens [..., L, C] to themselves."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.models.layers import NORMAL, XAVIER, Initializer, layer_norm


class Attention(nn.Module):
    heads: int
    dtype: DTypeLike = jnp.float32
    causal: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        # One layer for all three, as PyTorch stores and initialises them.
        qkv = nn.Dense(3 * width, dtype=self.dtype, kernel_init=XAVIER, name="qkv")(layer_norm(x))
        mask = jnp.tri(x.shape[-2], dtype=bool) if self.causal else None
        query, key, value = jnp.split(qkv, 3, axis=-1)
        mixed = attend(query, key, value, self.heads, mask)
        return x + nn.Dense(width, dtype=self.dtype, kernel_init=NORMAL, name="out")(mixed)


class Mlp(nn.Module):
    dtype: DTypeLike = jnp.float32
    dropout: float = 0.0
    up_init: Initializer = NORMAL
    down_init: Initializer = NORMAL

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        width = x.shape[-1]
        hidden = nn.Dense(4 * width, dtype=self.dtype, kernel_init=self.up_init, name="up")(layer_norm(x))
        hidden = hidden * nn.sigmoid(1.702 * hidden)  # QuickGELU
        hidden = nn.Dropout(self.dropout, deterministic=not train)(hidden)
        return x + nn.Dense(width, dtype=self.dtype, kernel_init=self.down_init, name="down")(hidden)


def attend(query: jax.Array, key: jax.Array, value: jax.Array, heads: int, mask: jax.Array | None = None) -> jax.Array:
    """Multi-head attention of queries [..., Q, C] over keys and values [..., L, C] -> [..., Q, C]."""
    q, k, v = (part.reshape(*part.shape[:-1], heads, -1) for part in (query, key, value))
    return nn.dot_product_attention(q, k, v, mask=mask, force_fp32_for_softmax=True).reshape(query.shape)
