"""Plans a table's runs and trains those that are not finished."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
from ml_collections import ConfigDict

from mffl_jax.config import load_config, load_definition, load_stored_config
from mffl_jax.errors import UserError
from mffl_jax.experiments.sweep_definition import Row, Sweep
from mffl_jax.run_folder import RunFolder
from mffl_jax.training.claim import result_fields
from mffl_jax.training.loop import train

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    label: str
    config: ConfigDict
    folder: RunFolder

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
    sweep: Sweep = load_definition(name, "configs/sweeps", "get_sweep", Sweep)
    rows = [row for row in sweep.rows if only.lower() in row.label.lower()]
    if not rows:
        raise UserError(
            f"No row has {only!r} in its label. The rows are: {'; '.join(row.label for row in sweep.rows)}."
        )
    if len({row.config for row in rows}) > 1 and any(o.startswith("--config.data.source") for o in overrides):
        raise UserError("This sweep spans several datasets, so one data.source cannot serve. Choose one with --only.")

    # Found by their settings, since a release that adds a config field names its runs anew.
    folders = map(RunFolder, sorted(workdir.glob("runs/*")))
    begun = {_run_name(load_stored_config(folder)): folder for folder in folders if folder.has_progress}

    def runs_of(row: Row) -> list[Run]:
        settings = [f"--config.{field}={value}" for field, value in (row.overrides or {}).items()]
        runs = []
        for fold in sweep.folds or [0]:
            for offset in range(seeds or sweep.seeds):
                config = load_config(row.config or sweep.config, [*settings, *overrides])
                config.seed, config.data.fold = config.seed + offset, fold or config.data.fold
                label = f"seed {config.seed}" + (f", fold {fold}" if fold else "")
                runs.append(
                    Run(label, config, begun.get(run := _run_name(config)) or RunFolder(workdir / "runs" / run))
                )
        return runs

    planned = [(row, [] if row.overrides is None else runs_of(row)) for row in rows]
    # Other overrides or rows give another table, which must not replace this one.
    variant = f"-{_digest((sorted(overrides), only, seeds))[:6]}" if overrides or only or seeds else ""
    return Plan(sweep, planned, overrides, workdir / "tables" / f"{Path(name).stem}{variant}")


def run_all(planned: Plan) -> dict[Path, str]:
    """Returns why each failed run failed. A failure does not stop the others."""
    failures = {}
    queue = [(row, run) for row, runs in planned.runs for run in runs]
    for position, (row, run) in enumerate(queue, 1):
        _log.info("Run %d of %d: %s, %s (%s)", position, len(queue), row.label, run.label, run.state)
        try:
            train(run.config, run.folder.path)
        except Exception as error:
            failures[run.folder.path] = str(error) if isinstance(error, UserError) else repr(error)
            _log.error("It failed: %s", failures[run.folder.path])
        jax.clear_caches()
    return failures


def _run_name(config: ConfigDict) -> str:
    """The same for equal settings, whichever table asks, which is how tables share runs."""
    # Resolved, so that every spelling of one folder gives the same run.
    source = config.data.source and str(Path(config.data.source).expanduser().resolve())
    identity = (sorted(result_fields(config).items()), source, config.data.lists)
    model = config.model.name.rpartition(":")[2]
    return f"{Path(config.data.name).stem}-{model}-seed{config.seed}-{_digest(identity)[:10]}"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()
