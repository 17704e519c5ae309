"""What the Pallas kernels share."""

from typing import Any

import jax
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.typing import DTypeLike

TILE = 64  # the rows of one tensor-core product, and the 16-bit values in one swizzled row of shared memory
COMPILER_PARAMS = plgpu.CompilerParams(approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Warpgroup)


def shared_tiles(*shape: int, dtype: DTypeLike) -> Any:
    """Shared memory of [*shape, 64], laid out as the tensor cores read it."""
    return plgpu.SMEM((*shape, TILE), dtype, transforms=(plgpu.TilingTransform((8, TILE)), plgpu.SwizzleTransform(128)))


def by_row(values: jax.Array, like: jax.Array) -> jax.Array:
    return jax.lax.broadcast_in_dim(values, like.shape, [0])


def by_column(ref: Any, like: jax.Array) -> jax.Array:
    values = plgpu.load(ref, layout=plgpu.Layout.WGMMA.reduce(0), optimized=False)
    return jax.lax.broadcast_in_dim(values, like.shape, [1])
