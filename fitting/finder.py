"""Fits the finder to boxes, and the temperatures and offsets of both judges to tiles that the finder has not seen."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.ndimage import maximum_filter
from scipy.optimize import minimize

from fitting.examples import GRID
from fitting.features import Features
from mffl_jax.models.prompts import Finder, either
from mffl_jax.weights.prompt_model import FITTED_CLASSES, UNFITTED

_STEPS, _BATCH = 3000, 32
_FINDER = Finder(len(FITTED_CLASSES))


def fit_finder(data: Features, rows: np.ndarray) -> Any:
    """The hottest patch in a box should be hot, and the hottest one that is surely outside any should be cold."""
    inside, outside = _regions(data)
    optimizer = optax.adamw(
        optax.cosine_onecycle_schedule(_STEPS, 2e-3, 0.1),
        weight_decay=0.1,
        mask=lambda p: jax.tree.map(lambda x: x.ndim > 1, p),
    )

    def loss(params: Any, patches: jax.Array, inside: jax.Array, outside: jax.Array, cover: jax.Array) -> jax.Array:
        odds: Any = _FINDER.apply({"params": params}, patches)  # [B, patches, 2]
        hottest_in, hottest_out = (jax.nn.logsumexp(jnp.where(where, odds, -30), axis=1) for where in (inside, outside))
        found = jax.nn.softplus(-hottest_in) * inside.any(axis=1) + jax.nn.softplus(hottest_out) * outside.any(axis=1)
        # A little of this makes the whole flame light up, and so the box fit it.
        core = cover > 0.7
        spread = (jax.nn.softplus(-odds) * core).sum(axis=1) / jnp.maximum(core.sum(axis=1), 1)
        return (found + 0.1 * spread).sum(axis=1).mean()

    @jax.jit
    def step(params: Any, state: Any, *batch: jax.Array) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(params, *batch), state, params)
        return optax.apply_updates(params, updates), state

    params = _FINDER.init(jax.random.key(0), data.patches[:1])["params"]
    state, rng = optimizer.init(params), np.random.default_rng(0)
    chance = np.where(_from_cameras(data) & (data.label == "normal"), 2.0, 1.0) * rows
    for batch in rng.choice(len(rows), (_STEPS, _BATCH), p=chance / chance.sum()):
        params, state = step(params, state, data.patches[batch], inside[batch], outside[batch], data.cover[batch])
    return jax.device_get(params)


def finder_odds(params: Any, data: Features, rows: np.ndarray) -> np.ndarray:
    """[tiles, 2], and zero outside `rows`."""
    pooled = jax.jit(lambda patches: jax.nn.logsumexp(_FINDER.apply({"params": params}, patches), axis=1))  # type: ignore[arg-type]
    odds = np.zeros_like(data.by_scene)
    for batch in np.resize(np.flatnonzero(rows), (-(-rows.sum() // _BATCH), _BATCH)):
        odds[batch] = pooled(data.patches[batch])
    return odds


def fit_calibration(data: Features, by_patches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[4, 2] for `either`. The finder's smoke only draws boxes: as a judge it is worse than the prompts."""
    weights = np.where(_from_cameras(data), 3.0, np.where(data.kind == "pasted", 0.3, 1.0)) * rows
    weights *= np.where(data.label == "smoke", 2, 1)
    burning, is_fire = data.label != "normal", data.label == "fire"

    def arranged(free: Any) -> jax.Array:
        return jnp.stack([free[:4], jnp.concatenate([free[4:], jnp.array(UNFITTED["calibration"])[2:]])], axis=1)

    @jax.jit
    @jax.value_and_grad
    def loss(free: jax.Array) -> jax.Array:
        odds = either(data.by_scene, by_patches, arranged(free))  # type: ignore[arg-type]
        alarm = optax.sigmoid_binary_cross_entropy(jax.nn.logsumexp(odds, axis=1), burning)
        which = optax.sigmoid_binary_cross_entropy(odds[:, 0] - odds[:, 1], is_fire)
        return jnp.average(alarm + 0.3 * which * burning, weights=weights)

    best = minimize(
        lambda x: [np.asarray(part, float) for part in loss(x)], [1, 0, 1, 0, 1, 0], jac=True, method="L-BFGS-B"
    )
    return np.asarray(arranged(best.x), np.float32)


def _from_cameras(data: Features) -> np.ndarray:
    return np.isin(data.kind, ("camera", "hilltop"))


def _regions(data: Features) -> tuple[np.ndarray, np.ndarray]:
    """[tiles, patches, 2] twice: where each class is, and where it surely is not."""
    named = (data.label[:, None] == np.array(FITTED_CLASSES))[:, None]
    boxed = data.boxed[:, None, None]
    inside = np.where(boxed, data.cover > 0.05, named)
    near = maximum_filter(data.cover.reshape(-1, GRID, GRID, 2) > 0, (1, 3, 3, 1)).reshape(data.cover.shape)
    outside = ((data.label == "normal") | (data.kind == "pasted"))[:, None, None] & ~near.any(axis=2, keepdims=True)
    # Flames are boxed wherever they are. Smoke often is not.
    no_flames = np.where(data.boxed[:, None], ~near[..., 0], named[..., 1])
    return inside, outside | np.stack([no_flames, np.zeros_like(no_flames)], axis=-1)
