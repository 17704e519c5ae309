"""MFFLNet: a ViT with an MFFL block before some of its Transformer blocks (the paper's Figure 3)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.errors import UserError
from mffl_jax.models.layers import LayerNorm
from mffl_jax.models.mffl import MFFL
from mffl_jax.models.prompts import PromptHead
from mffl_jax.models.vit import VideoTransformer


class MFFLNet(VideoTransformer):
    mffl_blocks: tuple[int, ...] = (8, 9, 10, 11)
    mfconv3d: bool = True
    zero_shortcut: bool = False
    prompts_per_class: tuple[int, ...] = ()  # if given, a PromptHead replaces the paper's linear head

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False, dropout_keys: jax.Array | None = None) -> jax.Array:
        if not set(self.mffl_blocks) <= set(range(self.depth)):
            raise UserError(f"mffl_blocks is {self.mffl_blocks}, but the blocks are 0 to {self.depth - 1}.")
        x, grid = self.embed(clips, train)
        for block in range(self.depth):
            if block in self.mffl_blocks:
                mffl = self.runtime.stage(MFFL, 2)(
                    self.mfconv3d, self.zero_shortcut, self.runtime, name=f"mffl_{block}"
                )
                x = grid.add(x, mffl, train)
            # Nothing reads the last block's patches.
            x = self.attend(x, grid, block, class_token_only=block == self.depth - 1)
            x = self.transform(x, block)
        class_tokens = x[:, :, 0].astype(jnp.float32)  # [B, T, C]
        if self.prompts_per_class:
            return PromptHead(self.prompts_per_class, name="head")(LayerNorm(self.width, name="norm")(class_tokens))
        return self.classify(class_tokens.mean(axis=1), dropout_keys)
