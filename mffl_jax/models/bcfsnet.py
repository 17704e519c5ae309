"""BCFS-Net: the paper's equations 1 to 9, on pictures [B, H, W, C].

The paper gives no widths or code, so this is a reconstruction (docs/ambiguities.md).
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from mffl_jax.errors import UserError
from mffl_jax.models.layers import XAVIER, BatchNorm, conv2d


class Halve(nn.Module):
    """2x2 max-pooling at stride 2."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.max_pool(x, window_shape=(2, 2), strides=(2, 2))


class ConvNorm(nn.Module):
    """A convolution, BatchNorm and, unless turned off, ReLU."""

    features: int
    size: int
    dtype: DTypeLike
    stride: int = 1
    relu: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = conv2d(self.features, self.size, self.dtype, "conv", self.stride, bias=False)(x)
        x = BatchNorm(name="norm")(x, train)
        return nn.relu(x) if self.relu else x


class DFM(nn.Module):
    """Equations 1 to 5: a plain and a dilated convolution, added, beside their negation. It gives 2 * filters."""

    filters: int = 64
    stride: int = 2
    dtype: DTypeLike = jnp.float32
    pooled: bool = False  # ends with 2x2 max-pooling, as in BCFS-Net

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        plain = conv2d(self.filters, 5, self.dtype, "plain", self.stride)(x)  # eq. 1
        dilated = conv2d(self.filters, 5, self.dtype, "dilated", self.stride, dilation=2)(x)  # eq. 2
        forward, reverse = plain + dilated, -plain + -dilated  # eq. 3 and 4
        x = nn.relu(BatchNorm(name="norm")(jnp.concatenate([forward, reverse], axis=-1), train))  # eq. 5
        return Halve()(x) if self.pooled else x


class Gate(nn.Module):
    """One direction of the attention: a weight in (0, 1) for each channel of each row, or each column."""

    pooled_axis: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        lines = x.mean(axis=self.pooled_axis, keepdims=True, dtype=jnp.float32)
        lines = nn.Dense(x.shape[-1], use_bias=False, kernel_init=XAVIER, name="dense")(lines)
        return nn.sigmoid(BatchNorm(name="norm")(lines, train))


class WSM(nn.Module):
    """Equations 6 to 8: three Inception branches, kept pair by pair where their attention agrees. It gives 384."""

    threshold: float = 0.4
    keep: str = "similar"
    select: bool = True  # False is No_S: the branches alone
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def layer(x: jax.Array, features: int, size: int, name: str) -> jax.Array:
            return ConvNorm(features, size, self.dtype, name=name)(x, train)

        branches = {
            5: layer(layer(x, 64, 1, "narrow_5"), 128, 5, "branch_5"),
            3: layer(layer(x, 64, 1, "narrow_3"), 128, 3, "branch_3"),
            2: layer(_neighbourhood_max(x), 128, 1, "branch_2"),
        }
        if not self.select:
            return jnp.concatenate(list(branches.values()), axis=-1)

        rows = {k: Gate(2, name=f"rows_{k}")(f, train) for k, f in branches.items()}  # [B, H, 1, C]
        columns = {k: Gate(1, name=f"columns_{k}")(f, train) for k, f in branches.items()}  # [B, 1, W, C]
        weighted = {k: f * (rows[k] + columns[k]) for k, f in branches.items()}  # eq. 6
        selected, shares = [], []
        for a, b in ((5, 3), (3, 2), (5, 2)):  # eq. 7
            # A hard mask has no gradient; the gates learn through `weighted`.
            near = (rows[a] - rows[b]) ** 2 + (columns[a] - columns[b]) ** 2 < self.threshold**2  # eq. 8
            mask = near if self.keep == "similar" else ~near
            selected.append(jnp.where(mask, (weighted[a] + weighted[b]) / 2, 0).astype(self.dtype))
            shares.append(mask.mean(dtype=jnp.float32))
        self.sow("metrics", "kept_share", jnp.stack(shares).mean())
        return jnp.concatenate(selected, axis=-1)


def _neighbourhood_max(x: jax.Array) -> jax.Array:
    """2x2 max-pooling at stride 1, padded at the bottom and right."""
    x = jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=-jnp.inf)
    return jnp.maximum(jnp.maximum(x[:, :-1, :-1], x[:, :-1, 1:]), jnp.maximum(x[:, 1:, :-1], x[:, 1:, 1:]))


def only_frame(clips: jax.Array, network: str, smallest: int) -> jax.Array:
    _, frames, height, width, _ = clips.shape
    if frames != 1:
        raise UserError(f"{network} takes one frame, not {frames}. Set data.num_frames=1.")
    if min(height, width) < smallest:
        raise UserError(f"{network} needs at least {smallest} pixels a side, not {width}x{height}.")
    return clips[:, 0]


class ImageNetwork(nn.Module):
    """The fields and first step that BCFS-Net shares with the networks of the paper's Table 8."""

    num_classes: int
    dfm: bool = True
    wsm: bool = True
    threshold: float = 0.4
    keep: str = "similar"
    dtype: DTypeLike = jnp.float32  # of the products; weights and statistics stay float32

    @nn.nowrap
    def scale(self, clips: jax.Array, smallest: int) -> jax.Array:
        return only_frame(clips, type(self).__name__, smallest) / 255


class BCFSNet(ImageNetwork):
    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False) -> jax.Array:
        x = self.scale(clips, smallest=8)
        if self.dfm:
            x = DFM(dtype=self.dtype, pooled=True, name="dfm")(x, train)
        else:
            x = Halve()(ConvNorm(128, 5, self.dtype, stride=2, name="stem")(x, train))
        x = WSM(self.threshold, self.keep, self.wsm, self.dtype, name="wsm")(x, train)
        x = ConvNorm(112, 3, self.dtype, name="reduce_3")(Halve()(x), train)
        x = ConvNorm(16, 1, self.dtype, name="reduce_1")(x, train).reshape(x.shape[0], -1)  # eq. 9
        x = nn.relu(nn.Dense(512, dtype=self.dtype, kernel_init=XAVIER, name="hidden")(x))
        x = nn.Dropout(0.5, deterministic=not train)(x)
        return nn.Dense(self.num_classes, kernel_init=XAVIER, name="head")(x)
