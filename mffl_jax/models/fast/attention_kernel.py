"""Pallas kernels for Hopper GPUs: attention within a frame, whose 197 tokens fit whole in shared memory.

One block of threads takes one head of one frame. It reads the packed q, k, v product in place and writes the
packed gradient, so a layer needs one wide projection each way instead of three.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from mffl_jax.models.fast.folding import Linear
from mffl_jax.models.fast.hopper import COMPILER_PARAMS, TILE, by_column, by_row, load_along, shared_tiles

_SPAN = 256  # tokens held; the copy engine reads zeros past a frame's end, and writes nothing there
# Of the other side's tokens at a time, in the backward pass. At 128 the assembler serialises the products.
_CHUNK = 64
_GROUPS = 2  # of 128 threads, in the backward pass
_SCALE = TILE**-0.5
_SCALE_LOG2 = _SCALE * math.log2(math.e)


def fits(tokens: int, width: int, heads: int) -> bool:
    return width == heads * TILE and tokens % 8 == 0 and _SPAN - TILE < tokens <= _SPAN


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def attention(x: jax.Array, kernel: jax.Array, query_bias: jax.Array, length: int, interpret: Any = None) -> jax.Array:
    """Self-attention of x [N, L, C] under the packed projection [C, 3C], over its first `length` tokens."""
    return _forward(x, kernel, query_bias, length, interpret)[0]


def _forward(x: jax.Array, kernel: jax.Array, query_bias: jax.Array, length: int, interpret: Any) -> Any:
    kernel = kernel.astype(x.dtype)
    qkv = Linear(kernel, jnp.pad(query_bias, (0, 2 * len(query_bias))))(x)
    mixed, log_sums = _mix(qkv, length, interpret)
    return mixed, (x, kernel, qkv, mixed, log_sums)


def _backward(length: int, interpret: Any, saved: Any, gradient: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel, qkv, mixed, log_sums = saved
    width = x.shape[-1]
    by_qkv = _mix_gradient(qkv, mixed, gradient, log_sums, length, interpret)
    rows = by_qkv.reshape(-1, 3 * width)
    by_kernel = x.reshape(-1, width).T @ rows
    # Not inside the kernel: on an H100 that gave a wrong sum, though the interpreter's was right.
    by_bias = rows[:, :width].sum(0, dtype=jnp.float32)
    return (rows @ kernel.T).reshape(x.shape), by_kernel.astype(jnp.float32), by_bias


attention.defvjp(_forward, _backward)


@partial(jax.jit, static_argnums=(1, 2))
def _mix(qkv: jax.Array, length: int, interpret: Any) -> Any:
    """The attention's output [N, L, C], and the base-2 logarithm of each softmax's denominator."""
    frames, tokens, heads = *qkv.shape[:2], qkv.shape[2] // (3 * TILE)

    def kernel(qkv_ref: Any, mixed_ref: Any, log_sums_ref: Any, q: Any, k: Any, v: Any, arrived: Any) -> None:
        frame, head = jax.lax.axis_index("frame"), jax.lax.axis_index("head")
        for part, buffer in enumerate((q, k, v)):
            plgpu.copy_gmem_to_smem(_head(qkv_ref, part * heads, _whole()), buffer, arrived)
        plgpu.barrier_wait(arrived)

        @pl.loop(0, _SPAN // TILE)
        def _(tile: jax.Array) -> None:
            rows = pl.ds(tile * TILE, TILE)
            (scores,) = _products((q.at[rows], k))
            scores = jnp.where(_positions(scores, 1) < length, scores, -jnp.inf)
            top = scores.max(axis=1) * _SCALE_LOG2
            weights = jnp.exp2(scores * _SCALE_LOG2 - by_row(top, scores))
            total = weights.sum(axis=1)
            (mixed,) = _sums_of_products([[(weights.astype(q.dtype), v)]], TILE)
            log_sums_ref[frame, head, rows] = top + jnp.log(total) * math.log2(math.e)
            _send(mixed * by_row(1 / total, mixed), q.at[rows], _head(mixed_ref, 0, rows))

        plgpu.wait_smem_to_gmem(0, wait_read_only=True)

    return plgpu.kernel(
        kernel,
        out_type=[
            jax.ShapeDtypeStruct((frames, tokens, heads * TILE), qkv.dtype),
            jax.ShapeDtypeStruct((frames, heads, _SPAN), jnp.float32),
        ],
        scratch_types=[*[shared_tiles(_SPAN, dtype=qkv.dtype)] * 3, plgpu.Barrier(num_arrivals=3)],
        grid=(frames, heads),
        grid_names=("frame", "head"),
        compiler_params=COMPILER_PARAMS,
        interpret=interpret,
    )(qkv)


@partial(jax.jit, static_argnums=(4, 5))
def _mix_gradient(
    qkv: jax.Array, mixed: jax.Array, gradient: jax.Array, log_sums: jax.Array, length: int, interpret: Any
) -> Any:
    """The gradient of qkv."""
    frames, heads = log_sums.shape[:2]
    chunks = [pl.ds(start, _CHUNK) for start in range(0, _SPAN, _CHUNK)]

    def kernel(qkv_ref: Any, mixed_ref: Any, gradient_ref: Any, log_sums_ref: Any, out_ref: Any, *scratch: Any) -> None:
        q, k, v, o, do, log_sum, mean_dp, arrived, queries_done = scratch
        frame, head, group = (jax.lax.axis_index(name) for name in ("frame", "head", "group"))

        @pl.when(group == 0)
        def _() -> None:
            sources = (
                (qkv_ref, 0),
                (qkv_ref, heads),
                (qkv_ref, 2 * heads),
                (mixed_ref, 0),
                (gradient_ref, 0),
            )
            for (source, first), buffer in zip(sources, (q, k, v, o, do), strict=True):
                plgpu.copy_gmem_to_smem(_head(source, first, _whole()), buffer, arrived)
            plgpu.copy_gmem_to_smem(log_sums_ref.at[frame, head], log_sum, arrived)

        def query_tile(turn: jax.Array) -> None:
            rows = pl.ds((turn * _GROUPS + group) * TILE, TILE)
            mean = plgpu.layout_cast(
                o[rows].astype(jnp.float32) * do[rows].astype(jnp.float32), plgpu.Layout.WGMMA
            ).sum(1)
            mean_dp[rows] = mean
            shift = load_along(log_sum.at[rows], 0)

            def term(keys: Any) -> list[tuple[Any, Any]]:
                scores, dp = _products((q.at[rows], k.at[keys]), (do.at[rows], v.at[keys]))
                ds = jnp.exp2(scores * _SCALE_LOG2 - by_row(shift, scores)) * (dp - by_row(mean, dp))
                if keys.start + _CHUNK > length:
                    ds = jnp.where(_positions(ds, 1) < length - keys.start, ds, 0)
                return [(ds.astype(q.dtype), k.at[keys])]

            (dq,) = _sums_of_products(map(term, chunks), TILE)
            _send(dq * _SCALE, o.at[rows], _head(out_ref, 0, rows))

        def key_tile(turn: jax.Array) -> None:
            """The same weights again, transposed: each key's gradient then needs no sum across threads."""
            start = (turn * _GROUPS + group) * TILE
            rows = pl.ds(start, TILE)

            def term(queries: Any) -> list[tuple[Any, Any]]:
                scores, dp = _products((k.at[rows], q.at[queries]), (v.at[rows], do.at[queries]))
                weights = jnp.exp2(scores * _SCALE_LOG2 - by_column(log_sum.at[queries], scores))
                ds = weights * (dp - by_column(mean_dp.at[queries], dp))
                return [(ds.astype(q.dtype), q.at[queries]), (weights.astype(q.dtype), do.at[queries])]

            dk, dv = _sums_of_products(map(term, chunks), TILE, TILE)
            real = _positions(dk, 0) < length - start
            _send(jnp.where(real, dk * _SCALE, 0), k.at[rows], _head(out_ref, heads, rows))
            _send(jnp.where(real, dv, 0), v.at[rows], _head(out_ref, 2 * heads, rows))

        plgpu.barrier_wait(arrived)
        turns = _SPAN // TILE // _GROUPS
        pl.loop(0, turns)(query_tile)
        plgpu.barrier_arrive(queries_done)
        plgpu.barrier_wait(queries_done)
        pl.loop(0, turns)(key_tile)
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)

    return plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct(qkv.shape, qkv.dtype),
        scratch_types=[
            *[shared_tiles(_SPAN, dtype=qkv.dtype)] * 5,
            *[plgpu.SMEM((_SPAN,), jnp.float32)] * 2,
            plgpu.Barrier(num_arrivals=6),
            plgpu.Barrier(num_arrivals=_GROUPS),
        ],
        grid=(frames, heads),
        grid_names=("frame", "head"),
        num_threads=_GROUPS,
        thread_name="group",
        compiler_params=COMPILER_PARAMS,
        interpret=interpret,
    )(qkv, mixed, gradient, log_sums)


