"""The two halves of CLIP's Transformer block."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.models import fast
from mffl_jax.models.layers import Dense, Initializer, LayerNorm, Linear, dropout, standardize
from mffl_jax.models.runtime import Runtime


class Attention(nn.Module):
    """x + SelfAttention(LayerNorm(x)) for x of shape [N, L, C]."""

    heads: int
    runtime: Runtime = Runtime()
    length: int | None = None  # tokens past this many are padding
    causal: bool = False
    first_only: bool = False  # return the first token alone, as [N, 1, C]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width, rows = x.shape[-1], _rows(x, self.runtime)
        unit, qkv = _normalize(rows, packed_projection(width).weights, self.runtime)
        unit = unit.reshape(x.shape)
        out = Dense(width, width, name="out").weights
        query, key, value = split_projection(qkv)
        if self.first_only:
            pooled = attend_once(query(unit[:, 0]), unit[:, : self.length], key, value, self.heads)
            return x[:, :1].astype(jnp.float32) + out(pooled)[:, None]

        # Softmax ignores the keys' bias, and its rows sum to one, so the values' bias can follow it.
        out = Linear(out.kernel, out.bias + (value.bias[:, None] * out.kernel).sum(0))
        return (rows + out(self._mix(unit, qkv.kernel, query.bias).reshape(rows.shape))).reshape(x.shape)

    @nn.nowrap
    def _mix(self, x: jax.Array, kernel: jax.Array, query_bias: jax.Array) -> jax.Array:
        length = self.length or x.shape[1]
        if self.runtime.kernels and not self.causal:
            from mffl_jax.models import attention_kernel  # Pallas takes a second to import

            if attention_kernel.fits(x, self.heads):
                return attention_kernel.attention(x, kernel, query_bias, length)
        width, by_head = x.shape[-1], (*x.shape[:2], self.heads, -1)
        rows, kernel = x.reshape(-1, width), kernel.astype(x.dtype)
        if self.runtime.cudnn and width // self.heads in range(8, 129, 8):
            # Three products, since slicing one would copy the activations.
            query, key, value = jnp.split(kernel, 3, axis=1)
            # The barriers keep XLA from merging them, and let each add its gradient onto the last one's.
            second = jax.lax.optimization_barrier(rows)
            third = jax.lax.optimization_barrier(second)
            q, k, v = (part.reshape(by_head) for part in (Linear(query, query_bias)(rows), second @ key, third @ value))
            lengths = jnp.full(len(x), length, jnp.int32) if length < x.shape[1] else None
            return jax.nn.dot_product_attention(
                q, k, v, is_causal=self.causal, key_value_seq_lengths=lengths, implementation="cudnn"
            ).reshape(x.shape)
        # Written out, because JAX's own form refuses float16 on a CPU.
        q, k, v = jnp.split(rows @ kernel, 3, axis=1)
        q, k, v = (part.reshape(by_head).swapaxes(1, 2) for part in (q + query_bias.astype(x.dtype), k, v))
        scores = jnp.einsum("nhqd,nhkd->nhqk", q, k[:, :, :length], preferred_element_type=jnp.float32)
        visible = jnp.tri(x.shape[1], length, dtype=bool) if self.causal else None
        weights = nn.softmax(scores * q.shape[-1] ** -0.5, where=visible).astype(x.dtype)
        return (weights @ v[:, :, :length]).swapaxes(1, 2).reshape(x.shape)


def packed_projection(width: int) -> Dense:
    """The query, key and value projections, side by side as PyTorch stores and initialises them."""
    return Dense(width, 3 * width, nn.initializers.xavier_uniform(), name="qkv")


def split_projection(qkv: Linear) -> list[Linear]:
    return [Linear(*pair) for pair in zip(jnp.split(qkv.kernel, 3, 1), jnp.split(qkv.bias, 3), strict=True)]


def attend_once(query: jax.Array, tokens: jax.Array, key: Linear, value: Linear, heads: int) -> jax.Array:
    """Attention of one projected query [N, C] over tokens [N, L, C] -> [N, C].

    The key and value projections act on the query and on the pooled tokens, never on all L tokens.
    """
    width, dtype = tokens.shape[-1], tokens.dtype
    keys, values = (part.kernel.astype(dtype).reshape(width, heads, -1) for part in (key, value))
    wanted = jnp.einsum("nhd,chd->nhc", query.reshape(-1, heads, width // heads), keys)
    scores = jnp.einsum("nhc,nlc->nhl", wanted, tokens, preferred_element_type=jnp.float32)
    weights = nn.softmax(scores * (width // heads) ** -0.5).astype(dtype)
    pooled = jnp.einsum("nhc,chd->nhd", jnp.einsum("nhl,nlc->nhc", weights, tokens), values)
    return pooled.reshape(-1, width) + value.bias.astype(dtype)


class Mlp(nn.Module):
    """x + Dense(QuickGELU(Dense(LayerNorm(x)))), four times as wide inside."""

    runtime: Runtime = Runtime()
    up_init: Initializer = nn.initializers.normal(0.02)
    down_init: Initializer = nn.initializers.normal(0.02)
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array, dropout_keys: jax.Array | None = None) -> jax.Array:
        width, rows = x.shape[-1], _rows(x, self.runtime)
        unit, up = _normalize(rows, Dense(width, 4 * width, self.up_init, name="up").weights, self.runtime)
        down = Dense(4 * width, width, self.down_init, name="down").weights
        if self.runtime.kernels and not self.dropout:
            from mffl_jax.models import mlp_kernel  # Pallas takes a second to import

            if mlp_kernel.fits(unit):
                return (rows + mlp_kernel.mlp(unit, up, down)).reshape(x.shape)
        return (rows + down(dropout(fast.quick_gelu(up(unit)), self.dropout, dropout_keys))).reshape(x.shape)


def _rows(x: jax.Array, runtime: Runtime) -> jax.Array:
    """With no reshape between a LayerNorm and its neighbours, XLA makes one kernel of it on a GPU, not three."""
    return runtime.pin(x.reshape(-1, x.shape[-1]))


def _normalize(x: jax.Array, layer: Linear, runtime: Runtime) -> tuple[jax.Array, Linear]:
    """An input and a layer whose product is layer(LayerNorm(x))."""
    norm = LayerNorm(x.shape[-1], name="norm")
    if runtime.fold_norms:
        return runtime.pin(standardize(x, runtime.dtype)), layer.after(norm.affine)
    return runtime.pin(norm(x).astype(runtime.dtype)), layer
