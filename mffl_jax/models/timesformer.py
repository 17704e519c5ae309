"""TimeSformer (Bertasius et al., 2021): a ViT on each frame, with or without attention over time in each block."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.models.layers import NORMAL, XAVIER, ZEROS, drop_path, layer_norm, rising_rates
from mffl_jax.models.transformer import at_random, attend
from mffl_jax.models.vit import VideoTransformer


class TemporalAttention(nn.Module):
    """What each patch [B, T, patches, C] takes from the same place in the other frames. It starts at zero."""

    heads: int
    drop_rate: float
    epsilon: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, patches: jax.Array, train: bool) -> jax.Array:
        width = patches.shape[-1]
        x = layer_norm(patches.swapaxes(1, 2), epsilon=self.epsilon)  # [B, patches, T, C]
        query, key, value = jnp.split(nn.Dense(3 * width, dtype=self.dtype, kernel_init=XAVIER, name="qkv")(x), 3, -1)
        x = nn.Dense(width, dtype=self.dtype, kernel_init=NORMAL, name="out")(attend(query, key, value, self.heads))
        x = drop_path(x, self.drop_rate, train, leading=2)
        return nn.Dense(width, dtype=self.dtype, kernel_init=ZEROS, name="gate")(x).swapaxes(1, 2)


class TimeSformer(VideoTransformer):
    """Space-only, as in MFFLNet's tables: the frames meet only in the mean of their class tokens."""

    quick_gelu: bool = False
    pre_norm: bool = False
    epsilon: float = 1e-6
    drop_path: float = 0.1  # in the last block
    divided: bool = False

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        x, _ = self.embed(clips)  # [B, T, 1 + patches, C]
        if self.divided:
            x = x.at[:, :, 1:].add(self.param("frame_positions", ZEROS, (x.shape[1], self.width))[:, None])
        for i, rate in enumerate(rising_rates(self.drop_path, self.depth)):
            if self.divided:
                temporal = TemporalAttention(self.heads, rate, self.epsilon, self.dtype, name=f"temporal_{i}")
                x = x.at[:, :, 1:].add(temporal(x[:, :, 1:], train))
            x = at_random(self.attention_of(i), x, rate, train, leading=2)
            if self.divided:
                # The clip has one class token, and each frame holds a copy.
                x = x.at[:, :, 0].set(x[:, :, 0].mean(axis=1, keepdims=True))
            x = at_random(self.mlp_of(i), x, rate, train, leading=1 if self.divided else 2)
        return self.classify(x[:, :, 0].mean(axis=1), train)


class DividedTimeSformer(TimeSformer):
    divided: bool = True
