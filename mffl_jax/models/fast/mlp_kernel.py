"""A Pallas kernel for Hopper GPUs: a matrix product that applies QuickGELU, or its gradient, before it writes.

Done apart, those two passes over the MLP's wide activations are the largest memory-bound cost of a step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from mffl_jax.models.fast.folding import Linear
from mffl_jax.models.fast.gelu import quick_gelu_and_slope
from mffl_jax.models.fast.hopper import COMPILER_PARAMS, TILE, by_column, shared_tiles

_BLOCK = 2 * TILE  # the side of the square of outputs that one block of threads makes
# Three stages take 96 KiB, so two blocks share a multiprocessor, and one multiplies while the other writes.
_STAGES = 3


def fits(rows: int, width: int) -> bool:
    return rows % 8 == 0 and rows >= _BLOCK and width % TILE == 0 and width >= _STAGES * TILE


def mlp(x: jax.Array, up: Linear, down: Linear, interpret: Any = None) -> jax.Array:
    """down(quick_gelu(up(x)))."""
    return _mlp(x.reshape(-1, x.shape[-1]), up, down, interpret).reshape(x.shape)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def _mlp(x: jax.Array, up: Linear, down: Linear, interpret: Any) -> jax.Array:
    (active,) = _product(x, up.kernel.T, up.bias, _activate, interpret)
    return down(active)


def _forward(x: jax.Array, up: Linear, down: Linear, interpret: Any) -> tuple[jax.Array, Any]:
    hidden, active = _product(x, up.kernel.T, up.bias, _keep_and_activate, interpret)
    # The backward kernel makes `active` again from `hidden`, which halves what a block stores.
    return down(active), (x, hidden, up.kernel.astype(x.dtype), down.kernel.astype(x.dtype))


def _backward(interpret: Any, saved: Any, gradient: jax.Array) -> tuple[jax.Array, Linear, Linear]:
    x, hidden, up, down = saved
    inner, active, sums = _product(gradient, down, hidden, _differentiate, interpret)
    by_up = Linear((x.T @ inner).astype(jnp.float32), sums.sum(0))
    by_down = Linear((active.T @ gradient).astype(jnp.float32), gradient.sum(0, dtype=jnp.float32))
    return inner @ up.T, by_up, by_down


_mlp.defvjp(_forward, _backward)


def _activate(hidden: jax.Array) -> tuple[jax.Array]:
    return quick_gelu_and_slope(hidden)[:1]


def _keep_and_activate(hidden: jax.Array) -> tuple[jax.Array, jax.Array]:
    return hidden, *_activate(hidden)


def _differentiate(gradient: jax.Array, hidden: jax.Array) -> tuple[jax.Array, jax.Array]:
    active, slope = quick_gelu_and_slope(hidden)
    return gradient * slope, active


@partial(jax.jit, static_argnums=(3, 4))
def _product(x: jax.Array, weights: jax.Array, extra: jax.Array, finish: Callable[..., Any], interpret: Any) -> Any:
    """The outputs of `finish` for x [M, K] @ weights [N, K].T, each [M, N].

    An `extra` of shape [N] is a bias: finish(product + extra). One of shape [M, N] is an operand:
    finish(product, extra), and then the first output's column sums for each tile of rows come last.
    """
    (rows, inner), columns, has_operand = x.shape, len(weights), extra.ndim == 2
    steps, scalar = inner // TILE, jnp.float32(0)
    count = len(jax.eval_shape(finish, *[scalar] * extra.ndim))

    def kernel(x_ref: Any, weights_ref: Any, extra_ref: Any, *refs: Any) -> None:
        *outputs, buffers, arrived = refs
        row, column = jax.lax.axis_index("row"), jax.lax.axis_index("column")
        my_rows = pl.ds(row * _BLOCK, _BLOCK)
        halves = [pl.ds(column * _BLOCK + half * TILE, TILE) for half in range(2)]

        def fetch(step: int) -> None:
            if step < steps:
                depth = pl.ds(step * TILE, TILE)
                sources = [x_ref.at[my_rows, depth], weights_ref.at[pl.ds(column * _BLOCK, _BLOCK), depth]]
            else:
                # The operand's tile has the shape of one stage, and follows the last one in.
                sources = [extra_ref.at[my_rows, half] for half in halves] if has_operand and step == steps else []
            for side, source in enumerate(sources):
                plgpu.copy_gmem_to_smem(source, buffers.at[step % _STAGES, side], arrived.at[step % _STAGES])

        def multiply(total: Any) -> jax.Array:
            for step in range(steps):
                stage = step % _STAGES
                plgpu.barrier_wait(arrived.at[stage])
                plgpu.wgmma(total, buffers.at[stage, 0], buffers.at[stage, 1].transpose((1, 0)))
                if step:
                    plgpu.wgmma_wait(1)
                    fetch(step - 1 + _STAGES)
            return total[...]

        for step in range(_STAGES):
            fetch(step)
        product = pl.run_scoped(multiply, plgpu.ACC((_BLOCK, _BLOCK), jnp.float32))
        if has_operand:
            plgpu.barrier_wait(arrived.at[steps % _STAGES])
        for side, half in enumerate(halves):
            part = product[:, side * TILE : (side + 1) * TILE]
            if has_operand:
                results = finish(part, buffers[steps % _STAGES, side].astype(jnp.float32))
                outputs[-1][row, half] = results[0].sum(axis=0)
            else:
                results = finish(part + by_column(extra_ref.at[half], part))
            # The other stages are free now, and carry the results out.
            carriers = [buffers.at[(steps + 1 + index) % _STAGES, side] for index in range(count)]
            for carrier, result in zip(carriers, results, strict=True):
                carrier[...] = result.astype(x.dtype)
            plgpu.commit_smem()
            for carrier, output in zip(carriers, outputs, strict=False):
                plgpu.copy_smem_to_gmem(carrier, output.at[my_rows, half])
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)

    # The copy engine reads zeros past the last row, and writes nothing there.
    grid = (pl.cdiv(rows, _BLOCK), columns // _BLOCK)
    sums = [jax.ShapeDtypeStruct((grid[0], columns), jnp.float32)] * has_operand
    return plgpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct((rows, columns), x.dtype)] * count + sums,
        scratch_types=[
            shared_tiles(_STAGES, 2, _BLOCK, dtype=x.dtype),
            plgpu.Barrier(num_arrivals=2, num_barriers=_STAGES),
        ],
        grid=grid,
        grid_names=("row", "column"),
        compiler_params=COMPILER_PARAMS,
        interpret=interpret,
    )(x, weights.astype(x.dtype), extra)
