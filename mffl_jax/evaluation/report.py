"""A report's folder: metrics.json, predictions.csv, the confusion matrix as a picture, and a page to look at."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mffl_jax import pages
from mffl_jax.datasets.dataset import Dataset
from mffl_jax.errors import UserError
from mffl_jax.evaluation import figures, galleries
from mffl_jax.evaluation.diagnosis import diagnose
from mffl_jax.evaluation.evaluate import Predictions
from mffl_jax.evaluation.metrics import confusion_matrix, summarize
from mffl_jax.files import read_json, staged, write_csv, write_json
from mffl_jax.inference.comparison import SCAN
from mffl_jax.run_folder import RunFolder
from mffl_jax.weights.folder import describe_model

FORMAT_VERSION = 2
_BY_STILL = (
    "These figures judge each still by the network alone, and call it smoke from ignition on, even where none shows "
    "yet. `mffl score` and `mffl sweep lookout` measure alarms."
)


def write_report(
    folder: Path, predictions: Predictions, dataset: Dataset, run: RunFolder, warnings: Sequence[str] = ()
) -> None:
    classes = predictions.classes
    confusion = confusion_matrix(predictions.labels, predictions.predicted, len(classes))
    history = run.read_history()
    steps = [row for row in history if row["split"] == "train"]
    scans = dataset.has_moments and describe_model(run.path)["preprocessing"]["resize"] == SCAN
    metrics = {
        "format_version": FORMAT_VERSION,
        "split": predictions.split,
        **summarize(confusion, classes),
        "warnings": [*([_BY_STILL] if scans else diagnose(steps, predictions)), *warnings, *dataset.notes],
        "skipped_files": len(dataset.skipped),
        "crossing_copies": len(dataset.crossing_copies),
        "dataset": {"folder": str(dataset.folder), "digest": dataset.digest, "count": sum(dataset.sizes.values())},
    }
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
        (partial / "confusion.png").write_bytes(picture := figures.confusion(confusion, classes))
        pages.write_page(
            partial / "report.html",
            "run",
            title=f"{run.path.name}: {predictions.split} split",
            metrics=metrics,
            confusion=picture,
            curves=figures.training_curves({"": history}) if history else None,
            precision_recall=figures.precision_recall_curves(predictions),
            galleries=galleries.mistakes(predictions, dataset),
        )


def scalar_metrics() -> list[str]:
    """The keys of metrics.json that hold a rate."""
    return [
        key for key, value in summarize(np.eye(2, dtype=int), ("normal", "fire")).items() if isinstance(value, float)
    ]


def report_folder(run: RunFolder, split: str, dataset: Dataset) -> Path:
    """Where `eval` writes. A report on other data than the model's own gets another folder."""
    is_own = describe_model(run.path)["notes"].get("dataset", dataset.digest) == dataset.digest
    folder = run.report(split)
    taken = has_report(folder) and read_metrics(folder)["dataset"]["digest"] != dataset.digest
    return folder if is_own and not taken else folder.with_name(f"{split}-{dataset.digest[:8]}")


def has_report(folder: Path) -> bool:
    return (folder / "metrics.json").is_file()


def read_metrics(folder: Path) -> dict[str, Any]:
    if not has_report(folder):
        raise UserError(f"There is no report in {folder}. `mffl train` and `mffl eval` write one.")
    return read_json(folder / "metrics.json", FORMAT_VERSION)


def read_predictions(folder: Path) -> Predictions:
    metrics = read_metrics(folder)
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
    return Predictions(metrics["split"], classes, [row[0] for row in rows], labels, probabilities)
