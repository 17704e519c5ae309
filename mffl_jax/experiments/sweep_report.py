"""Writes a sweep's results beside the paper's, as Markdown, CSV, LaTeX and a page."""

import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mffl_jax import pages
from mffl_jax.datasets.dataset import Dataset
from mffl_jax.evaluation import figures, galleries
from mffl_jax.evaluation.report import read_metrics, read_predictions
from mffl_jax.experiments import sweep_alarms, sweep_folds
from mffl_jax.experiments.sweep import Plan, Run
from mffl_jax.experiments.sweep_definition import Row
from mffl_jax.files import write_csv, write_text
from mffl_jax.labels.names import STANDARD_CLASSES
from mffl_jax.models import count_parameters
from mffl_jax.training.start import model_spec
from mffl_jax.weights.folder import describe_model

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "†": r"$\dagger$"} | {c: f"\\{c}" for c in "&%$#_{}"}


def write_tables(planned: Plan, failures: Mapping[Path, str]) -> str:
    """Returns the Markdown."""
    done = [(row, [run for run in runs if run.folder.path not in failures]) for row, runs in planned.runs]
    table, notes = _table(planned, done, sweep_folds.pool(planned, done)), _notes(planned, done, failures)
    rule = ["---", *["---:"] * (len(table[0]) - 1)]
    lines = [
        "| " + " | ".join(re.sub(r"([\\|<*`\[])", r"\\\1", c) for c in row) + " |"
        for row in [table[0], rule, *table[1:]]
    ]
    markdown = "\n\n".join([f"## {planned.sweep.title}", "\n".join(lines), *notes])
    shown = [(row, runs[0]) for row, runs in done if runs]
    histories = {row.label: run.folder.read_history() for row, run in shown}
    folder = planned.folder
    write_csv(folder / "table.csv", [*table, [], *([note] for note in notes)])
    write_text(folder / "table.md", markdown + "\n")
    write_text(folder / "table.tex", _latex(planned.sweep.title, table, notes))
    pages.write_page(
        folder / "report.html",
        "sweep",
        title=planned.sweep.title,
        table=table,
        notes=notes,
        curves=figures.training_curves(histories) if histories else None,
        rows=[_details(row, run) for row, run in shown],
    )
    return f"{markdown}\n\nWritten to {planned.folder}"


def _table(planned: Plan, done: Sequence[tuple[Row, list[Run]]], pooled: Sequence[dict[str, str]]) -> list[list[str]]:
    sweep = planned.sweep
    columns: dict[str, list[str]] = {"Method": [], "Runs": []}
    for (row, runs), (_, wanted), over_folds in zip(done, planned.runs, pooled, strict=True):
        cells = {"Method": row.label + (" †" if row.overrides is None else "")}
        cells["Runs"] = f"{len(runs)} of {len(wanted)}" if len(runs) < len(wanted) else str(len(runs) or "")
        if any(other.paper_parameters for other in sweep.rows):
            shapes = model_spec(runs[0].config, STANDARD_CLASSES).shapes() if runs else None
            cells["Parameters (M)"] = f"{count_parameters(shapes) / 1e6:.2f}" if shapes else ""
            cells["Parameters (M), paper"] = str(row.paper_parameters or "")
        if sweep.choose_by_validation:
            cells["Validation " + (wanted[0].config.train.select_by if wanted else "accuracy")] = _spread(
                [score[0] for score in _validation_scores(runs)]
            )
        cells |= sweep_alarms.alarm_cells(runs, row.second_look) if sweep.alarms else {}
        metrics = [read_metrics(run.folder.report()) for run in runs]
        for index, (heading, key) in enumerate(sweep.columns.items()):
            cells[heading] = _spread([one[key] for one in metrics if one[key] is not None])
            if any(len(other.paper) > index for other in sweep.rows):
                cells[f"{heading}, paper"] = str(row.paper[index]) if index < len(row.paper) else ""
        for heading, cell in (cells | over_folds).items():
            columns.setdefault(heading, []).append(cell)
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _notes(planned: Plan, done: Sequence[tuple[Row, list[Run]]], failures: Mapping[Path, str]) -> list[str]:
    splits = sorted({run.folder.report().name for _, runs in done for run in runs}) or ["test"]
    notes = [f"In percent, on the {' or '.join(splits)} split: the mean ± the sample standard deviation over the runs."]
    notes = notes * bool(planned.sweep.columns) + [sweep_alarms.NOTE] * planned.sweep.alarms
    notes += [sweep_folds.NOTE] * sweep_folds.is_pooled(planned)
    if any(row.overrides is None for row, _ in done):
        notes.append("† Not implemented here: the figures are the paper's alone.")
    if planned.overrides:
        notes.append(f"Every row was run with {' '.join(planned.overrides)}, so the settings may not be the paper's.")
    scored = {row.label: np.mean(scores, axis=0).tolist() for row, runs in done if (scores := _validation_scores(runs))}
    if planned.sweep.choose_by_validation and scored:
        notes.append(f"Chosen on validation data (accuracy, then loss): {max(scored, key=scored.__getitem__)}.")
    for row, runs in done if planned.sweep.columns else ():  # they are about the metrics
        warnings = [text for run in runs for text in read_metrics(run.folder.report()).get("warnings", ())]
        notes += [f"{row.label}: {text}" for text in warnings[:1]]
    failed = [(row, run) for row, runs in planned.runs for run in runs if run.folder.path in failures]
    return notes + [
        f"Failed: {row.label}, {run.label}: {failures[run.folder.path].splitlines()[0]}" for row, run in failed
    ]


def _validation_scores(runs: Sequence[Run]) -> list[list[float]]:
    return [score for run in runs if (score := describe_model(run.folder.path)["notes"]["score"])]


def _spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    return f"{100 * statistics.mean(values):.2f}" + (
        f" ± {100 * statistics.stdev(values):.2f}" if len(values) > 1 else ""
    )


def _latex(title: str, table: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    escapes = str.maketrans(_LATEX)
    header, *rows = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in table)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{' '.join([f'{title}.', *notes]).translate(escapes)}}}",
    ]
    lines += [
        rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
    ]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])


def _details(row: Row, run: Run) -> dict[str, Any]:
    metrics, predictions = read_metrics(run.folder.report()), read_predictions(run.folder.report())
    return {
        "label": row.label,
        "run": run.label,
        "metrics": metrics,
        "confusion": figures.confusion(np.array(metrics["confusion"]), predictions.classes),
        "score_curves": figures.score_curves(predictions),
        "galleries": galleries.mistakes(predictions, Dataset.if_present(Path(metrics["dataset"]["folder"]))),
    }
