"""Runs CLIP once over the tiles, and keeps what the head sees of each."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from fitting.examples import Tile
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.forms import PORTABLE
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.weights.folder import Model
from mffl_jax.weights.prompt_model import FINDER_BLOCK

_BATCH = 8


@dataclass(frozen=True)
class Features:
    """Arrays with a row for each tile."""

    patches: np.ndarray  # [196, C], standardised, in float16
    embedding: np.ndarray  # of unit length
    by_scene: np.ndarray  # the prompts' log-odds of fire and of smoke
    cover: np.ndarray
    label: np.ndarray
    boxed: np.ndarray
    source: np.ndarray
    kind: np.ndarray

    def __add__(self, other: "Features") -> "Features":
        return Features(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


def extract(model: Model, tiles: Iterable[Tile]) -> Features:
    """`model` has the prompts alone."""
    network, block = model.spec.network(), f"mlp_{FINDER_BLOCK}"

    @jax.jit
    def run(variables: Any, pixels: jax.Array) -> tuple[jax.Array, ...]:
        options: Any = {"capture_intermediates": lambda module, _: module.path in ((block,), ("norm",))}
        logits, kept = switch.apply(Runtime(forms=PORTABLE), network, variables, pixels[:, None], False, **options)
        tokens, feature = (kept["intermediates"][name]["__call__"][0][:, 0] for name in (block, "norm"))
        embedding = feature @ variables["params"]["head"]["projection"]
        unit = embedding / jax.numpy.linalg.norm(embedding, axis=1, keepdims=True)
        return jax.nn.standardize(tokens[:, 1:]).astype(np.float16), unit, logits[:, 1:]

    variables, rows, remaining = (
        jax.device_put(model.variables),
        [],
        iter(tqdm(tiles, "CLIP", unit="tile", disable=None)),
    )
    while batch := list(itertools.islice(remaining, _BATCH)):
        outputs = jax.device_get(run(variables, np.resize([t.pixels for t in batch], (_BATCH, *batch[0].pixels.shape))))
        for tile, *seen in zip(batch, *outputs, strict=False):
            rows.append((*seen, tile.patch_cover.astype(np.float32), tile.label, tile.boxed, tile.source, tile.kind))
    return Features(*map(np.array, zip(*rows, strict=True)))
