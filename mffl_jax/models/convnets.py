"""ResNet18 and VGG16, each with BCFS-Net's DFM as its first layer or its WSM as its last (the paper's Table 8)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.models.bcfsnet import DFM, WSM, ConvNorm, Halve, ImageNetwork
from mffl_jax.models.layers import XAVIER, conv2d


class ResidualBlock(nn.Module):
    features: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        y = ConvNorm(self.features, 3, self.dtype, self.stride, name="first")(x, train)
        y = ConvNorm(self.features, 3, self.dtype, relu=False, name="second")(y, train)
        if self.stride > 1:
            x = ConvNorm(self.features, 1, self.dtype, self.stride, relu=False, name="shortcut")(x, train)
        return nn.relu(x + y)


class ResNet18(ImageNetwork):
    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        x = self.scale(clips, smallest=32)
        if self.dfm:
            x = DFM(32, dtype=self.dtype, name="dfm")(x, train)
        else:
            x = ConvNorm(64, 7, self.dtype, stride=2, name="stem")(x, train)
        x = nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        for block, features in enumerate((64, 64, 128, 128, 256, 256, 512, 512)):
            stride = 1 if features == x.shape[-1] else 2
            x = ResidualBlock(features, stride, self.dtype, name=f"block_{block}")(x, train)
        return _classify(self, x, train)


class VGG16(ImageNetwork):
    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        x = self.scale(clips, smallest=32)
        for stage, (features, layers) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))):
            for layer in range(layers):
                if self.dfm and stage == layer == 0:
                    x = DFM(32, stride=1, dtype=self.dtype, name="dfm")(x, train)
                else:
                    x = nn.relu(conv2d(features, 3, self.dtype, f"conv_{stage}_{layer}")(x))
            x = Halve()(x)
        return _classify(self, x, train)


def _classify(network: ImageNetwork, x: jax.Array, train: bool) -> jax.Array:
    if network.wsm:
        x = WSM(network.threshold, network.keep, dtype=network.dtype, name="wsm")(x, train)
    return nn.Dense(network.num_classes, kernel_init=XAVIER, name="head")(x.mean(axis=(1, 2), dtype=jnp.float32))
