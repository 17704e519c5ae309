"""MFFLNet: a ViT with an MFFL block before some of its Transformer blocks (the paper's Figure 3)."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.errors import UserError
from mffl_jax.models.layers import layer_norm
from mffl_jax.models.mffl import MFFL
from mffl_jax.models.prompts import PromptHead
from mffl_jax.models.vit import VideoTransformer, add_to_patches, patches_of


class MFFLNet(VideoTransformer):
    mffl_blocks: tuple[int, ...] = (8, 9, 10, 11)
    mfconv3d: bool = True
    zero_shortcut: bool = False
    kernel_sizes: tuple[int, ...] = (3, 5, 7)
    block: Callable[..., nn.Module] | None = None  # a module class to use in MFFL's place
    prompts_per_class: tuple[int, ...] = ()  # if given, a PromptHead replaces the paper's linear head
    finder_block: int | None = None  # the block whose patches that head also looks at

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        if not set(self.mffl_blocks) <= set(range(self.depth)):
            raise UserError(f"mffl_blocks is {self.mffl_blocks}, but the blocks are 0 to {self.depth - 1}.")
        if self.finder_block not in (None, *range(self.depth - 1)):
            raise UserError(f"finder_block is {self.finder_block}, but must come before the last block.")

        def mffl(x: jax.Array, name: str) -> jax.Array:
            if self.block:
                block = self.block(name=name)
            else:
                block = MFFL(self.mfconv3d, self.zero_shortcut, self.kernel_sizes, name=name)
            return add_to_patches(x, grid, lambda x: block(x, train), self.dtype)

        x, grid = self.embed(clips)  # [B, T, 1 + patches, C]
        patches = None
        for i in range(self.depth):
            if i in self.mffl_blocks:
                x = mffl(x, f"mffl_{i}")
            x = self.attention_of(i)(x)  # within each frame
            x = self.mlp_of(i)(x)
            if i == self.finder_block:
                patches = patches_of(x, grid)
        class_tokens = x[:, :, 0].astype(jnp.float32)  # [B, T, C]
        if self.prompts_per_class:
            return PromptHead(self.prompts_per_class, name="head")(layer_norm(class_tokens), patches)
        return self.classify(class_tokens.mean(axis=1), train)
