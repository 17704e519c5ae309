"""A Pallas kernel for MFConv3D's convolutions over time. Each thread holds all the frames of its few channels.

XLA's own kernel reads every frame again for each tap, one value at a time.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from mffl_jax.models.fast.hopper import COMPILER_PARAMS, load

_THREADS, _CHANNELS = 128, 256  # of one block
_MOST_FRAMES = 32  # that the registers hold
_MOST_POSITIONS = 7  # that a block takes in a row


def fits(frames: int, channels: int) -> bool:
    return frames <= _MOST_FRAMES and channels % _CHANNELS == 0


def convolve(x: jax.Array, taps: jax.Array, bias: jax.Array, interpret: Any = None) -> jax.Array:
    """x [B, T, P, C] along T, by taps [k, C] for an odd k."""
    return _convolve(x, jnp.vstack([taps, bias]), interpret)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: jax.Array, weights: jax.Array, interpret: Any) -> jax.Array:
    return _kernel(weights, [x], interpret)[0]


def _backward(interpret: Any, saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    by_x, sums = _kernel(saved[1], [saved[0], gradient], interpret)
    return by_x, sums.sum((0, 1))


_convolve.defvjp(lambda x, weights, interpret: (_convolve(x, weights, interpret), (x, weights)), _backward)


@partial(jax.jit, static_argnums=2)
def _kernel(weights: jax.Array, arrays: list[jax.Array], interpret: Any) -> Any:
    """Of x alone, the result. Of x and the result's gradient, x's gradient and each block's share of the weights'."""
    (clips, frames, positions, channels), backward = arrays[0].shape, len(arrays) == 2
    in_a_row = max(count for count in range(1, _MOST_POSITIONS + 1) if positions % count == 0)
    offsets = range(1 - len(weights) // 2, len(weights) // 2)

    def pairs(offset: int) -> Iterator[tuple[int, int]]:
        """Each output frame, with the input frame that this tap reaches."""
        return ((t, t + offset) for t in range(frames) if 0 <= t + offset < frames)

    def convolved(values: Sequence[jax.Array], taps: Sequence[jax.Array], start: jax.Array) -> list[jax.Array]:
        results = [start] * frames
        for offset, tap in zip(offsets, taps, strict=True):
            for t, source in pairs(offset):
                results[t] += values[source] * tap
        return results

    def kernel(weights_ref: Any, *refs: Any) -> None:
        inputs, outputs = refs[: len(arrays)], refs[len(arrays) :]
        clip, row = jax.lax.axis_index("clip"), jax.lax.axis_index("row")
        own = pl.ds(jax.lax.axis_index("channels") * _CHANNELS, _CHANNELS)
        *taps, bias = (_load(weights_ref.at[i, own]) for i in range(len(weights)))

        def at_position(index: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
            place = row * in_a_row + index
            x, *rest = ([_load(ref.at[clip, t, place, own]) for t in range(frames)] for ref in inputs)
            results = convolved(rest[0], taps[::-1], jnp.zeros_like(bias)) if backward else convolved(x, taps, bias)
            for t, result in enumerate(results):
                outputs[0][clip, t, place, own] = result.astype(outputs[0].dtype)
            if not backward:
                return sums
            terms = [*([rest[0][t] * x[source] for t, source in pairs(offset)] for offset in offsets), rest[0]]
            return [sum(new, total) for new, total in zip(terms, sums, strict=True)]

        zeros = [jnp.zeros_like(bias)] * (len(weights) * backward)
        for i, total in enumerate(jax.lax.fori_loop(0, in_a_row, at_position, zeros)):
            outputs[1][clip, row, i, own] = total

    grid = (clips, positions // in_a_row, channels // _CHANNELS)
    sums = [jax.ShapeDtypeStruct((*grid[:2], *weights.shape), jnp.float32)] * backward
    return plgpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype), *sums],
        grid=grid,
        grid_names=("clip", "row", "channels"),
        # No thread reads what any thread wrote.
        compiler_params=dataclasses.replace(COMPILER_PARAMS, unsafe_no_auto_barriers=True),
        interpret=interpret,
    )(weights, *arrays)


def _load(ref: Any) -> jax.Array:
    return load(ref, plgpu.Layout.WG_STRIDED((_CHANNELS,), _CHANNELS // _THREADS)).astype(jnp.float32)
