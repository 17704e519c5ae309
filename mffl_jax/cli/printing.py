"""Tables for the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first column is aligned left, the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)]).rstrip())


def count_rows(counts: Mapping[str, Mapping[str, int]], classes: Sequence[str]) -> list[list[object]]:
    """A header, a row for each class and one for all, from counts by split and class."""
    by_class = {name: [split.get(name, 0) for split in counts.values()] for name in classes}
    by_class["all"] = [sum(split.values()) for split in counts.values()]
    return [["class", *counts, "total"], *([name, *row, sum(row)] for name, row in by_class.items())]


def print_report(folder: Path, metrics: Mapping[str, Any]) -> None:
    from mffl_jax.pages import percent

    by_source = metrics["source_intervals"].get("accuracy")
    low, high = map(percent, by_source or metrics["accuracy_interval"])
    basis = f", over {len(metrics['per_source'])} sources" if by_source else ""
    print(
        f"{metrics['split']} accuracy {percent(metrics['accuracy'])}% on {metrics['count']} examples "
        f"(95% interval {low}-{high}{basis})"
    )
    others = {
        "balanced accuracy": "balanced_accuracy",
        "macro precision": "macro_precision",
        "macro-F1": "macro_f1",
        "kappa": "kappa",
    }
    print(", ".join(f"{label} {percent(metrics[name])}" for label, name in others.items()), end="\n\n")
    rates = ("precision", "recall", "F1", "specificity", "FAR", "MDR")
    rows = [
        [name, row["count"], *(percent(row[rate.lower()]) for rate in rates)]
        for name, row in metrics["per_class"].items()
    ]
    print_table([["class", "count", *rates], *rows])
    if metrics["skipped_files"]:
        print(f"\nUnreadable files left out of the dataset: {metrics['skipped_files']}")
    print(f"\nReport: {folder / 'report.html'}")
