"""What a model was trained and chosen on, and the guard against testing it on that."""

import base64
from pathlib import Path

import numpy as np

from mffl_jax.datasets import looks
from mffl_jax.datasets.dataset import Dataset
from mffl_jax.errors import UserError
from mffl_jax.labels.names import ALL
from mffl_jax.weights.folder import Provenance


def provenance_after(dataset: Dataset, before: Provenance) -> Provenance:
    """Of a model that trains on `dataset`. What crosses into its test split was reported, and is not refused later."""
    files = {*dataset.files("train"), *dataset.files("validation")} - set(dataset.files("test"))
    frames = np.concatenate([dataset.looks(split)[0] for split in ("train", "validation")])
    frames = frames[frames["key"]]
    crossing = np.zeros(len(frames), bool)
    for ours, _ in looks.matches(frames, dataset.looks("test")[0], looks.SAME):
        crossing[ours] = True
    frames = np.concatenate([frames[~crossing], _looks_in(before)])
    return {
        "dataset": dataset.digest,
        "dataset_format": dataset.format,
        "seen": sorted(files.union(before.get("seen", ()))),
        "looks": base64.b64encode(np.unique(frames.view(f"V{looks.LOOK.itemsize}")).tobytes()).decode(),
    }


def check_unseen(model: str | Path, provenance: Provenance, dataset: Dataset, split: str) -> list[str]:
    """Refuses a test on files that the model has seen, or on copies. Returns warnings about what is less clear."""
    names, files = dataset.index(split)[0], set(provenance.get("seen", ()))
    known, (frames, owners) = _looks_in(provenance), dataset.looks(split)

    def within(limit: float) -> set[int]:
        return {index for _, found in looks.matches(known, frames, limit) for index in owners[found].tolist()}

    seen = sorted({i for i, digest in enumerate(dataset.files(split)) if digest in files} | within(looks.SAME))
    is_own = provenance.get("dataset") == dataset.digest
    if seen and (split == "test" or (split == ALL and not is_own)):
        raise UserError(
            f"{model} was trained or chosen on {len(seen)} of these {len(names)} test files, or on the same pictures "
            f"in other files: {', '.join(names[i] for i in seen[:20])}{', ...' * (len(seen) > 20)}. Leave them out, "
            "or put files that it has not seen in a test/ folder, and the rest in train/ and val/. The "
            "test/predictions.csv of its report lists those that it was tested on before."
        )
    if seen:
        return [f"The model was trained or chosen on {len(seen)} of these {len(names)} examples, so this is no test."]
    if not is_own and (alike := sorted(within(looks.ALIKE))):
        return [
            f"{len(alike)} of these {len(names)} examples, such as {names[alike[0]]}, look much like ones that the "
            "model was trained or chosen on. If they come from the same camera, other cameras will score lower."
        ]
    return []


def _looks_in(provenance: Provenance) -> np.ndarray:
    return np.frombuffer(base64.b64decode(provenance.get("looks", "")), looks.LOOK)
