"""3x3 and 5x5 convolutions by Winograd's algorithm, with a quarter or a sixth of the multiplications.

Each tile of the input and each kernel is taken for a polynomial and evaluated at a few points. There the convolution is
one matrix product a point, and interpolation gives a tile of the output.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mffl_jax.models.fast.convolutions import is_plain
from mffl_jax.models.fast.runtime import Call

_TILE = 4  # of the output; larger tiles need points that round too much
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity
_FEWEST_CHANNELS = 32  # with fewer, the transforms cost more than they save


def suits(conv: nn.Conv) -> bool:
    if conv.kernel_size not in ((3, 3), (5, 5)) or (conv.strides, conv.kernel_dilation) != (1, 1):
        return False
    return (
        is_plain(conv) and conv.padding in ("SAME", np.max(conv.kernel_size) // 2) and conv.features >= _FEWEST_CHANNELS
    )


def convolve(call: Call, x: jax.Array) -> jax.Array:
    """For training: most of the gain is in the gradients, whose convolutions XLA runs at half its forward rate."""
    conv, runtime = call.module, call.runtime
    fits = x.ndim == 4 and x.shape[-1] >= _FEWEST_CHANNELS and len(x) % runtime.device_count == 0
    if not (call.training and fits and jnp.dtype(conv.dtype) == jnp.float32):
        return call.as_written(x)
    y = runtime.on_each_device(_by_tiles, x.astype(jnp.float32), call.params["kernel"])
    return y + call.params["bias"] if conv.use_bias else y


def _by_tiles(x: jax.Array, kernel: jax.Array) -> jax.Array:
    (count, height, width, channels), size = x.shape, len(kernel)
    span, rows, columns = _TILE + size - 1, -(-height // _TILE), -(-width // _TILE)
    of_input, of_kernel, to_output = _transforms(size)
    inputs = (of_input @ _tiles(x, size).reshape(span**2, -1)).reshape(span**2, -1, channels)
    kernels = (of_kernel @ kernel.reshape(size**2, -1)).reshape(span**2, channels, -1)
    y = (to_output @ (inputs @ kernels).reshape(span**2, -1)).reshape(_TILE, _TILE, count, rows, columns, -1)
    return y.transpose(2, 3, 0, 4, 1, 5).reshape(count, _TILE * rows, _TILE * columns, -1)[:, :height, :width]


def _tiles(x: jax.Array, size: int) -> jax.Array:
    """[span, span, B, rows, columns, C]: each block of the padded input, with the start of its next neighbours."""
    margins = [(size // 2, _TILE - size // 2 + -side % _TILE) for side in x.shape[1:3]]
    x = jnp.pad(x, ((0, 0), *margins, (0, 0)))
    x = x.reshape(len(x), x.shape[1] // _TILE, _TILE, -1, _TILE, x.shape[-1]).transpose(2, 4, 0, 1, 3, 5)
    # Without the barriers XLA makes one loop of these copies, which moves a value at a time.
    x = jax.lax.optimization_barrier(x)
    x = jax.lax.optimization_barrier(jnp.concatenate([x[..., :-1, :], x[:, : size - 1, ..., 1:, :]], axis=1))
    return jnp.concatenate([x[:, :, :, :-1], x[: size - 1, :, :, 1:]])


def _transforms(size: int) -> list[jax.Array]:
    """Of an input tile, of a kernel, and back to an output tile; each for both axes at once."""
    span = _TILE + size - 1

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: span - 1], terms, increasing=True), np.eye(terms)[-1]])

    along_one_axis = (np.linalg.inv(evaluate(span)).T, evaluate(size), evaluate(_TILE).T)
    return [jnp.asarray(np.kron(matrix, matrix), jnp.float32) for matrix in along_one_axis]
