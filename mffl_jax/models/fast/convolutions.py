"""Convolutions, pooling and DFM, spared the work that their results do not need."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.models.fast.folding import Linear, batch_norm
from mffl_jax.models.fast.maximum import max_fusion
from mffl_jax.models.fast.runtime import Call, Runtime
from mffl_jax.models.layers import Moments


def is_plain(conv: nn.Conv) -> bool:
    options = (conv.feature_group_count, conv.mask, conv.precision, conv.input_dilation)
    return options == (1, None, None, 1) and conv.dtype is not None


def is_pointwise(conv: nn.Conv) -> bool:
    ones = isinstance(conv.kernel_size, tuple) and set(conv.kernel_size) == {1}
    return is_plain(conv) and ones and conv.padding in ("SAME", 0) and isinstance(conv.strides, int)


def pointwise(call: Call, x: jax.Array) -> jax.Array:
    """A matrix product. Positions that the stride skips go first: XLA's gradient would convolve zeros for them."""
    conv, kernel = call.module, call.params["kernel"]
    x = x[..., *[slice(None, None, conv.strides)] * len(conv.kernel_size), :].astype(conv.dtype)
    if conv.use_bias:
        # XLA would have the product add to what follows, which must then be written out first.
        return jax.lax.optimization_barrier(Linear.of(call.params)(x))
    return (x.reshape(-1, x.shape[-1]) @ kernel.reshape(kernel.shape[-2:]).astype(x.dtype)).reshape(*x.shape[:-1], -1)


def halve(call: Call, x: jax.Array) -> jax.Array:
    return call.runtime.pin(_halve(call.runtime, x))


def _halve(runtime: Runtime, x: jax.Array) -> jax.Array:
    """As a maximum of four pictures, whose gradient is far cheaper than a window's."""
    _, height, width, channels = x.shape
    rows, columns = height // 2, width // 2
    windows = x[:, : 2 * rows, : 2 * columns].reshape(-1, rows, 2, columns, 2, channels)
    if runtime.on_cpu:  # where a maximum over a short first axis is ten times slower
        pairs = jnp.maximum(windows[:, :, 0], windows[:, :, 1])
        return jnp.maximum(pairs[..., 0, :], pairs[..., 1, :])
    return max_fusion(windows.transpose(2, 4, 0, 1, 3, 5).reshape(4, -1, rows, columns, channels))


def dfm(call: Call, x: jax.Array, train: bool = False) -> jax.Array:
    """Pools before the negation and the norm, which spares the full-size output."""
    module, params, runtime, pin = call.module, call.params, call.runtime, call.runtime.pin
    x = x.astype(module.dtype)
    if "dfm_blocks" in runtime.forms and module.stride == 2 and x.shape[1] % 2 == x.shape[2] % 4 == 0:
        forward = pin(_convolve_blocks(x, params["plain"], params["dilated"]))
    else:
        forward = pin(
            _convolve(x, params["plain"], module.stride, 1) + _convolve(x, params["dilated"], module.stride, 2)
        )
    moments = None
    if train:
        mean, variance, size = Moments.of(forward)
        moments = Moments(jnp.concatenate([mean, -mean]), jnp.tile(variance, 2), size)
    scale, bias = batch_norm(call, ("norm",), moments)
    # An output only rises or only falls with `forward`, so a window's highest or lowest value gives its maximum.
    highest, lowest = (_halve(runtime, forward), -_halve(runtime, -forward)) if module.pooled else (forward, forward)
    slopes = (scale[: module.filters], -scale[module.filters :])
    both = jnp.concatenate([jnp.where(slope >= 0, highest, lowest) * slope for slope in slopes], axis=-1)
    y = nn.relu(both + bias).astype(x.dtype)
    return pin(y) if module.pooled else y


def _convolve(x: jax.Array, params: Any, stride: int, dilation: int) -> jax.Array:
    # Pixels that no tap reaches go first. XLA's gradient would spread zeros over them, and then convolve those.
    kernel, skip = params["kernel"].astype(x.dtype), math.gcd(stride, dilation)
    x, stride, dilation = x[:, ::skip, ::skip], stride // skip, dilation // skip
    padding, layouts = [(dilation * (len(kernel) // 2),) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, (dilation, dilation), layouts)
    return y + params["bias"].astype(x.dtype)


def _convolve_blocks(x: jax.Array, plain: Any, dilated: Any) -> jax.Array:
    """Both 5x5 convolutions at stride 2 as one, over blocks of 2x4 pixels. Tensor cores are slow at three channels."""

    def blocks(pictures: jax.Array) -> jax.Array:
        count, rows, columns = len(pictures), pictures.shape[1] // 2, pictures.shape[2] // 4
        return pictures.reshape(count, rows, 2, columns, -1).swapaxes(2, 3).reshape(count, rows, columns, -1)

    def padded(kernel: jax.Array, rows: tuple[int, int, int], columns: tuple[int, int, int]) -> jax.Array:
        return jax.lax.pad(kernel, 0.0, (rows, columns, (0, 0, 0), (0, 0, 0)))

    both = padded(plain["kernel"], (2, 2, 0), (2, 2, 0)) + padded(dilated["kernel"], (0, 0, 1), (0, 0, 1))  # 9x9
    # A block has two outputs side by side, which together reach 5x3 blocks.
    pair = jnp.concatenate([padded(both, (0, 1, 0), (left, 3 - left, 0)) for left in (0, 2)], axis=-1)
    kernel, layouts = blocks(jnp.moveaxis(pair, -1, 0)).astype(x.dtype), ("NHWC", "OHWI", "NHWC")
    y = jax.lax.conv_general_dilated(blocks(x), kernel, (1, 1), "SAME", dimension_numbers=layouts)
    y += jnp.tile(plain["bias"] + dilated["bias"], 2).astype(x.dtype)
    return y.reshape(*y.shape[:2], 2 * y.shape[2], -1)
