"""UniFormerV2-B/16, the baseline of the MFFLNet paper: the ViT trunk, local temporal modules and a global query."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.models.layers import Conv3D, Dense, LayerNorm, standardize
from mffl_jax.models.mffl import MFConv3D
from mffl_jax.models.runtime import Runtime
from mffl_jax.models.transformer import Mlp, attend_once, packed_projection, split_projection
from mffl_jax.models.vit import Grid, VideoTransformer

_GLOBAL_BLOCKS = 4
_GLOBAL_DROPOUT = 0.5
_ZEROS = nn.initializers.zeros


class GlobalBlock(nn.Module):
    """Updates the clip's query [B, C] from all tokens [B, T, L, C] of one trunk block."""

    heads: int
    grid: Grid
    runtime: Runtime

    @nn.compact
    def __call__(self, summary: jax.Array, x: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        batch, frames, _, width = x.shape
        x = self.grid.add(x, Conv3D(width, width, (3, 3, 3), depthwise=True, bias_init=_ZEROS, name="position"))
        tokens = x[:, :, : self.grid.tokens].reshape(batch, frames * self.grid.tokens, width)
        query, key, value = split_projection(packed_projection(width).weights)
        token_norm = LayerNorm(width, name="token_norm").affine
        pooled = attend_once(
            query(LayerNorm(width, name="query_norm")(summary)).astype(x.dtype),
            standardize(tokens, x.dtype),
            key.after(token_norm),
            value.after(token_norm),
            self.heads,
        )
        summary += Dense(width, width, _ZEROS, name="out")(pooled)
        mlp = Mlp(Runtime(self.runtime.dtype), nn.initializers.xavier_uniform(), _ZEROS, _GLOBAL_DROPOUT, name="mlp")
        return mlp(summary, dropout_keys)


class UniFormerV2(VideoTransformer):
    local_mhra: int = 1  # the Kinetics checkpoints have 0; the paper's Table 9 counts 1

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False, dropout_keys: jax.Array | None = None) -> jax.Array:
        def local(x: jax.Array, block: int, position: int) -> jax.Array:
            if position > self.local_mhra:
                return x
            # Local MHRA is exactly MFConv3D's shortest branch.
            module = self.runtime.stage(MFConv3D, 2)((3,), self.runtime, name=f"local_{block}_{position}")
            return grid.add(x, module, train)

        x, grid = self.embed(clips, train)
        summary = jnp.broadcast_to(self.param("query", _ZEROS, (self.width,)), (x.shape[0], self.width))
        first_global = max(self.depth - _GLOBAL_BLOCKS, 0)
        for block in range(self.depth):
            x = self.attend(local(x, block, 1), grid, block)
            x = self.transform(local(x, block, 2), block)
            if block >= first_global:
                keys = (
                    None if dropout_keys is None else jax.vmap(jax.random.fold_in, (0, None))(dropout_keys, block + 1)
                )
                name = f"global_{block - first_global}"
                summary = self.runtime.stage(GlobalBlock)(self.heads, grid, self.runtime, name=name)(summary, x, keys)
        balance = nn.sigmoid(self.param("balance", _ZEROS, (self.width,)))
        class_token = x[:, :, 0].mean(axis=1, dtype=jnp.float32)
        return self.classify((1 - balance) * summary + balance * class_token, dropout_keys)
