"""BCFS-Net's selection and the pooling after it as one pass, which never writes the full-size result."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from mffl_jax.models.bcfsnet import WSM, ConvNorm, Gate, Halve
from mffl_jax.models.fast.maximum import first_maximum
from mffl_jax.models.fast.runtime import Call, row_major
from mffl_jax.models.fast.shifts import shifted

_BRANCHES, _PAIRS = (5, 3, 2), ((0, 1), (1, 2), (0, 2))
_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
Arrays = Sequence[jax.Array]


def network(call: Call, clips: jax.Array, train: bool = False) -> jax.Array:
    """The network as written, with WSM's pooling moved into WSM."""
    path = call.module.path
    call.overrides[WSM, (*path, "wsm")] = _pooled_wsm
    call.overrides[Halve, (*path, "Halve_0" if call.module.dfm else "Halve_1")] = lambda inner, x: x
    return call.as_written(clips, train)


def _pooled_wsm(call: Call, x: jax.Array, train: bool) -> jax.Array:
    """The literal module runs for its branches and gates. The compiler drops the rest of it, which nothing uses."""
    module, outputs = call.module, {}

    def record(inner: Call, given: jax.Array, train: bool) -> jax.Array:
        name = inner.module.name
        outputs[name] = row_major(inner, _neighbourhood_max(x) if name == "branch_2" else given, train)
        return outputs[name]

    parts = {"branch": ConvNorm, "rows": Gate, "columns": Gate}
    call.overrides.update({(kind, (*module.path, f"{n}_{k}")): record for n, kind in parts.items() for k in _BRANCHES})
    call.as_written(x, train)
    height, width = (side // 2 * 2 for side in x.shape[1:3])
    branches, rows, columns = ([outputs[f"{name}_{k}"][:, :height, :width] for k in _BRANCHES] for name in parts)
    return call.runtime.pin(_select(branches, rows, columns, module.threshold, module.keep == "similar"))


@partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def _select(branches: Arrays, rows: Arrays, columns: Arrays, threshold: float, similar: bool) -> jax.Array:
    return _select_forward(branches, rows, columns, threshold, similar)[0]


def _select_forward(branches: Arrays, rows: Arrays, columns: Arrays, threshold: float, similar: bool) -> Any:
    def corner(a: int, b: int, i: int, j: int) -> jax.Array:
        r, c = [g[:, i::2] for g in rows], [g[:, :, j::2] for g in columns]
        near = (r[a] - r[b]) ** 2 + (c[a] - c[b]) ** 2 < threshold**2
        return jnp.where(near == similar, sum(branches[k][:, i::2, j::2] * (r[k] + c[k]) for k in (a, b)) / 2, 0)

    pooled, winners = [], []
    for pair in _PAIRS:
        best, winner = first_maximum([corner(*pair, *place) for place in _CORNERS])
        pooled.append(best.astype(branches[0].dtype))
        # A zero was masked out, or comes from two ReLUs that are off. No gradient passes through either.
        winners.append(jnp.where(best > 0, winner, len(_CORNERS)))
    pooled, winners = jax.lax.optimization_barrier((pooled, winners))
    return jnp.concatenate(pooled, axis=-1), (branches, rows, columns, winners)


def _select_backward(threshold: float, similar: bool, saved: Any, gradient: jax.Array) -> Any:
    branches, rows, columns, winners = saved
    places = jnp.arange(len(_CORNERS), dtype=jnp.uint8).reshape(2, 1, 2, 1)
    by_pair = [
        jnp.where(winner[:, :, None, :, None] == places, part[:, :, None, :, None] / 2, 0).reshape(branches[0].shape)
        for winner, part in zip(winners, jnp.split(gradient, len(_PAIRS), axis=-1), strict=True)
    ]
    by_weighted = [sum(g for g, pair in zip(by_pair, _PAIRS, strict=True) if k in pair) for k in range(len(branches))]
    by_gates = [g * f.astype(jnp.float32) for g, f in zip(by_weighted, branches, strict=True)]
    return (
        [(g * (r + c)).astype(gradient.dtype) for g, r, c in zip(by_weighted, rows, columns, strict=True)],
        [g.sum(2, keepdims=True) for g in by_gates],
        [g.sum(1, keepdims=True) for g in by_gates],
    )


_select.defvjp(_select_forward, _select_backward)


@jax.custom_vjp
def _neighbourhood_max(x: jax.Array) -> jax.Array:
    return _neighbourhood_forward(x)[0]


def _neighbourhood_forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """x comes from a ReLU, so the zeros past its edges never win."""
    return jax.lax.optimization_barrier(first_maximum([shifted(shifted(x, 1, i), 2, j) for i, j in _CORNERS]))


def _neighbourhood_backward(winner: jax.Array, gradient: jax.Array) -> tuple[Any]:
    won = (jnp.where(winner == n, gradient, 0) for n in range(len(_CORNERS)))
    return (sum(shifted(shifted(g, 1, -i), 2, -j) for g, (i, j) in zip(won, _CORNERS, strict=True)),)


_neighbourhood_max.defvjp(_neighbourhood_forward, _neighbourhood_backward)
