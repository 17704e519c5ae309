"""Video Swin Transformer (Liu et al., 2022): attention within 3-D windows, which every other block shifts by half."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mffl_jax.models.layers import NORMAL, drop_path, layer_norm, linear_head, rising_rates
from mffl_jax.models.staged import StagedNetwork, first_heads
from mffl_jax.models.transformer import Mlp, at_random, attend

PATCH, WINDOW = (2, 4, 4), (8, 7, 7)
_AXES = (1, 2, 3)


class SwinBlock(nn.Module):
    """[B, T, H, W, C] -> [B, T, H, W, C]."""

    heads: int
    shifted: bool
    drop_rate: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        (frames, rows, columns), width = x.shape[1:4], x.shape[-1]
        # An axis that fits in one window has nothing to shift.
        window = tuple(np.minimum(x.shape[1:4], WINDOW).tolist())
        shift = [w // 2 if self.shifted and n > w else 0 for n, w in zip(x.shape[1:4], WINDOW, strict=True)]
        rolled = jnp.roll(_pad_to(layer_norm(x), window), [-s for s in shift], _AXES)

        qkv = nn.Dense(3 * width, dtype=self.dtype, kernel_init=NORMAL, name="qkv")(_windows(rolled, window))
        query, key, value = jnp.split(qkv, 3, axis=-1)  # [B, windows, N, C]
        table = self.param("offsets", NORMAL, (math.prod(2 * w - 1 for w in WINDOW), self.heads))
        bias = jnp.asarray(table).T[:, _offset_index(math.prod(window))].astype(self.dtype)  # [heads, N, N]
        mask = _same_side(rolled.shape[1:4], window, shift) if any(shift) else None
        y = attend(query, key, value, self.heads, mask, bias)
        y = nn.Dense(width, dtype=self.dtype, kernel_init=NORMAL, name="out")(y)

        y = jnp.roll(_joined(y, rolled.shape[1:4], window), shift, _AXES)[:, :frames, :rows, :columns]
        x += drop_path(y, self.drop_rate, train)
        return at_random(Mlp(self.dtype, quick_gelu=False, name="mlp"), x, self.drop_rate, train)


class PatchMerging(nn.Module):
    """[B, T, H, W, C] -> [B, T, H / 2, W / 2, 2C]."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = _pad_to(x, (1, 2, 2))
        corners = jnp.concatenate([x[:, :, row::2, column::2] for column in (0, 1) for row in (0, 1)], axis=-1)
        reduce = nn.Dense(2 * x.shape[-1], use_bias=False, dtype=self.dtype, kernel_init=NORMAL, name="reduce")
        return reduce(layer_norm(corners)).astype(jnp.float32)


class VideoSwin(StagedNetwork):
    """Swin-B by default."""

    channels: int = 128
    stages: tuple[int, ...] = (2, 2, 18, 2)
    head_width: int = 32
    drop_path: float = 0.3  # in the last block

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        x = _pad_to(self.scale(clips), PATCH)
        x = layer_norm(nn.Conv(self.channels, PATCH, PATCH, "VALID", dtype=self.dtype, name="stem")(x), "stem_norm")
        heads, rates = first_heads(self.channels, self.head_width), iter(rising_rates(self.drop_path, sum(self.stages)))
        for stage, blocks in enumerate(self.stages):
            if stage:
                x = PatchMerging(self.dtype, name=f"merge_{stage}")(x)
            for i in range(blocks):
                x = SwinBlock(heads * 2**stage, i % 2 == 1, next(rates), self.dtype, name=f"block_{stage}_{i}")(
                    x, train
                )
        return linear_head(layer_norm(x).mean(_AXES), self.num_classes, self.dropout, train)


def _pad_to(x: jax.Array, multiples: tuple[int, ...]) -> jax.Array:
    return jnp.pad(x, [(0, 0), *((0, -n % m) for n, m in zip(x.shape[1:4], multiples, strict=True)), (0, 0)])


def _windows(x: jax.Array, window: tuple[int, ...]) -> jax.Array:
    """[B, T, H, W, C] -> [B, windows, N, C]."""
    (batch, frames, rows, columns, width), (t, h, w) = x.shape, window
    x = x.reshape(batch, frames // t, t, rows // h, h, columns // w, w, width)
    return x.transpose(0, 1, 3, 5, 2, 4, 6, 7).reshape(batch, -1, t * h * w, width)


def _joined(x: jax.Array, size: tuple[int, ...], window: tuple[int, ...]) -> jax.Array:
    """The inverse of `_windows`."""
    x = x.reshape(x.shape[0], *(n // w for n, w in zip(size, window, strict=True)), *window, x.shape[-1])
    return x.transpose(0, 1, 4, 2, 5, 3, 6, 7).reshape(x.shape[0], *size, x.shape[-1])


def _offset_index(tokens: int) -> np.ndarray:
    """[N, N]: the table's row for each pair of tokens.

    A smaller window takes a whole one's first N places, whatever its own shape. Published weights were trained so.
    """
    places = np.indices(WINDOW).reshape(3, -1, 1)[:, :tokens]
    offsets = places - places.swapaxes(1, 2) + np.reshape(WINDOW, (3, 1, 1)) - 1
    return np.ravel_multi_index(tuple(offsets), [2 * w - 1 for w in WINDOW])


def _same_side(size: tuple[int, ...], window: tuple[int, ...], shift: list[int]) -> jax.Array:
    """[windows, 1, N, N]: False for tokens that share a window only because the shift wrapped one of them round."""
    wrapped = sum(2**axis * (jnp.indices(size)[axis] >= size[axis] - shift[axis]) for axis in range(3))
    sides = _windows(jnp.reshape(wrapped, (1, *size, 1)), window)[0]
    return (sides == sides.swapaxes(1, 2))[:, None]
