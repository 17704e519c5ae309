"""The Multiscale Fire Feature Learning block and its parts (MFFLNet, eq. 1-5). All map [B, T, H, W, C] to itself."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.models import fast
from mffl_jax.models.layers import BatchNorm, Conv3D, Linear, batch_moments
from mffl_jax.models.runtime import Runtime


class FConv3D(nn.Module):
    """One temporal scale (eq. 2): normalise, narrow to 2C/3, convolve each channel over time, widen."""

    width: int
    kernel_size: int
    axis_name: str | None = None

    def setup(self) -> None:
        narrow, zeros = 2 * self.width // 3, nn.initializers.zeros
        self.norm = BatchNorm(self.width, self.axis_name)
        self.down = Conv3D(self.width, narrow)
        self.time = Conv3D(narrow, narrow, (self.kernel_size, 1, 1), depthwise=True)
        self.up = Conv3D(narrow, self.width, kernel_init=zeros, bias_init=zeros)

    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return self.up(self.time(self.down(self.norm(x, train))))


class MFConv3D(nn.Module):
    """The element-wise maximum of FConv3D at several scales (eq. 3)."""

    kernel_sizes: tuple[int, ...] = (3, 5, 7)
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        branches = [FConv3D(x.shape[-1], k, self.runtime.axis_name, name=f"branch_{k}") for k in self.kernel_sizes]
        if self.runtime.plain_convolutions:
            return jnp.max(jnp.stack([branch(x, train) for branch in branches]), axis=0)
        return self.runtime.pin(fast.max_fusion(_all_at_once(branches, x, train, self.runtime)))


def _all_at_once(branches: list[FConv3D], x: jax.Array, train: bool, runtime: Runtime) -> jax.Array:
    """The branches' stacked outputs. They see the same input, so they share its statistics and one product."""
    moments = batch_moments(x, runtime.axis_name) if train else None
    downs = [branch.down.pointwise().after(branch.norm.affine(moments)) for branch in branches]
    down = Linear(*(jnp.concatenate(parts, axis=-1) for parts in zip(*downs, strict=True)))
    batch, frames, rows, columns, _ = x.shape
    hidden = fast.temporal_convolution(
        runtime.pin(down(x).reshape(batch, frames, rows * columns, -1)),  # [B, T, H * W, branches * 2C/3]
        [branch.time.kernel[:, 0, 0, 0] for branch in branches],
        [branch.time.bias for branch in branches],
    )
    hidden = runtime.pin(hidden).reshape(batch * frames * rows * columns, len(branches), -1)
    kernels, biases = (jnp.stack(parts) for parts in zip(*(b.up.pointwise() for b in branches), strict=True))
    stacked = jnp.einsum("nbi,bic->bnc", hidden, kernels.astype(x.dtype))
    return (runtime.pin(stacked) + biases[:, None].astype(x.dtype)).reshape(len(branches), *x.shape)


class FSTFL(nn.Module):
    """Reweights positions by their 7x7x7 neighbourhood (eq. 4), then channels by the whole clip (eq. 5)."""

    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width, xavier = x.shape[-1], nn.initializers.xavier_uniform()
        position = Conv3D(width, 1, (7, 7, 7), kernel_init=xavier, name="position")
        squeeze = Conv3D(width, max(width // 8, 1), kernel_init=xavier, name="squeeze").pointwise()
        excite = Conv3D(max(width // 8, 1), width, kernel_init=xavier, name="excite").pointwise()

        if self.runtime.plain_convolutions:
            saliency = position(x)
        else:
            saliency = fast.convolution_to_one_channel(x, position.kernel) + position.bias

        # Cheap to recompute, and large to store.
        @jax.checkpoint
        def gate(x: jax.Array, saliency: jax.Array) -> jax.Array:
            # In float32: a float16 sum over 3,136 positions can overflow.
            gated = x * nn.sigmoid(saliency.astype(jnp.float32))
            context = gated.mean(axis=(1, 2, 3), keepdims=True)
            return (gated * nn.sigmoid(excite(nn.relu(squeeze(context))))).astype(x.dtype)

        return gate(x, saliency)


class MFFL(nn.Module):
    """FSTFL(MFConv3D(x)) + Conv3D(x) (eq. 1). Add the result to x, as MFFLNet does."""

    mfconv3d: bool = True  # False is Table 6's "FSTFL" row
    zero_shortcut: bool = False  # MFConv3D starts at zero, so with this the whole block does
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = self.runtime.pin(x)
        start = nn.initializers.zeros if self.zero_shortcut else None
        shortcut = Conv3D(x.shape[-1], x.shape[-1], kernel_init=start, bias_init=start, name="shortcut")
        fused = MFConv3D(runtime=self.runtime, name="mfconv3d")(x, train) if self.mfconv3d else x
        return self.runtime.pin(FSTFL(self.runtime, name="fstfl")(fused) + shortcut.pointwise()(x))
