"""Plans a table's runs and trains those that are not finished."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
from ml_collections import ConfigDict

from mffl_jax.config import as_flags, did_you_mean, load_config, load_definition, load_stored_config
from mffl_jax.datasets.dataset import check_fold, format_one_digest
from mffl_jax.errors import UserError
from mffl_jax.evaluation.report import scalar_metrics
from mffl_jax.experiments.sweep_definition import Row, Sweep
from mffl_jax.files import check_homes, local_path
from mffl_jax.run_folder import RunFolder
from mffl_jax.training.claim import result_fields
from mffl_jax.training.loop import train

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    label: str
    config: ConfigDict
    folder: RunFolder
    kept: Sequence[str] = ()  # the datasets of format 1 that other runs on its data began on

    @property
    def state(self) -> str:
        return "finished" if self.folder.finished else "begun" if self.folder.has_progress else "to do"


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    runs: list[tuple[Row, list[Run]]]
    overrides: Sequence[str]
    folder: Path  # for its tables


def plan(name: str, workdir: Path, overrides: Sequence[str] = (), seeds: int | None = None, only: str = "") -> Plan:
    check_homes()
    workdir = local_path(workdir)
    sweep: Sweep = load_definition(name, "configs/sweeps", "get_sweep", Sweep)
    _check(sweep, name, overrides)
    rows = [row for row in sweep.rows if only.lower() in row.label.lower()]
    if not rows:
        raise UserError(
            f"No row has {only!r} in its label. The rows are: {'; '.join(row.label for row in sweep.rows)}."
        )
    datasets = {load_config(config).data.name for config in {row.config or sweep.config for row in rows}}
    if len(datasets) > 1 and any(o.startswith("--config.data.source") for o in overrides):
        raise UserError("This sweep spans several datasets, so one data.source cannot serve. Choose one with --only.")

    # Found by their settings, since a release that adds a config field names its runs anew.
    folders = map(RunFolder, sorted(workdir.glob("runs/*")))
    stored = {folder: load_stored_config(folder) for folder in folders if folder.has_progress}
    begun = {_run_name(config): folder for folder, config in stored.items()}
    # A table's rows must share one test set, so runs yet to come take the split of those before them.
    kept: dict[object, list[str]] = defaultdict(list)
    for folder, config in stored.items():
        kept[_data_key(config)] += format_one_digest(folder.status)

    def runs_of(row: Row) -> list[Run]:
        settings = as_flags(row.overrides or {})
        runs = []
        base = load_config(row.config or sweep.config, [*settings, *overrides])
        names_fold = any(flag.startswith("--config.data.fold=") for flag in (*settings, *overrides))
        every_fold = range(1, 1 if names_fold else base.data.folds + 1)
        for fold in every_fold or sweep.folds or [0]:
            for offset in range(seeds or sweep.seeds):
                config = load_config(row.config or sweep.config, [*settings, *overrides])
                config.seed, config.data.fold = config.seed + offset, fold or config.data.fold
                label = f"seed {config.seed}" + (f", fold {fold}" if fold else "")
                folder = begun.get(run := _run_name(config)) or RunFolder(workdir / "runs" / run)
                runs.append(Run(label, config, folder, kept[_data_key(config)]))
        return runs

    planned = [(row, [] if row.overrides is None else runs_of(row)) for row in rows]
    for data in {_data_key(run.config): run.config.data for _, runs in planned for run in runs}.values():
        if data.fold > 1:
            check_fold(data)
    # Other overrides or rows give another table, which must not replace this one.
    variant = f"-{_digest((sorted(overrides), only, seeds))[:6]}" if overrides or only or seeds else ""
    return Plan(sweep, planned, overrides, workdir / "tables" / f"{Path(name).stem}{variant}")


def by_seed(runs: Sequence[Run]) -> list[list[Run]]:
    """Each seed's folds."""
    return [[run for run in runs if run.config.seed == seed] for seed in sorted({run.config.seed for run in runs})]


def run_all(planned: Plan) -> dict[Path, str]:
    """Returns why each failed run failed. A failure does not stop the others."""
    failures = {}
    queue = [(row, run) for row, runs in planned.runs for run in runs]
    for position, (row, run) in enumerate(queue, 1):
        _log.info("Run %d of %d: %s, %s (%s)", position, len(queue), row.label, run.label, run.state)
        try:
            train(run.config, run.folder.path, run.kept)
        except Exception as error:
            failures[run.folder.path] = str(error) if isinstance(error, UserError) else repr(error)
            _log.error("It failed: %s", failures[run.folder.path])
        jax.clear_caches()
    return failures


def _check(sweep: Sweep, name: str, overrides: Sequence[str]) -> None:
    """What would otherwise fail, or mislead, only in the table, after all the training."""
    if not isinstance(sweep.columns, Mapping):
        raise UserError(f'{name}: the columns must map headings to metrics, as in {{"Accuracy": "accuracy"}}.')
    known = scalar_metrics()
    for heading, key in sweep.columns.items():
        if key not in known:
            hint = did_you_mean(str(key), known)
            raise UserError(f"{name}: the column {heading!r} shows {key!r}. {hint}The metrics are {', '.join(known)}.")
    if sweep.seeds < 1 or min(sweep.folds, default=1) < 1 or len(set(sweep.folds)) < len(sweep.folds):
        raise UserError(f"{name}: seeds must be at least 1, and folds different numbers from 1.")
    for row in sweep.rows:
        if isinstance(row.paper, str) or len(row.paper) > len(sweep.columns):
            raise UserError(f"{name}: the row {row.label!r} needs a list of the paper's figures, one for each column.")
        if sweep.folds and ("data.fold" in (row.overrides or {}) or any("--config.data.fold=" in o for o in overrides)):
            raise UserError(f"{name} runs the folds {tuple(sweep.folds)}, so data.fold would have no effect.")


def _source(config: ConfigDict) -> str:
    """Resolved, so that every spelling of one folder gives the same run."""
    return config.data.source and str(local_path(config.data.source, "The source").resolve())


def _data_key(config: ConfigDict) -> object:
    return (
        config.data.name,
        _source(config),
        config.data.lists,
        config.data.classes,
        config.data.fold,
        config.data.folds,
    )


def _run_name(config: ConfigDict) -> str:
    """The same for equal settings, whichever table asks, which is how tables share runs."""
    identity = (sorted(result_fields(config).items()), _source(config), config.data.lists)
    model = config.model.name.rpartition(":")[2]
    return f"{Path(config.data.name).stem}-{model}-seed{config.seed}-{_digest(identity)[:10]}"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
