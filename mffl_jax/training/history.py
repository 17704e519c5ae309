"""A run's running record: metrics.jsonl, TensorBoard and the progress bar."""

import json
import logging
import math
import time

from tensorboardX import SummaryWriter
from tqdm import tqdm

from mffl_jax import devices
from mffl_jax.files import write_text
from mffl_jax.run_folder import RunFolder

_log = logging.getLogger(__name__)


class History:
    """Only the primary host writes; on the others this does nothing."""

    def __init__(self, run: RunFolder, start: int, total: int, batch_size: int) -> None:
        self._batch_size, self._losses = batch_size, list[float]()
        self._active = devices.is_primary()
        if not self._active:
            return
        # Steps after the checkpoint are about to be taken again.
        kept = [row for row in run.read_history() if 0 < start >= row["step"]]
        write_text(run.history, "".join(json.dumps(row) + "\n" for row in kept))
        self._file = run.history.open("a", buffering=1)
        self._board = SummaryWriter(str(run.tensorboard), purge_step=start + 1)
        self._bar = tqdm(
            total=total * batch_size, initial=start * batch_size, unit="clip", disable=None, smoothing=0.05
        )

    def add_step(self, step: int, metrics: dict[str, float]) -> None:
        if self._active:
            self._write(step, "train", metrics)
            self._losses.append(metrics["loss"])
            self._bar.set_postfix_str(f"loss {metrics['loss']:.4f}", refresh=False)
            self._bar.update(self._batch_size)

    def add_epoch(self, step: int, epoch: int, validation: dict[str, float] | None) -> None:
        if not self._active:
            return
        parts = [f"loss {sum(self._losses) / len(self._losses):.4f}"] if self._losses else []
        self._losses.clear()
        if validation:
            self._write(step, "validation", validation)
            parts.append(f"validation accuracy {validation['accuracy']:.2%}")
        with self._bar.external_write_mode():
            _log.info("Epoch %d: %s", epoch, ", ".join(parts))

    def close(self) -> None:
        if self._active:
            self._bar.close()
            self._board.close()
            self._file.close()

    def _write(self, step: int, split: str, metrics: dict[str, float]) -> None:
        # A skipped float16 step has no gradient norm, and JSON has no infinity.
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self._file.write(json.dumps({"step": step, "split": split, "time": round(time.time(), 3), **finite}) + "\n")
        for name, value in finite.items():
            self._board.add_scalar(f"{split}/{name}", value, step)
