"""A report's folder: metrics.json, predictions.csv, the confusion matrix as a picture, and a page to look at."""

import csv
import functools
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mffl_jax import pages
from mffl_jax.datasets.dataset import Dataset
from mffl_jax.errors import UserError
from mffl_jax.evaluation import figures, galleries
from mffl_jax.evaluation.analysis import analyse
from mffl_jax.evaluation.diagnosis import diagnose
from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.files import read_json, staged, write_csv, write_json
from mffl_jax.inference.comparison import SCAN
from mffl_jax.run_folder import RunFolder
from mffl_jax.weights.folder import describe_model

FORMAT_VERSION = 2
_OF_THE_DATA = ("skipped_files", "crossing_copies", "dataset")
_BY_STILL = (
    "These figures judge each still by the network alone, and call it smoke from ignition on, even where none shows "
    "yet. `mffl score` and `mffl sweep lookout` measure alarms."
)


def write_report(
    folder: Path, predictions: Predictions, dataset: Dataset, run: RunFolder, warnings: Sequence[str] = ()
) -> None:
    history = run.read_history()
    steps = [row for row in history if row["split"] == "train"]
    scans = dataset.has_moments and describe_model(run.path)["preprocessing"]["resize"] == SCAN
    described = {
        "warnings": [*([_BY_STILL] if scans else diagnose(steps, predictions)), *warnings, *dataset.notes],
        "skipped_files": len(dataset.skipped),
        "crossing_copies": len(dataset.crossing_copies),
        "dataset": {"folder": str(dataset.folder), "digest": dataset.digest, "count": sum(dataset.sizes.values())},
    }
    curves = figures.training_curves({"": history}) if history else None
    title = f"{run.path.name}: {predictions.split} split"
    _write(
        folder, predictions, described, title=title, curves=curves, galleries=galleries.mistakes(predictions, dataset)
    )


def write_pooled_report(folder: Path, title: str, predictions: Predictions, reports: Sequence[Path]) -> dict[str, Any]:
    """One report on the `pooled` test splits of all the folds, in which every example counts once."""
    stored = [_stored_metrics(report) for report in reports]
    described = {key: value for key, value in stored[0].items() if key in _OF_THE_DATA}
    described["dataset"] |= {"folder": "", "digest": " ".join(own["dataset"]["digest"] for own in stored)}
    return _write(folder, predictions, described | {"warnings": []}, title=title, curves=None, galleries={})


def pooled(reports: Sequence[Path]) -> Predictions:
    return functools.reduce(operator.add, map(read_predictions, reports))


def _write(folder: Path, predictions: Predictions, described: dict[str, Any], **page: Any) -> dict[str, Any]:
    classes = predictions.classes
    metrics = {"format_version": FORMAT_VERSION, "split": predictions.split, **analyse(predictions), **described}
    metrics["sources"] = predictions.sources if metrics["per_source"] else []  # in the order of predictions.csv
    rows = zip(predictions.names, predictions.labels, predictions.predicted, predictions.probabilities, strict=True)
    with staged(folder) as partial:
        write_json(partial / "metrics.json", metrics)
        write_csv(
            partial / "predictions.csv",
            [
                ["name", "label", "predicted", *(f"p_{name}" for name in classes)],
                *([name, classes[label], classes[predicted], *p] for name, label, predicted, p in rows),
            ],
        )
        (partial / "confusion.png").write_bytes(picture := figures.confusion(np.array(metrics["confusion"]), classes))
        curves = figures.score_curves(predictions)
        pages.write_page(
            partial / "report.html", "run", metrics=metrics, confusion=picture, score_curves=curves, **page
        )
    return metrics


def scalar_metrics() -> list[str]:
    """The keys of metrics.json that hold a rate."""
    # One example has nothing to rank, so scikit-learn is not loaded.
    example = analyse(Predictions("", ("normal", "fire"), ["a"], np.zeros(1, int), np.eye(1, 2), ["a"]))
    return [key for key, value in example.items() if isinstance(value, float | None)]


def report_folder(run: RunFolder, split: str, dataset: Dataset) -> Path:
    """Where `eval` writes. A report on other data than the model's own gets another folder."""
    is_own = describe_model(run.path)["notes"].get("dataset", dataset.digest) == dataset.digest
    folder = run.report(split)
    taken = has_report(folder) and read_metrics(folder)["dataset"]["digest"] != dataset.digest
    return folder if is_own and not taken else folder.with_name(f"{split}-{dataset.digest[:8]}")


def has_report(folder: Path) -> bool:
    return (folder / "metrics.json").is_file()


def _stored_metrics(folder: Path) -> dict[str, Any]:
    if not has_report(folder):
        raise UserError(f"There is no report in {folder}. `mffl train` and `mffl eval` write one.")
    return read_json(folder / "metrics.json", FORMAT_VERSION)


def read_metrics(folder: Path) -> dict[str, Any]:
    metrics = _stored_metrics(folder)
    # A report of format 1 lacks some metrics, but has the probabilities that they come from.
    return metrics if "per_source" in metrics else metrics | analyse(read_predictions(folder))


def read_predictions(folder: Path) -> Predictions:
    metrics = _stored_metrics(folder)
    with (folder / "predictions.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    classes = tuple(metrics["classes"])
    # `write_csv` puts a quote before text that a spreadsheet would run.
    position = {f"'{name}": i for i, name in enumerate(classes)} | {name: i for i, name in enumerate(classes)}
    try:
        labels, probabilities = (
            np.array([position[row[1]] for row in rows]),
            np.array([row[3:] for row in rows], np.float32),
        )
        probabilities = probabilities.reshape(metrics["count"], len(classes))
    except (KeyError, IndexError, ValueError) as error:
        raise UserError(f"{folder / 'predictions.csv'} has been changed. `mffl eval` writes it again.") from error
    names = [row[0] for row in rows]
    return Predictions(metrics["split"], classes, names, labels, probabilities, metrics.get("sources") or names)
