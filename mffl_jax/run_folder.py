"""What lies where in a run's folder. No other module names these paths."""

import contextlib
import json
from pathlib import Path
from typing import Any

from mffl_jax.files import read_json, write_json

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.config, self.lock = self.path / "config.json", self.path / ".lock"
        self.history, self.tensorboard = self.path / "metrics.jsonl", self.path / "tensorboard"
        self.checkpoints, self.model = self.path / "checkpoints", self.path / "model"
        self._status = self.path / "run.json"

    @property
    def is_run(self) -> bool:
        return self._status.is_file()

    @property
    def status(self) -> dict[str, Any]:
        return read_json(self._status, FORMAT_VERSION)

    def set_status(self, **fields: Any) -> None:
        write_json(self._status, (self.status if self.is_run else {}) | {"format_version": FORMAT_VERSION, **fields})

    @property
    def finished(self) -> bool:
        return self.is_run and self.status["finished"]

    @property
    def has_progress(self) -> bool:
        return self.finished or bool(self.saved_steps())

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
