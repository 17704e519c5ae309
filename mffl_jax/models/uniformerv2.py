"""UniFormerV2-B/16, the baseline of the MFFLNet paper: the ViT trunk, local temporal modules and a global query."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.models.layers import XAVIER, ZEROS, conv3d, layer_norm
from mffl_jax.models.mffl import MFConv3D
from mffl_jax.models.transformer import Mlp, attend
from mffl_jax.models.vit import Grid, VideoTransformer, add_to_patches

_GLOBAL_BLOCKS = 4


class CrossAttention(nn.Module):
    """What the clip's query [B, C] takes from tokens [B, L, C]."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, summary: jax.Array, tokens: jax.Array) -> jax.Array:
        width = tokens.shape[-1]
        qkv = nn.Dense(3 * width, dtype=self.dtype, kernel_init=XAVIER, name="qkv")
        query, _, _ = jnp.split(qkv(layer_norm(summary[:, None], "query_norm")), 3, axis=-1)
        _, key, value = jnp.split(qkv(layer_norm(tokens, "token_norm")), 3, axis=-1)
        pooled = attend(query, key, value, self.heads)[:, 0]
        return nn.Dense(width, dtype=self.dtype, kernel_init=ZEROS, name="out")(pooled)


class GlobalBlock(nn.Module):
    """Updates the clip's query [B, C] from all tokens [B, T, L, C] of one trunk block."""

    heads: int
    grid: Grid
    dtype: DTypeLike

    @nn.compact
    def __call__(self, summary: jax.Array, x: jax.Array, train: bool) -> jax.Array:
        batch, _, _, width = x.shape

        def position(patches: jax.Array) -> jax.Array:
            return conv3d(patches, (3, 3, 3), width, "position", groups=width, bias_init=ZEROS)

        tokens = add_to_patches(x, self.grid, position, self.dtype).reshape(batch, -1, width)
        attention = CrossAttention(self.heads, self.dtype)
        nn.share_scope(self, attention)
        summary += attention(summary, tokens)
        return Mlp(self.dtype, dropout=0.5, up_init=XAVIER, down_init=ZEROS, name="mlp")(summary, train)


class UniFormerV2(VideoTransformer):
    local_mhra: int = 1  # the Kinetics checkpoints have 0; the paper's Table 9 counts 1

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        def local(x: jax.Array, block: int, position: int) -> jax.Array:
            if position > self.local_mhra:
                return x
            # Local MHRA is exactly MFConv3D's shortest branch.
            module = MFConv3D((3,), name=f"local_{block}_{position}")
            return add_to_patches(x, grid, lambda patches: module(patches, train), self.dtype)

        x, grid = self.embed(clips)
        summary = jnp.broadcast_to(self.param("query", ZEROS, (self.width,)), (x.shape[0], self.width))
        first_global = max(self.depth - _GLOBAL_BLOCKS, 0)
        for i in range(self.depth):
            x = self.attention_of(i)(local(x, i, 1))
            x = self.mlp_of(i)(local(x, i, 2))
            if i >= first_global:
                summary = GlobalBlock(self.heads, grid, self.dtype, name=f"global_{i - first_global}")(
                    summary, x, train
                )
        balance = nn.sigmoid(self.param("balance", ZEROS, (self.width,)))
        class_token = x[:, :, 0].mean(axis=1, dtype=jnp.float32)
        return self.classify((1 - balance) * summary + balance * class_token, train)
