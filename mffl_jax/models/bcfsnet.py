"""BCFS-Net and its two modules. The paper gives no widths or code, so this is a reconstruction (docs/papers.md)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.errors import UserError
from mffl_jax.models import fast
from mffl_jax.models.layers import BatchNorm, Dense, Moments, batch_moments, dropout, probe
from mffl_jax.models.runtime import Runtime

XAVIER = nn.initializers.xavier_uniform()


class Conv2D(nn.Module):
    """A convolution of [B, H, W, C], padded equally on both sides: at stride 2, "SAME" pads one side more."""

    features: int
    size: int
    stride: int = 1
    use_bias: bool = True
    dilation: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", XAVIER, (self.size, self.size, x.shape[-1], self.features)).astype(x.dtype)
        # Positions that no tap reaches go first. XLA's gradient would spread zeros over them, and then convolve those.
        skip = self.stride if self.size == 1 else math.gcd(self.stride, self.dilation)
        x, stride, dilation = x[:, ::skip, ::skip], self.stride // skip, self.dilation // skip
        if self.size == 1:
            y = (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)
        else:
            padding = [(dilation * (self.size // 2),) * 2] * 2
            layouts = ("NHWC", "HWIO", "NHWC")
            y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, (dilation, dilation), layouts)
        return y + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype) if self.use_bias else y


def halve(x: jax.Array) -> jax.Array:
    """2x2 max-pooling at stride 2, as a maximum of four pictures, whose gradient is far cheaper than a window's."""
    _, height, width, channels = x.shape
    rows, columns = height // 2, width // 2
    corners = x[:, : 2 * rows, : 2 * columns].reshape(-1, rows, 2, columns, 2, channels).transpose(2, 4, 0, 1, 3, 5)
    return fast.max_fusion(corners.reshape(4, -1, rows, columns, channels))


class ConvNorm(nn.Module):
    """A convolution of [B, H, W, C], BatchNorm and, unless turned off, ReLU."""

    features: int
    size: int
    runtime: Runtime
    stride: int = 1
    relu: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = Conv2D(self.features, self.size, self.stride, use_bias=False, name="conv")(x.astype(self.runtime.dtype))
        x = BatchNorm(self.features, self.runtime.axis_name, name="norm")(self.runtime.pin(x), train)
        return self.runtime.pin(nn.relu(x) if self.relu else x)


class DFM(nn.Module):
    """A plain and a dilated convolution, added, beside their negation (eq. 1-5): [B, H, W, C] -> 2 * filters."""

    filters: int = 64
    stride: int = 2
    runtime: Runtime = Runtime()
    pooled: bool = False  # with the 2x2 max-pooling that follows, which spares the full-size output

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = x.astype(self.runtime.dtype)
        plain = Conv2D(self.filters, 5, self.stride, name="plain")
        dilated = Conv2D(self.filters, 5, self.stride, dilation=2, name="dilated")
        forward = self.runtime.pin(plain(x) + dilated(x))
        moments = None
        if train:
            mean, variance, size = batch_moments(forward, self.runtime.axis_name)
            moments = Moments(jnp.concatenate([mean, -mean]), jnp.tile(variance, 2), size)
        scale, offset = BatchNorm(2 * self.filters, name="norm").affine(moments)
        # An output only rises or only falls with `forward`, so a window's highest or lowest value gives its maximum.
        highest, lowest = (halve(forward), -halve(-forward)) if self.pooled else (forward, forward)
        slopes = (scale[: self.filters], -scale[self.filters :])
        both = jnp.concatenate([jnp.where(slope >= 0, highest, lowest) * slope for slope in slopes], axis=-1)
        return nn.relu(both + offset).astype(x.dtype)


class Gate(nn.Module):
    """One direction of the attention: a weight in (0, 1) for each channel of each row, or each column."""

    pooled_axis: int
    axis_name: str | None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        lines = x.mean(axis=self.pooled_axis, keepdims=True, dtype=jnp.float32)
        lines = nn.Dense(x.shape[-1], use_bias=False, kernel_init=XAVIER, name="dense")(lines)
        return nn.sigmoid(BatchNorm(x.shape[-1], self.axis_name, name="norm")(lines, train))


