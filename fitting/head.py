"""Fits the default model's head, and one without each fold for `fitting.judge`: python -m fitting.head DATA"""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict
from scipy.special import logsumexp

from fitting import examples, footage
from fitting.features import Features, extract
from fitting.finder import finder_odds, fit_calibration, fit_finder
from fitting.folds import FOLDS, deal
from mffl_jax.files import write_json
from mffl_jax.weights.prompt_model import FITTED_HEAD, prompts_alone, read_prompts

WORKDIR = Path("runs/default-head")
# Many photographs with no fire box show smoky fire scenes. Those that the prompts are this sure of teach nothing.
_SURELY_NOT_NORMAL = 1.0


def gather(root: Path) -> tuple[Features, dict[str, int], np.ndarray]:
    """Every tile's features, each source's fold, and which tiles have a label to trust."""
    model, pictures = prompts_alone(read_prompts()), list(footage.pictures(root))
    plain = extract(model, (tile for picture in pictures for tile in examples.plain_tiles(picture)))
    strata = [f"{picture.kind} {picture.label}" for picture in pictures for _ in examples.plain_tiles(picture)]
    folds, rng = deal(plain.source.tolist(), strata, plain.embedding), np.random.default_rng(0)
    by_fold = ([picture for picture in pictures if folds[picture.source] == fold] for fold in range(FOLDS))
    data = plain + extract(model, (tile for own in by_fold for tile in examples.varied_tiles(own, rng)))
    doubtful = (plain.kind == "photo") & (plain.label == "normal") & (logsumexp(plain.by_scene, 1) > _SURELY_NOT_NORMAL)
    return data, folds, (data.label != "unsure") & ~np.isin(data.source, plain.source[doubtful])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=footage.HELP)
    data, folds, trusted = gather(parser.parse_args().data)
    fold_of = np.array([folds[source] for source in data.source])

    @functools.cache
    def finder_without(left_out: frozenset[int]) -> Any:
        return fit_finder(data, trusted & ~np.isin(fold_of, list(left_out)))

    def save_head_without(left_out: frozenset[int], path: Path) -> None:
        kept = set(range(FOLDS)) - left_out
        odds: Any = sum(finder_odds(finder_without(left_out | {fold}), data, fold_of == fold) for fold in kept)
        calibration = fit_calibration(data, odds, trusted & np.isin(fold_of, list(kept)))
        tensors = flatten_dict({"finder": finder_without(left_out), "calibration": calibration}, sep="/")
        safetensors.numpy.save_file({name: np.ascontiguousarray(value) for name, value in tensors.items()}, path)
        print(
            f"{path}: slopes and offsets of fire and smoke {calibration.T.astype(float).round(2).tolist()}", flush=True
        )

    write_json(WORKDIR / "folds.json", folds)
    save_head_without(frozenset(), FITTED_HEAD)
    for fold in range(FOLDS):
        save_head_without(frozenset({fold}), WORKDIR / f"without-{fold}.safetensors")


if __name__ == "__main__":
    main()