def _head(array: Any, first_head: int, rows: Any) -> Any:
    """This block's frame and head in an [N, L, heads * 64] array."""
    return array.at[jax.lax.axis_index("frame"), rows, pl.ds((first_head + jax.lax.axis_index("head")) * TILE, TILE)]


def _whole() -> Any:
    # Pallas refuses a slice past the end unless its start is a run-time value.
    return pl.ds(jax.lax.axis_index("head") * 0, _SPAN)


def _positions(like: jax.Array, axis: int) -> jax.Array:
    return plgpu.broadcasted_iota(jnp.int32, like.shape, axis, layout=plgpu.Layout.WGMMA)


def _products(*pairs: tuple[Any, Any]) -> Any:
    """a @ b.T for each pair."""
    terms = [[(a, b.transpose((1, 0))) for a, b in pairs]]
    return _sums_of_products(terms, *(b.shape[0] for _, b in pairs))


def _sums_of_products(terms: Iterable[Sequence[tuple[Any, Any]]], *widths: int) -> Any:
    """A total of [64, width] for each width. Every term holds a pair (a, b) for each total, which gains a @ b."""

    def multiply(*totals: Any) -> list[jax.Array]:
        for pairs in terms:
            for total, (a, b) in zip(totals, pairs, strict=True):
                plgpu.wgmma(total, a, b)
        return [total[...] for total in totals]

    return pl.run_scoped(multiply, *(plgpu.ACC((TILE, width), jnp.float32) for width in widths))


def _send(value: jax.Array, carrier: Any, destination: Any) -> None:
    """Writes a result out through the shared memory of an input that is no longer needed."""
    carrier[...] = value.astype(carrier.dtype)
    plgpu.commit_smem()
    plgpu.copy_smem_to_gmem(carrier, destination)
