"""The ViT under MFFLNet, UniFormerV2 and TimeSformer. Tokens are [B, T, 1 + patches, C], class token first."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.errors import UserError
from mffl_jax.models.layers import EPSILON, layer_norm, linear_head, scale_pixels, uniform
from mffl_jax.models.transformer import Attention, Mlp

Grid = tuple[int, int]  # a frame's rows and columns of patches


class Embedding(nn.Module):
    """uint8 [B, T, H, W, 3] -> float32 tokens."""

    width: int
    patch_size: int
    input_scaling: str
    dtype: DTypeLike = jnp.float32
    pre_norm: bool = True

    @nn.compact
    def __call__(self, clips: jax.Array) -> jax.Array:
        patch, start = (1, self.patch_size, self.patch_size), uniform((3 * self.patch_size**2) ** -0.5)
        bias = not self.pre_norm
        convolution = nn.Conv(self.width, patch, patch, "VALID", use_bias=bias, dtype=self.dtype, kernel_init=start)
        nn.share_scope(self, convolution)
        x = convolution(scale_pixels(clips, self.input_scaling))
        x = x.reshape(*clips.shape[:2], -1, self.width)  # [B, T, patches, C]

        normal = nn.initializers.normal(self.width**-0.5)
        class_token = self.param("class_token", normal, (self.width,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, x[:, :, :1].shape), x], axis=2)
        x += self.param("positions", normal, x.shape[2:])
        return layer_norm(x) if self.pre_norm else x


def patches_of(x: jax.Array, grid: Grid) -> jax.Array:
    """Tokens -> [B, T, H, W, C]."""
    return x[:, :, 1 : 1 + grid[0] * grid[1]].reshape(*x.shape[:2], *grid, x.shape[-1])


def add_to_patches(x: jax.Array, grid: Grid, change: Callable[[jax.Array], jax.Array], dtype: DTypeLike) -> jax.Array:
    """Adds `change` of the patches, as [B, T, H, W, C], to the patches. Other tokens pass unchanged."""
    batch, frames, tokens, width = x.shape
    count = grid[0] * grid[1]
    added = change(patches_of(x, grid).astype(dtype)).reshape(batch, frames, count, width)
    return x + jnp.pad(added.astype(x.dtype), ((0, 0), (0, 0), (1, tokens - 1 - count), (0, 0)))


class VideoTransformer(nn.Module):
    """The fields and the steps that these networks share."""

    num_classes: int  # 0 leaves out the head, and the output is the clip's feature
    width: int = 768
    depth: int = 12
    heads: int = 12
    patch_size: int = 16
    dropout: float = 0.3
    input_scaling: str = "kinetics"
    dtype: DTypeLike = jnp.float32  # of the products; weights and statistics stay float32
    # Where ViTs differ. The defaults are CLIP's, and pretrained weights bring their own.
    quick_gelu: bool = True
    pre_norm: bool = True  # a LayerNorm before the first block, in place of the patches' bias
    epsilon: float = EPSILON  # of the other LayerNorms

    @nn.nowrap
    def embed(self, clips: jax.Array) -> tuple[jax.Array, Grid]:
        height, width = clips.shape[2:4]
        if height % self.patch_size or width % self.patch_size:
            raise UserError(f"Patches of {self.patch_size} pixels do not tile frames of {width}x{height}.")
        if self.width % self.heads:
            raise UserError(f"{self.heads} heads do not divide a width of {self.width}.")
        embedding = Embedding(
            self.width, self.patch_size, self.input_scaling, self.dtype, self.pre_norm, name="embedding"
        )
        return embedding(clips), (height // self.patch_size, width // self.patch_size)

    @nn.nowrap
    def attention_of(self, block: int) -> Attention:
        return Attention(self.heads, self.dtype, epsilon=self.epsilon, name=f"attention_{block}")

    @nn.nowrap
    def mlp_of(self, block: int) -> Mlp:
        return Mlp(self.dtype, quick_gelu=self.quick_gelu, epsilon=self.epsilon, name=f"mlp_{block}")

    @nn.nowrap
    def classify(self, feature: jax.Array, train: bool) -> jax.Array:
        return linear_head(layer_norm(feature, epsilon=self.epsilon), self.num_classes, self.dropout, train)
