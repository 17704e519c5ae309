"""What the Pallas kernels share."""

from typing import Any

import jax
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.typing import DTypeLike

TILE = 64  # the rows of one tensor-core product, and the 16-bit values in one swizzled row of shared memory
COMPILER_PARAMS = plgpu.CompilerParams(approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Warpgroup)


def shared_tiles(*shape: int, dtype: DTypeLike) -> Any:
    """Shared memory of [*shape, 64], laid out as the tensor cores read it."""
    transforms = plgpu.TilingTransform((8, TILE)), plgpu.SwizzleTransform(128)  # type: ignore[abstract]
    return plgpu.SMEM((*shape, TILE), dtype, transforms=transforms)


def by_row(values: jax.Array, like: jax.Array) -> jax.Array:
    return jax.lax.broadcast_in_dim(values, like.shape, [0])


def by_column(ref: Any, like: jax.Array) -> jax.Array:
    return jax.lax.broadcast_in_dim(load_along(ref, 1), like.shape, [1])


def load_along(ref: Any, axis: int) -> jax.Array:
    """A vector, held by the threads that hold a tensor-core product's rows (axis 0) or columns (axis 1)."""
    return load(ref, plgpu.Layout.WGMMA.reduce(1 - axis))


def load(ref: Any, layout: Any) -> jax.Array:
    """`layout` says which thread holds which values."""
    return plgpu.load(ref, layout=layout, optimized=False)
