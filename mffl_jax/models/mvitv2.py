"""MViTv2 (Li et al., 2022): attention with pooled queries, keys and values. Tokens are [B, 1 + T*H*W, C]."""

import itertools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mffl_jax.models.layers import NORMAL, ZEROS, drop_path, layer_norm, linear_head, rising_rates
from mffl_jax.models.staged import StagedNetwork, first_heads
from mffl_jax.models.transformer import Mlp, at_random, attend

_EPSILON = 1e-6
Size = tuple[int, ...]  # the frames, rows and columns of the patches


class PoolingBlock(nn.Module):
    """A query stride of 2 opens a stage: it halves the rows and columns, and doubles the channels."""

    heads: int
    size: Size
    table_size: Size
    query_stride: int
    key_stride: int
    drop_rate: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        batch, width, normed = x.shape[0], x.shape[-1] * self.query_stride, layer_norm(x, epsilon=_EPSILON)
        qkv = nn.Dense(3 * width, dtype=self.dtype, kernel_init=NORMAL, name="qkv")(normed)
        # The heads share their pooling and their offsets, so each becomes an example of its own.
        query, key, value = (
            part.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2).reshape(batch * self.heads, x.shape[1], -1)
            for part in jnp.split(qkv, 3, axis=-1)
        )
        query = self.pool(query, self.query_stride, "query")
        key, value = self.pool(key, self.key_stride, "key"), self.pool(value, self.key_stride, "value")
        y = attend(query, key, value, 1, bias=self.position_bias(query)).at[:, 1:].add(query[:, 1:])
        y = y.reshape(batch, self.heads, *y.shape[1:]).swapaxes(1, 2).reshape(batch, -1, width)
        y = nn.Dense(width, dtype=self.dtype, kernel_init=NORMAL, name="out")(y)

        if self.query_stride > 1:
            x = nn.Dense(width, dtype=self.dtype, kernel_init=NORMAL, name="shortcut")(normed).astype(jnp.float32)
            x = _on_patches(x, self.size, lambda p: nn.max_pool(p, (1, 3, 3), (1, 2, 2), ((0, 0), (1, 1), (1, 1))))
        x += drop_path(y, self.drop_rate, train)
        return at_random(Mlp(self.dtype, quick_gelu=False, epsilon=_EPSILON, name="mlp"), x, self.drop_rate, train)

    @nn.nowrap
    def pool(self, x: jax.Array, stride: int, name: str) -> jax.Array:
        width, strides = x.shape[-1], (1, stride, stride)
        depthwise = nn.Conv(
            width,
            (3, 3, 3),
            strides,
            1,
            feature_group_count=width,
            use_bias=False,
            dtype=self.dtype,
            name=f"{name}_pool",
        )
        return layer_norm(_on_patches(x, self.size, depthwise), f"{name}_norm", _EPSILON).astype(self.dtype)

    @nn.nowrap
    def position_bias(self, query: jax.Array) -> jax.Array:
        """[N, 1, queries, keys]: a query's products with one learned vector for its offset from a key on each axis."""
        queries, keys = _pooled(self.size, self.query_stride), _pooled(self.size, self.key_stride)
        frames, side = self.table_size[0], self.table_size[1] // min(self.query_stride, self.key_stride)
        t, h, w = (
            _by_offset(self.param(f"offsets_{axis}", NORMAL, (2 * n - 1, query.shape[-1])), q, k).astype(self.dtype)
            for axis, n, q, k in zip("thw", (frames, side, side), queries, keys, strict=True)
        )
        grid = query[:, 1:].reshape(query.shape[0], *queries, -1)
        bias = (
            jnp.einsum("nthwc,tkc->nthwk", grid, t)[..., :, None, None]
            + jnp.einsum("nthwc,hkc->nthwk", grid, h)[..., None, :, None]
            + jnp.einsum("nthwc,wkc->nthwk", grid, w)[..., None, None, :]
        )
        # The class token has no position.
        return jnp.pad(bias.reshape(query.shape[0], 1, query.shape[1] - 1, -1), ((0, 0), (0, 0), (1, 0), (1, 0)))


class MViTv2(StagedNetwork):
    """MViTv2-B by default."""

    channels: int = 96
    stages: tuple[int, ...] = (2, 3, 16, 3)
    head_width: int = 96
    # The patches' frames and side that the tables of offsets are made for, here those of 32 frames of 224 pixels.
    # They are interpolated for any other clip.
    table_size: Size = (16, 56)
    drop_path: float = 0.3  # in the last block

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        x = self.scale(clips)
        x = nn.Conv(self.channels, (3, 7, 7), (2, 4, 4), (1, 3, 3), dtype=self.dtype, kernel_init=NORMAL, name="stem")(
            x
        )
        size, x = x.shape[1:4], x.reshape(x.shape[0], -1, self.channels)
        class_token = self.param("class_token", ZEROS, (self.channels,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, x[:, :1].shape), x], axis=1)

        heads, rates = first_heads(self.channels, self.head_width), rising_rates(self.drop_path, sum(self.stages))
        stage, table, openings = 0, self.table_size, list(itertools.accumulate(self.stages))
        for i, rate in enumerate(rates):
            stride = 2 if i in openings else 1
            stage += stride - 1
            block = PoolingBlock(
                heads * 2**stage, size, table, stride, 8 // 2**stage, rate, self.dtype, name=f"block_{i}"
            )
            x, size, table = block(x, train), _pooled(size, stride), (table[0], table[1] // stride)
        return linear_head(layer_norm(x[:, 0], epsilon=_EPSILON), self.num_classes, self.dropout, train)


def _on_patches(x: jax.Array, size: Size, pool: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """Pools the patches as [N, T, H, W, C]. The class token passes unchanged."""
    count, _, width = x.shape
    return jnp.concatenate([x[:, :1], pool(x[:, 1:].reshape(count, *size, width)).reshape(count, -1, width)], axis=1)


def _pooled(size: Size, stride: int) -> Size:
    return size[0], -(-size[1] // stride), -(-size[2] // stride)


def _by_offset(table: jax.Array, queries: int, keys: int) -> jax.Array:
    """[queries, keys, C]: the row for each pair's distance along one axis, in steps of the finer grid."""
    finer = max(queries, keys)
    table = jax.image.resize(jnp.asarray(table), (2 * finer - 1, table.shape[1]), "linear", antialias=False)
    scaled = np.arange(queries)[:, None] * finer * keys + np.arange(keys)[::-1] * finer * queries
    return table[scaled // (queries * keys)]
