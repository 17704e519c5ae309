"""Teaches the default model a few examples. It remembers them, and shifts its odds only for what is like them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from scipy.optimize import minimize
from scipy.special import logsumexp

from mffl_jax.errors import UserError
from mffl_jax.models.prompts import MEMORY_SLOTS, PromptHead, either, likeness
from mffl_jax.weights.folder import Model

STORED_FIRES = Path(__file__).with_name("stored_fires.safetensors")  # `python -m fitting.fires` makes it
_KEYS_A_LESSON = 48  # of each memory
# Taught examples should end this far from the threshold, in log-odds, so that others like them pass too.
_MARGIN = 3.0
_SMALLNESS = 1e-4


@dataclass(frozen=True)
class Examples:
    """Tiles, and the picture that each is from."""

    features: np.ndarray  # [N, C]
    patches: np.ndarray  # [N, P, C]
    picture: np.ndarray  # [N], counting up from 0


@dataclass(frozen=True)
class Judged:
    by_scene: np.ndarray  # [N, hazards]
    by_patch: np.ndarray  # [N, P, hazards]
    odds: np.ndarray  # [N, hazards]


def judge(model: Model, features: np.ndarray, patches: np.ndarray) -> Judged:
    head, variables = PromptHead(model.spec.options["prompts_per_class"]), {"params": model.variables["params"]["head"]}
    logits, sown = head.apply(variables, features[:, None], patches[:, None, None], mutable=["judges"])
    ((by_scene, by_patch),) = jax.device_get(sown["judges"]["odds"])
    return Judged(by_scene[:, 0], by_patch[:, 0, 0], np.asarray(logits[:, 1:]))


def flagged(model: Model, examples: Examples) -> np.ndarray:
    """For each picture, whether any of its tiles reaches the default threshold."""
    loud = logsumexp(judge(model, examples.features, examples.patches).odds, axis=1) >= 0
    return np.bincount(examples.picture, loud) > 0


def stored_fires() -> Examples:
    stored = safetensors.numpy.load_file(STORED_FIRES)
    return Examples(stored["features"].astype(np.float32), stored["patches"], np.arange(len(stored["features"])))


def teach(model: Model, lessons: Mapping[str, Examples], fires: Examples) -> Model:
    """`lessons` is by class. Whatever of `fires` the model flags, the result flags too."""
    head, groups = model.variables["params"]["head"], {**lessons, "": fires}
    before = {label: judge(model, own.features, own.patches) for label, own in groups.items()}
    seen = {
        label: {"scene_memory": own.features @ head["projection"], "patch_memory": own.patches.astype(np.float32)}
        for label, own in groups.items()
    }
    keys = _choose_keys({label: seen[label] for label in lessons}, before)
    alike = {label: {name: likeness(seen[label][name], keys[name], name) for name in keys} for label in groups}
    hazards = len(model.spec.classes) - 1

    def shifts_of(flat: Any) -> dict[str, Any]:
        return dict(zip(keys, jnp.split(flat.reshape(-1, hazards), [len(keys["scene_memory"])]), strict=True))

    @jax.jit
    @jax.value_and_grad
    def loss(flat: jax.Array, alike: Any) -> jax.Array:
        shifts, total = shifts_of(flat), _SMALLNESS * (flat**2).sum()
        for label, own in groups.items():
            by_scene = before[label].by_scene + alike[label]["scene_memory"] @ shifts["scene_memory"]
            by_patch = before[label].by_patch + alike[label]["patch_memory"] @ shifts["patch_memory"]
            odds = either(by_scene, jax.nn.logsumexp(by_patch, axis=1), head["calibration"])
            if label == "normal":
                total += (jax.nn.relu(jax.nn.logsumexp(odds, axis=1) + _MARGIN) ** 2).mean()
            elif label:
                # Nobody has said which tile holds the fire, so the loudest of each picture is raised.
                best = jax.ops.segment_max(
                    odds[:, model.spec.classes.index(label) - 1], own.picture, own.picture[-1] + 1
                )
                total += (jax.nn.relu(_MARGIN - best) ** 2).mean()
            else:
                floor = np.minimum(logsumexp(before[label].odds, axis=1), _MARGIN / 2)
                total += 10 * (jax.nn.relu(floor - jax.nn.logsumexp(odds, axis=1)) ** 2).sum()
        return total

    flat = np.zeros(sum(map(len, keys.values())) * hazards)
    if len(flat):
        options = {"maxiter": 300}
        flat = minimize(
            lambda x: [np.asarray(v, float) for v in loss(x, alike)], flat, jac=True, method="L-BFGS-B", options=options
        ).x
    memories = {name: _remember(head[name], keys[name], shifts) for name, shifts in shifts_of(flat).items()}
    taught = Model(model.spec, {"params": model.variables["params"] | {"head": head | memories}}, model.provenance)
    if lost := (flagged(model, fires) & ~flagged(taught, fires)).sum():
        raise UserError(
            f"These normal examples are so like real fires that the model would miss {lost} of its stored ones, so "
            "nothing was written. Check that none of them shows a fire, or mask the cause with --ignore."
        )
    return taught


def _choose_keys(seen: Mapping[str, Mapping[str, np.ndarray]], before: Mapping[str, Judged]) -> dict[str, np.ndarray]:
    """What the model gets wrong, or nearly. Only in a normal example is each patch's class known."""
    scenes, patches = [], [next(iter(seen.values()))["patch_memory"][:0, 0]]
    for label, own in seen.items():
        odds = logsumexp(before[label].odds, axis=1)
        scenes.append(own["scene_memory"][odds > -_MARGIN if label == "normal" else odds < _MARGIN])
        if label == "normal":
            by_patch = before[label].by_patch[..., 0]
            patches.append(own["patch_memory"][(by_patch > -_MARGIN - 2) & (odds > -_MARGIN)[:, None]])
    return {"scene_memory": _spread_out(np.concatenate(scenes)), "patch_memory": _spread_out(np.concatenate(patches))}


def _spread_out(features: np.ndarray) -> np.ndarray:
    """Up to `_KEYS_A_LESSON` of them at unit length, each the least like those before it."""
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    nearest, chosen = np.full(len(units), -1.0), list[int]()
    while len(chosen) < _KEYS_A_LESSON and (nearest < 0.995).any():
        chosen.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, units @ units[chosen[-1]])
    return units[chosen]


def _remember(memory: Mapping[str, np.ndarray], keys: np.ndarray, shifts: np.ndarray) -> dict[str, np.ndarray]:
    free = np.flatnonzero(~memory["keys"].any(axis=1))[: len(keys)]
    if len(free) < len(keys):
        raise UserError(
            f"This model's {MEMORY_SLOTS} memories are full. Teach the default model all the examples at once."
        )
    filled = {name: np.array(value) for name, value in memory.items()}
    filled["keys"][free], filled["shifts"][free] = keys, shifts
    return filled
