"""The two halves of a Transformer block, by default CLIP's. Both map tokens [..., L, C] to themselves."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.models.layers import EPSILON, NORMAL, XAVIER, Initializer, drop_path, layer_norm


class Attention(nn.Module):
    heads: int
    dtype: DTypeLike = jnp.float32
    causal: bool = False
    epsilon: float = EPSILON

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width, normed = x.shape[-1], layer_norm(x, epsilon=self.epsilon)
        # One layer for all three, as PyTorch stores and initialises them.
        qkv = nn.Dense(3 * width, dtype=self.dtype, kernel_init=XAVIER, name="qkv")(normed)
        mask = jnp.tri(x.shape[-2], dtype=bool) if self.causal else None
        query, key, value = jnp.split(qkv, 3, axis=-1)
        mixed = attend(query, key, value, self.heads, mask)
        return x + nn.Dense(width, dtype=self.dtype, kernel_init=NORMAL, name="out")(mixed)


class Mlp(nn.Module):
    dtype: DTypeLike = jnp.float32
    dropout: float = 0.0
    up_init: Initializer = NORMAL
    down_init: Initializer = NORMAL
    quick_gelu: bool = True  # False is the exact GELU
    epsilon: float = EPSILON

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        width, normed = x.shape[-1], layer_norm(x, epsilon=self.epsilon)
        hidden = nn.Dense(4 * width, dtype=self.dtype, kernel_init=self.up_init, name="up")(normed)
        hidden = hidden * nn.sigmoid(1.702 * hidden) if self.quick_gelu else nn.gelu(hidden, approximate=False)
        hidden = nn.Dropout(self.dropout, deterministic=not train)(hidden)
        return x + nn.Dense(width, dtype=self.dtype, kernel_init=self.down_init, name="down")(hidden)


def at_random(module: nn.Module, x: jax.Array, drop_rate: float, train: bool, leading: int = 1) -> jax.Array:
    """Attention or Mlp with stochastic depth. They add their own shortcut, which is never dropped."""
    y = module(x)
    return x + drop_path(y - x, drop_rate, train, leading) if train and drop_rate else y


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    heads: int,
    mask: jax.Array | None = None,
    bias: jax.Array | None = None,
) -> jax.Array:
    """Multi-head attention of queries [..., Q, C] over keys and values [..., L, C] -> [..., Q, C].

    `mask` and `bias` are for the scores [..., heads, Q, L].
    """
    q, k, v = (part.reshape(*part.shape[:-1], heads, -1) for part in (query, key, value))
    return nn.dot_product_attention(q, k, v, bias, mask, force_fp32_for_softmax=True).reshape(query.shape)
