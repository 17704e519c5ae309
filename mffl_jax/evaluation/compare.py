"""Two runs on one test set: paired tests, and the examples that only one of them got right."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from mffl_jax import pages
from mffl_jax.datasets.dataset import Dataset
from mffl_jax.errors import UserError
from mffl_jax.evaluation.analysis import p_by_source
from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.evaluation.galleries import gallery
from mffl_jax.evaluation.report import read_metrics, read_predictions
from mffl_jax.run_folder import RunFolder


@dataclass(frozen=True)
class Side:
    run: Path
    predictions: Predictions
    only_right: np.ndarray  # [N]: this run is right and the other wrong


@dataclass(frozen=True)
class Comparison:
    sides: tuple[Side, Side]
    p_value: float  # exact and two-sided
    p_by_source: float | None  # None where no examples share a source
    dataset_folder: Path


def compare(first: Path, second: Path, split: str) -> Comparison:
    reports = [RunFolder(run).report(split) for run in (first, second)]
    a, b = map(read_predictions, reports)
    datasets = [read_metrics(report)["dataset"] for report in reports]
    if datasets[0]["digest"] != datasets[1]["digest"]:
        raise UserError(f"{first} and {second} were tested on different data, so their results cannot be paired.")
    only_a, only_b = a.right & ~b.right, b.right & ~a.right
    differing = int(only_a.sum() + only_b.sum())
    p_value = float(binomtest(int(only_a.sum()), differing).pvalue) if differing else 1.0
    by_source = p_by_source(a.sources, 1.0 * only_a - only_b) if len(set(a.sources)) < len(a.sources) else None
    return Comparison(
        (Side(first, a, only_a), Side(second, b, only_b)), p_value, by_source, Path(datasets[0]["folder"])
    )


def write_comparison(path: Path, comparison: Comparison) -> None:
    dataset = Dataset.if_present(comparison.dataset_folder)
    galleries = {
        f"Only {right.run} is right, and {wrong.run} errs: {right.only_right.sum()}": gallery(
            right.only_right, wrong.predictions, dataset
        )
        for right, wrong in (comparison.sides, comparison.sides[::-1])
    }
    title = " against ".join(str(side.run) for side in comparison.sides)
    pages.write_page(path, "comparison", title=title, comparison=comparison, galleries=galleries)
