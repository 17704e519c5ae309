"""`train` and `evaluate`, for scripts and notebooks."""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mffl_jax.config import settle
from mffl_jax.evaluation.report import read_metrics
from mffl_jax.evaluation.stored_model import own_config, report_on
from mffl_jax.files import local_path
from mffl_jax.training import loop


def train(config: ConfigDict, workdir: str | Path) -> dict[str, Any]:
    """As `mffl train`. Returns the report's metrics."""
    return loop.train(settle(config), local_path(workdir))[1]


def evaluate(
    model: str | Path,
    config: ConfigDict | None = None,
    split: str = "test",
    out: str | Path | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """As `mffl eval`: `config` names the dataset, which by default is the run's own. Returns the report's metrics."""
    path = local_path(model)
    config = own_config(path) if config is None else settle(config)
    return read_metrics(report_on(path, config, split, local_path(out) if out else None, trust_code)[0])
