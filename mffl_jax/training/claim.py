"""Who may write to a run's folder, and whether it holds this config's run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from mffl_jax import devices, own_code
from mffl_jax.config import flatten, load_stored_config
from mffl_jax.datasets.dataset import Dataset, build_with_digest
from mffl_jax.errors import UserError
from mffl_jax.files import remove, write_json
from mffl_jax.labels.names import SPLITS
from mffl_jax.media.finding import is_clutter
from mffl_jax.run_folder import RunFolder

# These change a run's speed, memory or storage, and its results only by rounding. What the data holds is
# compared apart, so the fields that only locate it are here too.
_FREE_FIELDS = (
    *("data.source", "data.lists", "data.skip_unreadable", "data.workers", "model.plain_convolutions"),
    *("train.remat", "train.checkpoint_minutes", "train.checkpoints_kept", "eval.batch_size"),
)


def result_fields(config: ConfigDict) -> dict[str, Any]:
    """A user's own file may move, since model.code_digest stands for what it holds."""
    fields = {field: value for field, value in flatten(config).items() if field not in _FREE_FIELDS}
    own = [field for field in ("model.name", "model.block") if own_code.is_reference(fields.get(field))]
    return fields | {field: fields[field].rpartition(":")[2] for field in own}


@contextmanager
def locked(run: RunFolder) -> Iterator[None]:
    """Holds the folder for this run alone. It must be a run already, or empty."""
    if run.path.exists() and not run.is_run and any(not is_clutter(path) for path in run.path.iterdir()):
        raise UserError(f"{run.path} has other files in it and is not a run. Choose another --workdir.")
    devices.wait_for_hosts()
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run.lock).acquire(timeout=0) if devices.is_primary() else nullcontext()
    except filelock.Timeout:
        raise UserError(
            f"Another process is training in {run.path}. Wait for it, or choose another --workdir."
        ) from None
    with lock:
        yield


def check_config(run: RunFolder, config: ConfigDict) -> None:
    if not run.has_progress:
        return
    before, now = result_fields(load_stored_config(run)), result_fields(config)
    if changes := [f"\n  {f}: {old!r} -> {now.get(f)!r}" for f, old in before.items() if now.get(f) != old]:
        if before.get("model.code_digest") != now.get("model.code_digest"):
            changes.append(f"\nThat is, your module's file differs. The run's model keeps its copy in {run.model}.")
        raise UserError(
            f"{run.path} holds a run with other settings:{''.join(changes)}\n"
            "Restore them to resume it, or start a new run with --workdir."
        )


def begin(run: RunFolder, config: ConfigDict, dataset: Dataset) -> None:
    if run.has_progress and run.status["dataset"] != dataset.digest:
        built = build_with_digest(run.status["dataset"])
        raise UserError(
            f"The dataset has changed since the run in {run.path} began. Start a new one with --workdir"
            + (f", or carry on with the data as it was, with --config.data.source={built}" if built else ".")
        )
    split = next(name for name in reversed(SPLITS) if name in dataset.sizes)
    devices.wait_for_hosts()
    if devices.is_primary():
        stored = config.to_dict()
        # So that `mffl eval` finds the data from any folder.
        stored["data"]["source"] = config.data.source and str(Path(config.data.source).expanduser().absolute())
        run.set_status(dataset=dataset.digest, dataset_format=dataset.format, report_split=split, finished=run.finished)
        write_json(run.config, stored)
    devices.wait_for_hosts()


def finish(run: RunFolder) -> None:
    if devices.is_primary():
        remove(run.report())  # any that is there is `eval`'s, of an earlier model
        run.set_status(finished=True)
    devices.wait_for_hosts()
