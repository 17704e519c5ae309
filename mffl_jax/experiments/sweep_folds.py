"""A cross-validated sweep's results, with the test splits of its folds taken together."""

import re
from collections.abc import Sequence

import numpy as np

from mffl_jax.evaluation.analysis import p_by_source
from mffl_jax.evaluation.evaluate import Predictions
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


def pool(planned: Plan, done: Sequence[tuple[Row, Sequence[Run]]]) -> list[dict[str, str]]:
    """Writes each row's pooled report, and returns its cells. They are empty unless all its runs have finished."""
    if not is_pooled(planned):
        return [{} for _ in done]
    cells, first = [], list[Predictions]()
    for number, ((row, runs), (_, wanted)) in enumerate(zip(done, planned.runs, strict=True), 1):
        accuracy = p_value = ""
        if runs and len(runs) == len(wanted):
            reports = [[run.folder.report() for run in own] for own in by_seed(runs)]
            seeds = [pooled(own) for own in reports]
            folder = planned.folder / "pooled" / "-".join([str(number), *re.findall(r"\w+", row.label.lower())])[:100]
            metrics = write_pooled_report(folder, f"{row.label}: all folds", seeds[0], reports[0])
            low, high = metrics["source_intervals"].get("accuracy", metrics["accuracy_interval"])
            accuracy = f"{100 * metrics['accuracy']:.2f} ({100 * low:.1f}-{100 * high:.1f})"
            if number == 1:
                first = seeds
            elif first and all(other.names == seeds[0].names for other in first):
                gains = np.mean([one.right for one in seeds], axis=0) - np.mean([one.right for one in first], axis=0)
                p_value = f"{p_by_source(seeds[0].sources, gains):.2g}"
        cells.append({"Accuracy, pooled": accuracy, "p": p_value})
    return cells
