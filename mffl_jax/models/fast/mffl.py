"""MFConv3D and FSTFL as matrix products and shifts, since libraries are slow at their convolutions."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.models.fast import depthwise
from mffl_jax.models.fast.folding import Linear, batch_norm
from mffl_jax.models.fast.maximum import max_fusion
from mffl_jax.models.fast.runtime import Call, Runtime
from mffl_jax.models.fast.shifts import shifted
from mffl_jax.models.layers import Moments


def mfconv3d(call: Call, x: jax.Array, train: bool = False) -> jax.Array:
    """The branches see the same input, so they share its statistics and one product."""
    pin, names = call.runtime.pin, [f"branch_{k}" for k in call.module.kernel_sizes]
    branches = [call.params[name] for name in names]
    moments = Moments.of(x, call.module.axis_name) if train else None
    downs = [Linear.of(call.params[name]["down"]).after(batch_norm(call, (name, "norm"), moments)) for name in names]
    down = Linear(*(jnp.concatenate(parts, axis=-1) for parts in zip(*downs, strict=True)))
    batch, frames, rows, columns, _ = x.shape
    hidden = _temporal_convolution(
        call.runtime,
        pin(down(x).reshape(batch, frames, rows * columns, -1)),  # [B, T, H * W, branches * 2C/3]
        [branch["time"]["kernel"][:, 0, 0, 0] for branch in branches],
        [branch["time"]["bias"] for branch in branches],
    )
    hidden = pin(hidden).reshape(batch * frames * rows * columns, len(branches), -1)
    kernels, biases = (jnp.stack(parts) for parts in zip(*(Linear.of(b["up"]) for b in branches), strict=True))
    stacked = pin(jnp.einsum("nbi,bic->bnc", hidden, kernels.astype(x.dtype)), axis=1) + biases[:, None].astype(x.dtype)
    return pin(max_fusion(stacked.reshape(len(branches), *x.shape)))


def fstfl(call: Call, x: jax.Array) -> jax.Array:
    position, squeeze, excite = call.params["position"], *(Linear.of(call.params[n]) for n in ("squeeze", "excite"))

    # Cheap to recompute, and large to store.
    @jax.checkpoint
    def gate(x: jax.Array, saliency: jax.Array) -> jax.Array:
        gated = x * nn.sigmoid(saliency)
        context = gated.mean(axis=(1, 2, 3), keepdims=True)
        return (gated * nn.sigmoid(excite(nn.relu(squeeze(context))))).astype(x.dtype)

    return gate(x, _convolution_to_one_channel(x, position["kernel"]) + position["bias"])


def _temporal_convolution(
    runtime: Runtime, x: jax.Array, kernels: Sequence[jax.Array], biases: Sequence[jax.Array]
) -> jax.Array:
    """Depthwise convolutions over time, side by side.

    x is [B, T, P, n * C]; each of the n kernels is [k, C] for an odd k, and acts on its own C channels.
    """
    longest = max(len(kernel) for kernel in kernels)
    taps = jnp.concatenate([jnp.pad(k, (((longest - len(k)) // 2,) * 2, (0, 0))) for k in kernels], axis=1)
    if "time_kernel" in runtime.forms and len(x) % runtime.device_count == 0:
        from mffl_jax.models.fast import time_kernel  # Pallas takes a second to import

        if time_kernel.fits(x.shape[1], x.shape[-1]):
            return runtime.on_each_device(time_kernel.convolve, x, taps, jnp.concatenate(biases))
    return depthwise.convolve(x, taps[:, None], jnp.concatenate(biases), (1, 1))


def _convolution_to_one_channel(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, T, H, W, C] * [k, k, k, C, 1] -> float32 [B, T, H, W, 1], which convolution libraries are slow at.

    One matrix product gives every tap's response at every position; they are then shifted into place and
    added, one axis at a time: 3k shifts instead of k cubed.
    """
    k, width = kernel.shape[0], x.shape[-1]
    # Tensor cores want a multiple of 8 rows.
    matrix = jnp.pad(kernel.reshape(k**3, width), ((0, -(k**3) % 8), (0, 0))).astype(x.dtype)
    responses = jnp.einsum("kc,nc->kn", matrix, x.reshape(-1, width))[: k**3].reshape(k, k, k, *x.shape[:-1])
    for axis in (-3, -2, -1):
        planes = jnp.unstack(responses)
        responses = jnp.asarray(sum(shifted(planes[i], axis, i - k // 2).astype(jnp.float32) for i in range(k)))
    return responses[..., None]
