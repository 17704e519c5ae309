"""What MFFLNet and UniFormerV2 share of CLIP's image tower. Tokens are [B, T, 1 + patches, C], class token first."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.errors import UserError
from mffl_jax.models.layers import NORMAL, layer_norm, uniform

# Mean and standard deviation of RGB on a 0-1 scale.
INPUT_SCALINGS = {
    "kinetics": ((0.45, 0.45, 0.45), (0.225, 0.225, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}

Grid = tuple[int, int]  # a frame's rows and columns of patches


class Embedding(nn.Module):
    """uint8 [B, T, H, W, 3] -> float32 tokens."""

    width: int
    patch_size: int
    input_scaling: str
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, clips: jax.Array) -> jax.Array:
        mean, deviation = jnp.array(INPUT_SCALINGS[self.input_scaling])
        patch, start = (1, self.patch_size, self.patch_size), uniform((3 * self.patch_size**2) ** -0.5)
        convolution = nn.Conv(self.width, patch, patch, "VALID", use_bias=False, dtype=self.dtype, kernel_init=start)
        nn.share_scope(self, convolution)
        x = convolution((clips / 255 - mean) / deviation)
        x = x.reshape(*clips.shape[:2], -1, self.width)  # [B, T, patches, C]

        normal = nn.initializers.normal(self.width**-0.5)
        class_token = self.param("class_token", normal, (self.width,))
        x = jnp.concatenate([jnp.broadcast_to(class_token, x[:, :, :1].shape), x], axis=2)
        return layer_norm(x + self.param("positions", normal, x.shape[2:]))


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
    """The fields, and the first and last steps, of both networks."""

    num_classes: int  # 0 leaves out the head, and the output is the clip's feature
    width: int = 768
    depth: int = 12
    heads: int = 12
    patch_size: int = 16
    dropout: float = 0.3
    input_scaling: str = "kinetics"
    dtype: DTypeLike = jnp.float32  # of the products; weights and statistics stay float32

    @nn.nowrap
    def embed(self, clips: jax.Array) -> tuple[jax.Array, Grid]:
        height, width = clips.shape[2:4]
        if height % self.patch_size or width % self.patch_size:
            raise UserError(f"Patches of {self.patch_size} pixels do not tile frames of {width}x{height}.")
        if self.width % self.heads:
            raise UserError(f"{self.heads} heads do not divide a width of {self.width}.")
        x = Embedding(self.width, self.patch_size, self.input_scaling, self.dtype, name="embedding")(clips)
        return x, (height // self.patch_size, width // self.patch_size)

    @nn.nowrap
    def classify(self, feature: jax.Array, train: bool) -> jax.Array:
        feature = layer_norm(feature)
        if not self.num_classes:
            return feature
        feature = nn.Dropout(self.dropout, deterministic=not train)(feature)
        return nn.Dense(self.num_classes, kernel_init=NORMAL, name="head")(feature)
