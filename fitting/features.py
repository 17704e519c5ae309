"""Runs CLIP once over the tiles, and keeps what the head sees of each."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import partial

import jax
import numpy as np
from tqdm import tqdm

from fitting.examples import Tile
from mffl_jax.inference.tower import tower_features
from mffl_jax.models.prompts import PromptHead
from mffl_jax.weights.folder import Model
from mffl_jax.weights.prompt_model import FINDER_BLOCK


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

    def __add__(self, other: Features) -> Features:
        return Features(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


def extract(model: Model, tiles: Iterable[Tile]) -> Features:
    """`model` has the prompts alone."""
    own, for_tower = itertools.tee(tqdm(tiles, "CLIP", unit="tile", disable=None))
    head, rows = model.variables["params"]["head"], []
    by_prompts = jax.jit(partial(PromptHead(model.spec.options["prompts_per_class"]).apply, {"params": head}))
    for tile, (feature, patches) in zip(
        own, tower_features(model, FINDER_BLOCK, (t.pixels for t in for_tower)), strict=True
    ):
        embedding, by_scene = feature @ head["projection"], np.asarray(by_prompts(feature[None, None]))[0, 1:]
        labels = (tile.patch_cover.astype(np.float32), tile.label, tile.boxed, tile.source, tile.kind)
        rows.append((patches, embedding / np.linalg.norm(embedding), by_scene, *labels))
    return Features(*map(np.array, zip(*rows, strict=True)))
