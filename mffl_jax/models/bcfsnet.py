"""BCFS-Net and its two modules. The paper gives no widths or code, so this is a reconstruction (docs/papers.md)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.errors import UserError
from mffl_jax.models.layers import BatchNorm, Dense, dropout, probe
from mffl_jax.models.runtime import Runtime

XAVIER = nn.initializers.xavier_uniform()


def convolution(features: int, size: int, runtime: Runtime, name: str, dilation: int = 1, **options: Any) -> nn.Conv:
    # Explicit padding: at stride 2, "SAME" pads one side more than the other.
    return nn.Conv(
        features,
        (size, size),
        padding=dilation * (size // 2),
        kernel_dilation=dilation,
        kernel_init=XAVIER,
        dtype=runtime.dtype,
        name=name,
        **options,
    )


def halve(x: jax.Array) -> jax.Array:
    """2x2 max-pooling at stride 2, as a reduction, whose gradient is far cheaper than a sliding window's."""
    _, height, width, channels = x.shape
    rows, columns = height // 2, width // 2
    return x[:, : 2 * rows, : 2 * columns].reshape(-1, rows, 2, columns, 2, channels).max(axis=(2, 4))


class ConvNorm(nn.Module):
    """A convolution of [B, H, W, C], BatchNorm and, unless turned off, ReLU."""

    features: int
    size: int
    runtime: Runtime
    stride: int = 1
    relu: bool = True

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = convolution(self.features, self.size, self.runtime, "conv", strides=self.stride, use_bias=False)(x)
        x = BatchNorm(self.features, self.runtime.axis_name, name="norm")(self.runtime.pin(x), train)
        return self.runtime.pin(nn.relu(x) if self.relu else x)


class DFM(nn.Module):
    """A plain and a dilated convolution, added, beside their negation (eq. 1-5): [B, H, W, C] -> 2 * filters."""

    filters: int = 64
    stride: int = 2
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        plain = convolution(self.filters, 5, self.runtime, "plain", strides=self.stride)
        dilated = convolution(self.filters, 5, self.runtime, "dilated", dilation=2, strides=self.stride)
        forward = self.runtime.pin(plain(x) + dilated(x))
        both = jnp.concatenate([forward, -forward], axis=-1)
        return nn.relu(BatchNorm(2 * self.filters, self.runtime.axis_name, name="norm")(both, train))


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
            x = DFM(runtime=runtime, name="dfm")(x, train)
        else:
            x = ConvNorm(128, 5, runtime, stride=2, name="stem")(x, train)
        x = runtime.stage(WSM, 2)(self.threshold, self.keep, self.wsm, runtime, name="wsm")(
            runtime.pin(halve(x)), train
        )
        x = ConvNorm(112, 3, runtime, name="reduce_3")(runtime.pin(halve(x)), train)  # eq. 9
        x = probe(self, ConvNorm(16, 1, runtime, name="reduce_1")(x, train))
        x = x.reshape(x.shape[0], -1)
        x = nn.relu(Dense(x.shape[-1], 512, XAVIER, name="hidden")(x)).astype(jnp.float32)
        return Dense(512, self.num_classes, XAVIER, name="head")(dropout(x, 0.5, dropout_keys))
