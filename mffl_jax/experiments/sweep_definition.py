"""What a file in `configs/sweeps` describes: a paper's table, as rows of overrides and published figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# A column's heading, and its key in metrics.json.
MFFLNET_COLUMNS = {"Accuracy": "accuracy", "Macro-F1": "macro_f1"}
# The paper heads these OA, AA and Kappa; docs/papers.md shows what they hold.
BCFSNET_COLUMNS = {"Macro precision": "macro_precision", "Accuracy": "accuracy", "Kappa": "kappa"}
IMAGE_DATASETS = {"bowfire": "BoWFire", "outdoor_fire": "Outdoor Fire", "fire_smoke": "Fire Smoke"}
FROM_SCRATCH: dict[str, Any] = {"init.weights": "none", "train.epochs": 50, "train.learning_rate": 1e-3}
UNIFORMER: dict[str, Any] = {"model.name": "uniformerv2"}


@dataclass(frozen=True)
class Row:
    label: str
    overrides: Mapping[str, Any] | None  # None: a method that this project does not implement
    paper: Sequence[str] = ()  # in percent, one for each column
    config: str = ""  # if not the sweep's own
    paper_parameters: float | None = None  # in millions
    second_look: bool = False  # in a sweep of alarms: CLIP also judges what the network finds


@dataclass(frozen=True)
class Sweep:
    title: str
    config: str
    rows: Sequence[Row]
    columns: Mapping[str, str] = field(default_factory=lambda: MFFLNET_COLUMNS)
    seeds: int = 3
    folds: Sequence[int] = ()
    choose_by_validation: bool = False
    alarms: bool = False  # the runs are lookouts, and the table shows their alarms on their test sites


def comparison_sweep(title: str, config: str, published: Mapping[str, str]) -> Sweep:
    """One of BCFS-Net's Tables 1-3, from each method's figures, like "81.27 80.00 60.41"."""
    ours = {"VGG16": {"model.name": "vgg16", "model.dfm": False, "model.wsm": False}, "BCFS-Net": {}}
    return Sweep(
        title,
        config,
        [Row(name, ours.get(name), figures.split()) for name, figures in published.items()],
        BCFSNET_COLUMNS,
    )


def threshold_sweep(title: str, config: str, published: Mapping[float, str]) -> Sweep:
    """One of BCFS-Net's Tables 5-7. The paper chose its threshold on the test set; this does not."""
    rows = [Row(f"T = {value}", {"model.threshold": value}, figures.split()) for value, figures in published.items()]
    return Sweep(title, config, rows, BCFSNET_COLUMNS, choose_by_validation=True)
