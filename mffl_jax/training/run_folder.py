"""A run's folder: who may write to it, and whether it holds this config's run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from mffl_jax import devices
from mffl_jax.config import flatten
from mffl_jax.data.dataset import Dataset
from mffl_jax.data.manifest import SPLITS
from mffl_jax.errors import UserError
from mffl_jax.files import read_json, write_json
from mffl_jax.media.finding import is_clutter
from mffl_jax.training.checkpoints import saved_steps

FORMAT_VERSION = 1
# These change a run's speed, memory or storage, and its results only by rounding. What the data holds is
# compared apart, so the fields that only locate it are here too.
_FREE_FIELDS = (
    *("data.source", "data.lists", "data.skip_unreadable", "data.workers", "model.plain_convolutions"),
    *("train.remat", "train.checkpoint_minutes", "train.checkpoints_kept", "eval.batch_size"),
)


def result_fields(config: ConfigDict | dict[str, Any]) -> dict[str, Any]:
    return {field: value for field, value in flatten(config).items() if field not in _FREE_FIELDS}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.checkpoints, self.model = self.path / "checkpoints", self.path / "model"
        self._status = self.path / "run.json"

    @property
    def finished(self) -> bool:
        return self._status.is_file() and read_json(self._status, FORMAT_VERSION)["finished"]

    @property
    def has_progress(self) -> bool:
        return self.finished or bool(saved_steps(self.checkpoints))

    @property
    def report(self) -> Path:
        """The folder of the report that ends the run."""
        return self.path / "report" / read_json(self._status, FORMAT_VERSION)["report_split"]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the folder for this run alone. It must be a run already, or empty."""
        if self.path.exists() and not self._status.exists() and any(not is_clutter(p) for p in self.path.iterdir()):
            raise UserError(f"{self.path} has other files in it and is not a run. Choose another --workdir.")
        devices.wait_for_hosts()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0) if devices.is_primary() else nullcontext()
        except filelock.Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Wait for it, or choose another --workdir."
            ) from None
        with lock:
            yield

    def check_config(self, config: ConfigDict) -> None:
        if not self.has_progress:
            return
        before, now = result_fields(read_json(self.path / "config.json")), result_fields(config)
        if changes := [f"\n  {f}: {old!r} -> {now.get(f)!r}" for f, old in before.items() if now.get(f) != old]:
            raise UserError(
                f"{self.path} holds a run with other settings:{''.join(changes)}\n"
                "Restore them to resume it, or start a new run with --workdir."
            )

    def begin(self, config: ConfigDict, dataset: Dataset) -> None:
        if self.has_progress and read_json(self._status, FORMAT_VERSION)["dataset"] != dataset.digest:
            raise UserError(
                f"The dataset has changed since the run in {self.path} began. Start a new one with --workdir."
            )
        split = next(name for name in reversed(SPLITS) if name in dataset.sizes)
        status = {
            "format_version": FORMAT_VERSION,
            "dataset": dataset.digest,
            "report_split": split,
            "finished": self.finished,
        }
        devices.wait_for_hosts()
        if devices.is_primary():
            stored = config.to_dict()
            # So that `mffl eval` finds the data from any folder.
            stored["data"]["source"] = config.data.source and str(Path(config.data.source).expanduser().absolute())
            write_json(self._status, status)
            write_json(self.path / "config.json", stored)
        devices.wait_for_hosts()

    def finish(self) -> None:
        if devices.is_primary():
            write_json(self._status, read_json(self._status) | {"finished": True})
        devices.wait_for_hosts()
