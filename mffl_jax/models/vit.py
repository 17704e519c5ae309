"""The ViT trunk that MFFLNet and UniFormerV2 share: CLIP's image tower, applied to each frame."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mffl_jax.errors import UserError
from mffl_jax.models.layers import Affine, Dense, LayerNorm, Linear, dropout, probe, uniform
from mffl_jax.models.runtime import Runtime
from mffl_jax.models.transformer import Attention, Mlp

# Mean and standard deviation of RGB on a 0-1 scale.
INPUT_SCALINGS = {
    "kinetics": ((0.45, 0.45, 0.45), (0.225, 0.225, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}
_GREY, _SPREAD = 115, 64


class Embedding(nn.Module):
    """uint8 [B, T, H, W, 3] -> float32 [B, T, 1 + patches, C], the class token first."""

    width: int
    patch_size: int
    input_scaling: str
    runtime: Runtime

    @nn.compact
    def __call__(self, clips: jax.Array) -> jax.Array:
        batch, frames, height, width, _ = clips.shape
        side, dtype = self.patch_size, self.runtime.dtype
        rows, columns, pixels = height // side, width // side, side * side * 3
        normal = nn.initializers.normal(self.width**-0.5)
        kernel = self.param("kernel", uniform(pixels**-0.5), (1, side, side, 3, self.width))
        class_token = self.param("class_token", normal, (self.width,))
        positions = self.param("positions", normal, (1 + rows * columns, self.width))

        # The patches do not overlap, so their convolution is a matrix product.
        patches = clips.reshape(-1, rows, side, columns, side * 3).swapaxes(2, 3).reshape(-1, pixels)
        # CLIP is sensitive to noise in the pixels. These values are exact in 16 bits, and the weights scale the rest.
        exact = ((patches.astype(jnp.float32) - _GREY) / _SPREAD).astype(dtype)
        mean, deviation = (255 * np.tile(v, side * side) for v in INPUT_SCALINGS[self.input_scaling])
        scaling = Affine(jnp.asarray(_SPREAD / deviation), jnp.asarray((_GREY - mean) / deviation))
        x = Linear(kernel.reshape(pixels, -1), jnp.zeros(self.width)).after(scaling)(exact)
        x = jnp.pad(x.reshape(batch, frames, rows * columns, self.width), ((0, 0), (0, 0), (1, 0), (0, 0)))
        x = self.runtime.pin(x) + jnp.asarray(positions).at[0].add(class_token)
        return LayerNorm(self.width, name="norm")(x)


class Grid:
    """Where a frame's patches lie among its tokens."""

    def __init__(self, rows: int, columns: int, dtype: DTypeLike) -> None:
        self.rows, self.columns, self.tokens, self.dtype = rows, columns, 1 + rows * columns, dtype

    def add(self, x: jax.Array, function: Callable[..., jax.Array], *arguments: object) -> jax.Array:
        """Adds `function` of the patches, as [B, T, H, W, C], to the patches. Other tokens pass unchanged."""
        batch, frames, length, width = x.shape
        patches = x[:, :, 1 : self.tokens].reshape(batch, frames, self.rows, self.columns, width)
        change = function(patches.astype(self.dtype), *arguments).reshape(batch, frames, self.tokens - 1, width)
        return x + jnp.pad(change, ((0, 0), (0, 0), (1, length - self.tokens), (0, 0)))


class VideoTransformer(nn.Module):
    """The trunk's fields and steps. Tokens are [B, T, L, C]; a subclass says what happens between the steps."""

    num_classes: int  # 0 leaves out the head, and the output is the clip's feature
    width: int = 768
    depth: int = 12
    heads: int = 12
    patch_size: int = 16
    dropout: float = 0.3
    input_scaling: str = "kinetics"
    runtime: Runtime = Runtime()

    @nn.nowrap
    def embed(self, clips: jax.Array, train: bool) -> tuple[jax.Array, Grid]:
        height, width = clips.shape[2:4]
        if height % self.patch_size or width % self.patch_size:
            raise UserError(f"Patches of {self.patch_size} pixels do not tile frames of {width}x{height}.")
        if self.width % self.heads:
            raise UserError(f"{self.heads} heads do not divide a width of {self.width}.")
        x = Embedding(self.width, self.patch_size, self.input_scaling, self.runtime, name="embedding")(clips)
        # The attention kernel copies tokens eight at a time, and cuDNN's backward pass refuses an odd number.
        multiple = 8 if self.runtime.kernels else 2 if train and self.runtime.cudnn else 1
        x = jnp.pad(x, ((0, 0), (0, 0), (0, -x.shape[2] % multiple), (0, 0)))
        grid = Grid(height // self.patch_size, width // self.patch_size, self.runtime.dtype)
        # Later blocks amplify what is rounded early, so in training the tokens stay float32 through the first block.
        return x if train else x.astype(self.runtime.dtype), grid

    @nn.nowrap
    def attend(self, x: jax.Array, grid: Grid, block: int, class_token_only: bool = False) -> jax.Array:
        if block == self.depth - 1 and self.is_mutable_collection("intermediates"):
            x = grid.add(x, lambda patches: probe(self, patches) - patches)
        attention = self.runtime.stage(Attention)(
            self.heads, self.runtime, grid.tokens, first_only=class_token_only, name=f"attention_{block}"
        )
        return attention(x.reshape(-1, *x.shape[2:])).reshape(*x.shape[:2], -1, self.width)

    @nn.nowrap
    def transform(self, x: jax.Array, block: int) -> jax.Array:
        x = self.runtime.stage(Mlp)(self.runtime, name=f"mlp_{block}")(x)
        return x.astype(self.runtime.dtype) if block == 0 else x

    @nn.nowrap
    def classify(self, feature: jax.Array, dropout_keys: jax.Array | None) -> jax.Array:
        feature = LayerNorm(self.width, name="norm")(feature)
        if not self.num_classes:
            return feature
        return Dense(self.width, self.num_classes, name="head")(dropout(feature, self.dropout, dropout_keys))
