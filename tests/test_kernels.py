"""The Pallas kernels against the plain forms: compiled on a Hopper GPU, else interpreted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas.mosaic_gpu import InterpretGPUParams

from mffl_jax import devices
from mffl_jax.models.fast import attention_kernel, mlp_kernel, time_kernel
from mffl_jax.models.fast.comparison import relative_error
from mffl_jax.models.fast.folding import Linear

COMPILED = devices.nvidia_generation(jax.devices()[0]) == 9
INTERPRET = None if COMPILED else InterpretGPUParams()


def normal(seed, *shape, spread=1.0):
    return jnp.asarray(np.random.default_rng(seed).normal(0, spread, shape), jnp.bfloat16).astype(jnp.float32)


def check(kernel, plain, x, *weights):
    def with_gradients(function, x):
        y, pull_back = jax.vjp(function, x, *weights)
        return y, pull_back(normal(9, *y.shape).astype(y.dtype))

    actual = jax.jit(with_gradients, static_argnums=0)(kernel, x.astype(jnp.bfloat16))
    with jax.default_matmul_precision("highest"):
        expected = with_gradients(plain, x)
    errors = jax.tree.leaves(jax.tree.map(relative_error, actual, expected))
    assert all(error < 0.01 for error in errors), errors
    assert relative_error(jax.jit(kernel)(x.astype(jnp.bfloat16), *weights), expected[0]) < 0.01


def test_mlp_kernel():
    rows, width, hidden = (6408, 768, 3072) if COMPILED else (136, 256, 128)
    up = Linear(normal(1, width, hidden, spread=width**-0.5), normal(2, hidden))
    down = Linear(normal(3, hidden, width, spread=hidden**-0.5), normal(4, width))

    def plain(x, up, down):
        z = x @ up.kernel + up.bias
        return (z * jax.nn.sigmoid(1.702 * z)) @ down.kernel + down.bias

    check(lambda *arguments: mlp_kernel.mlp(*arguments, INTERPRET), plain, normal(0, rows, width), up, down)


def test_attention_kernel():
    frames, heads = (48, 12) if COMPILED else (1, 2)
    width = 64 * heads

    def plain(x, kernel, bias):
        q, k, v = (part.reshape(frames, 200, heads, 64) for part in jnp.split(x @ kernel, 3, -1))
        scores = jnp.einsum("nqhd,nkhd->nhqk", q + bias.reshape(heads, 64), k[:, :197]) / 8
        return jnp.einsum("nhqk,nkhd->nqhd", jax.nn.softmax(scores), v[:, :197]).reshape(x.shape)

    weights = normal(1, width, 3 * width, spread=width**-0.5), normal(2, width)
    check(
        lambda *arguments: attention_kernel.attention(*arguments, 197, INTERPRET),
        plain,
        normal(0, frames, 200, width),
        *weights,
    )


@pytest.mark.parametrize("frames", [2, 32 if COMPILED else 5])
def test_time_kernel(frames):
    clips, positions, channels = (3, 196, 1536) if COMPILED else (1, 8, 256)

    def plain(x, taps, bias):
        layouts = ("NHWC", "HWIO", "NHWC")
        return (
            jax.lax.conv_general_dilated(x, taps[:, None, None], (1, 1), "SAME", None, None, layouts, channels) + bias
        )

    x, weights = normal(0, clips, frames, positions, channels), (normal(1, 7, channels), normal(2, channels))
    check(lambda *arguments: time_kernel.convolve(*arguments, INTERPRET), plain, x, *weights)
