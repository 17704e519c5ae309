"""The Multiscale Fire Feature Learning block: MFFLNet's equations 1 to 5. Each module maps [B, T, H, W, C] to itself.

`conv3d(x, size, features)` is the paper's f_C3D(X, kernel size, filters).
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.models.layers import XAVIER, ZEROS, BatchNorm, conv3d

POINT = (1, 1, 1)


class MFFL(nn.Module):
    """Equation 1. Add the result to x, as MFFLNet does."""

    mfconv3d: bool = True  # False is Table 6's "FSTFL" row
    zero_shortcut: bool = False  # MFConv3D starts at zero, so with this the whole block does
    kernel_sizes: tuple[int, ...] = (3, 5, 7)
    axis_name: str | None = None  # for BatchNorm

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        fused = MFConv3D(self.kernel_sizes, self.axis_name, name="mfconv3d")(x, train) if self.mfconv3d else x
        start = ZEROS if self.zero_shortcut else None
        shortcut = conv3d(x, POINT, x.shape[-1], "shortcut", kernel_init=start, bias_init=start)
        return FSTFL(name="fstfl")(fused) + shortcut  # eq. 1


class FConv3D(nn.Module):
    """Equation 2, one temporal scale: normalise, narrow to 2C/3, convolve each channel over time, widen."""

    kernel_size: int
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        width, narrow = x.shape[-1], 2 * x.shape[-1] // 3
        x = BatchNorm(self.axis_name, name="norm")(x, train)
        x = conv3d(x, POINT, narrow, "down")
        x = conv3d(x, (self.kernel_size, 1, 1), narrow, "time", groups=narrow)
        return conv3d(x, POINT, width, "up", kernel_init=ZEROS, bias_init=ZEROS)  # eq. 2


class MFConv3D(nn.Module):
    """Equation 3: the element-wise maximum of FConv3D at several scales."""

    kernel_sizes: tuple[int, ...] = (3, 5, 7)
    axis_name: str | None = None

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        branches = [FConv3D(k, self.axis_name, name=f"branch_{k}")(x, train) for k in self.kernel_sizes]
        return jnp.max(jnp.stack(branches), axis=0)  # eq. 3


class FSTFL(nn.Module):
    """Equations 4 and 5: reweights positions by their 7x7x7 neighbourhood, then channels by the whole clip."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        x = x * nn.sigmoid(conv3d(x, (7, 7, 7), 1, "position", kernel_init=XAVIER))  # eq. 4

        # A float16 sum over 3,136 positions can overflow.
        context = x.mean(axis=(1, 2, 3), keepdims=True, dtype=jnp.float32)
        hidden = nn.relu(conv3d(context, POINT, max(width // 8, 1), "squeeze", kernel_init=XAVIER))
        return x * nn.sigmoid(conv3d(hidden, POINT, width, "excite", kernel_init=XAVIER)).astype(x.dtype)  # eq. 5