class WSM(nn.Module):
    """Three Inception branches, kept pair by pair where their attention agrees (eq. 6-8): [B, H, W, C] -> 384."""

    threshold: float = 0.4
    keep: str = "similar"
    select: bool = True  # False is No_S: the branches alone
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def layer(x: jax.Array, features: int, size: int, name: str) -> jax.Array:
            return ConvNorm(features, size, self.runtime, name=name)(x, train)

        branches = {
            5: layer(layer(x, 64, 1, "narrow_5"), 128, 5, "branch_5"),
            3: layer(layer(x, 64, 1, "narrow_3"), 128, 3, "branch_3"),
            2: layer(_neighbourhood_max(x), 128, 1, "branch_2"),
        }
        if not self.select:
            return jnp.concatenate(list(branches.values()), axis=-1)

        axis_name = self.runtime.axis_name
        rows = {k: Gate(2, axis_name, name=f"rows_{k}")(f, train) for k, f in branches.items()}  # [B, H, 1, C]
        columns = {k: Gate(1, axis_name, name=f"columns_{k}")(f, train) for k, f in branches.items()}
        weighted = {k: f * (rows[k] + columns[k]) for k, f in branches.items()}
        selected, shares = [], []
        for a, b in ((5, 3), (3, 2), (5, 2)):
            # A hard mask has no gradient; the gates learn through `weighted`.
            near = (rows[a] - rows[b]) ** 2 + (columns[a] - columns[b]) ** 2 < self.threshold**2
            mask = near if self.keep == "similar" else ~near
            selected.append(jnp.where(mask, (weighted[a] + weighted[b]) / 2, 0).astype(x.dtype))
            shares.append(mask.mean(dtype=jnp.float32))
        self.sow("metrics", "kept_share", jnp.stack(shares).mean())
        return jnp.concatenate(selected, axis=-1)


def _neighbourhood_max(x: jax.Array) -> jax.Array:
    """2x2 max-pooling at stride 1, padded at the bottom and right."""
    x = jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=-jnp.inf)
    return jnp.maximum(jnp.maximum(x[:, :-1, :-1], x[:, :-1, 1:]), jnp.maximum(x[:, 1:, :-1], x[:, 1:, 1:]))


class ImageNetwork(nn.Module):
    """The fields and first step that BCFS-Net shares with the networks of the paper's Table 8."""

    num_classes: int
    dfm: bool = True
    wsm: bool = True
    threshold: float = 0.4
    keep: str = "similar"
    runtime: Runtime = Runtime()

    @nn.nowrap
    def scale(self, clips: jax.Array, smallest: int) -> jax.Array:
        _, frames, height, width, _ = clips.shape
        if frames != 1:
            raise UserError(f"{type(self).__name__} takes one frame, not {frames}. Set data.num_frames=1.")
        if min(height, width) < smallest:
            raise UserError(f"{type(self).__name__} needs at least {smallest} pixels a side, not {width}x{height}.")
        return (clips[:, 0] / 255).astype(self.runtime.dtype)


class BCFSNet(ImageNetwork):
    @nn.compact
    def __call__(self, clips: jax.Array, train: bool = False, dropout_keys: jax.Array | None = None) -> jax.Array:
        runtime, x = self.runtime, self.scale(clips, smallest=8)
        if self.dfm:
            x = DFM(runtime=runtime, pooled=True, name="dfm")(x, train)
        else:
            x = halve(ConvNorm(128, 5, runtime, stride=2, name="stem")(x, train))
        x = runtime.stage(WSM, 2)(self.threshold, self.keep, self.wsm, runtime, name="wsm")(runtime.pin(x), train)
        x = ConvNorm(112, 3, runtime, name="reduce_3")(runtime.pin(halve(x)), train)  # eq. 9
        x = probe(self, ConvNorm(16, 1, runtime, name="reduce_1")(x, train))
        x = x.reshape(x.shape[0], -1)
        x = nn.relu(Dense(x.shape[-1], 512, XAVIER, name="hidden")(x)).astype(jnp.float32)
        return Dense(512, self.num_classes, XAVIER, name="head")(dropout(x, 0.5, dropout_keys))
