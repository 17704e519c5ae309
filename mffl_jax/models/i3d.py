"""I3D (Carreira and Zisserman, 2017) on ResNet-50, as MMAction2 builds it: some blocks also convolve over time."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.models.layers import BatchNorm, linear_head
from mffl_jax.models.staged import StagedNetwork

_KAIMING = nn.initializers.variance_scaling(2, "fan_out", "normal")


class ConvNorm3D(nn.Module):
    features: int
    size: tuple[int, int, int]
    dtype: DTypeLike
    strides: tuple[int, int, int] = (1, 1, 1)

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        padding = [k // 2 for k in self.size]
        conv = nn.Conv(
            self.features,
            self.size,
            self.strides,
            padding,
            use_bias=False,
            dtype=self.dtype,
            kernel_init=_KAIMING,
            name="conv",
        )
        return BatchNorm(name="norm")(conv(x), train)


class Bottleneck(nn.Module):
    """[B, T, H, W, C] -> [B, T, H / stride, W / stride, 4 * features]."""

    features: int
    frames: int  # that its first convolution spans
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        strides, wide = (1, self.stride, self.stride), 4 * self.features
        y = nn.relu(ConvNorm3D(self.features, (self.frames, 1, 1), self.dtype, name="time")(x, train))
        y = nn.relu(ConvNorm3D(self.features, (1, 3, 3), self.dtype, strides, name="space")(y, train))
        y = ConvNorm3D(wide, (1, 1, 1), self.dtype, name="widen")(y, train)
        if x.shape[-1] != wide:
            x = ConvNorm3D(wide, (1, 1, 1), self.dtype, strides, name="shortcut")(x, train)
        return nn.relu(x + y)


class I3D(StagedNetwork):
    channels: int = 64
    stages: tuple[int, ...] = (3, 4, 6, 3)

    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        x = self.scale(clips)
        x = nn.relu(ConvNorm3D(self.channels, (5, 7, 7), self.dtype, (2, 2, 2), name="stem")(x, train))
        x = nn.max_pool(x, (1, 3, 3), (2, 2, 2), ((0, 0), (1, 1), (1, 1)))
        for stage, blocks in enumerate(self.stages):
            for i in range(blocks):
                # Every block of the first stage sees time, then the even ones, and in the last stage the odd ones.
                frames = 3 if stage == 0 or i % 2 == (stage == 3) else 1
                stride = 2 if stage and i == 0 else 1
                x = Bottleneck(self.channels * 2**stage, frames, stride, self.dtype, name=f"block_{stage}_{i}")(
                    x, train
                )
            # A clip of four frames or fewer has only one left here.
            if stage == 0 and x.shape[1] > 1:
                x = nn.max_pool(x, (2, 1, 1), (2, 1, 1))
        return linear_head(x.mean(axis=(1, 2, 3), dtype=jnp.float32), self.num_classes, self.dropout, train)
