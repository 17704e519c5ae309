"""A cross-validated sweep's results, with the test splits of its folds taken together."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mffl_jax.evaluation.analysis import analyse, p_by_source
from mffl_jax.evaluation.report import pooled, write_pooled_report
from mffl_jax.experiments.sweep import Plan, Run, by_seed
from mffl_jax.experiments.sweep_definition import Row

NOTE = (
    "Pooled: the first seed's accuracy over all the folds' test examples, with its 95% interval. p: a paired, "
    "two-sided test of accuracy against the first row, over all the seeds. Both count each source once."
)


def is_pooled(planned: Plan) -> bool:
    folds = [{(run.config.data.folds, run.config.data.fold) for run in runs} for _, runs in planned.runs if runs]
    return bool(planned.sweep.columns and folds) and all(1 < len(own) == max(own)[0] for own in folds)


def cells(runs: Sequence[Run], wanted: Sequence[Run], first_row: Sequence[Run]) -> dict[str, str]:
    """Empty unless every run of the row has finished."""
    accuracy = p_value = ""
    if runs and len(runs) == len(wanted):
        own, first = ([pooled(reports) for reports in _by_seed(some)] for some in (runs, first_row))
        metrics = analyse(own[0])
        low, high = metrics["source_intervals"].get("accuracy", metrics["accuracy_interval"])
        accuracy = f"{100 * metrics['accuracy']:.2f} ({100 * low:.1f}-{100 * high:.1f})"
        if first and runs is not first_row and all(other.names == own[0].names for other in first):
            gains = np.mean([one.right for one in own], axis=0) - np.mean([one.right for one in first], axis=0)
            p_value = f"{p_by_source(own[0].sources, gains):.2g}"
    return {"Accuracy, pooled": accuracy, "p": p_value}


def write_reports(planned: Plan, done: Sequence[tuple[Row, Sequence[Run]]]) -> None:
    for number, ((row, runs), (_, wanted)) in enumerate(zip(done, planned.runs, strict=True), 1):
        if is_pooled(planned) and runs and len(runs) == len(wanted):
            folder = planned.folder / "pooled" / "-".join([str(number), *re.findall(r"\w+", row.label.lower())])[:100]
            write_pooled_report(folder, f"{row.label}: all folds", _by_seed(runs)[0])


def _by_seed(runs: Sequence[Run]) -> list[list[Path]]:
    return [[run.folder.report() for run in own] for own in by_seed(runs)]
