"""What lies where in a run's folder. No other module names these paths."""

import contextlib
import json
from pathlib import Path
from typing import Any

from mffl_jax.files import local_path, read_json, write_json

FORMAT_VERSION = 2


def is_output(folder: Path) -> bool:
    """Whether this program made the folder, as a run or a report."""
    run = RunFolder(folder)
    is_report = (folder / "metrics.json").is_file() and (folder / "predictions.csv").is_file()
    return is_report or (run.is_run and run.config.is_file()) or list(folder.glob("*")) == [run.lock]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = local_path(path).absolute()
        self.config, self.lock = self.path / "config.json", self.path / ".lock"
        self.history, self.tensorboard = self.path / "metrics.jsonl", self.path / "tensorboard"
        self.checkpoints, self.model = self.path / "checkpoints", self.path / "model"
        self._status = self.path / "run.json"

    @property
    def is_run(self) -> bool:
        return self._status.is_file()

    @property
    def status(self) -> dict[str, Any]:
        return read_json(self._status, FORMAT_VERSION, ("dataset", "report_split", "finished"))

    def set_status(self, **fields: Any) -> None:
        write_json(self._status, (self.status if self.is_run else {}) | {"format_version": FORMAT_VERSION, **fields})

    @property
    def finished(self) -> bool:
        return self.is_run and self.status["finished"]

    @property
    def has_progress(self) -> bool:
        """Whether there is work to lose. An attempt that failed before its first step leaves none."""
        if self.finished or self.saved_steps():
            return True
        if self.history.is_file():
            return self.is_run and any(row["split"] == "train" for row in self.read_history())
        return self.is_run and self.model.is_dir()

    def report(self, split: str | None = None) -> Path:
        """By default the report that ends the run."""
        return self.path / "report" / (split or self.status["report_split"])

    def saved_steps(self) -> list[int]:
        """Newest first. Orbax gives a checkpoint its plain number only once it is whole."""
        return sorted((int(path.name) for path in self.checkpoints.glob("*") if path.name.isdecimal()), reverse=True)

    def read_history(self) -> list[dict[str, Any]]:
        """Each step's and each validation's metrics, less any row that a crash left broken."""
        rows = []
        for line in self.history.read_bytes().splitlines() if self.history.is_file() else ():
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows
