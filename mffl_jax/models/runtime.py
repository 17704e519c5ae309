"""How a network is computed. Nothing here changes its weights or, beyond rounding, its results."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike


@dataclass(frozen=True)
class Runtime:
    dtype: DTypeLike = jnp.float32  # of activations; weights and statistics stay float32
    axis_name: str | None = None  # the shard_map axis that BatchNorm's statistics span
    cudnn: bool = False  # flash attention; needs 16 bits on Ampere or newer
    kernels: bool = False  # the Pallas kernels; need bfloat16 on Hopper
    pin_layouts: bool = False  # only inside shard_map: under automatic sharding each pin adds all-gathers
    # Moves each LayerNorm's scale and offset into the next weights. The backward pass then stores and sums less.
    fold_norms: bool = False
    remat: bool = False
    plain_convolutions: bool = False

    def pin(self, x: jax.Array) -> jax.Array:
        """Keeps x and its gradient row-major. On GPUs XLA otherwise transposes all through the backward pass."""
        return _row_major(x) if self.pin_layouts else x

    def stage(self, module: type[nn.Module], *static_argnums: int) -> Any:
        """The module, set to recompute its inside in the backward pass if `remat` is on."""
        return nn.remat(module, static_argnums=static_argnums) if self.remat else module


@jax.custom_vjp
def _row_major(x: jax.Array) -> jax.Array:
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


_row_major.defvjp(lambda x: (_row_major(x), None), lambda _, gradient: (_row_major(gradient),))
