"""A run's checkpoints: saved in the background, bounded in number, and checked when read."""

import logging
from typing import Any

import jax
from flax import serialization

from mffl_jax import devices
from mffl_jax.errors import UserError
from mffl_jax.files import remove
from mffl_jax.run_folder import RunFolder
from mffl_jax.training.step import TrainState
from mffl_jax.weights import storage
from mffl_jax.weights.spec import ModelSpec

_log = logging.getLogger(__name__)


def load_newest(run: RunFolder) -> tuple[ModelSpec, dict[str, Any]] | None:
    """The newest sound checkpoint's network and state dict. Damaged ones after it are set aside.

    Any other failure, such as a lack of memory, stops the run and touches nothing.
    """
    folder, steps, damaged = run.checkpoints, run.saved_steps(), []
    for step in steps:
        try:
            state, notes = storage.load(folder / str(step))
        except storage.DamageError as error:
            _log.warning("The checkpoint %s is damaged: %s", folder / str(step), error)
            damaged.append(step)
            continue
        devices.wait_for_hosts()
        for number in damaged if devices.is_primary() else ():
            remove(aside := folder / f"damaged-{number}")
            (folder / str(number)).rename(aside)
        return ModelSpec.from_json(notes["model"]), state
    if steps:
        raise UserError(f"Every checkpoint in {folder} is damaged. Remove that folder to train from the start.")
    return None


class Saver:
    """Only the primary host writes; on the others this does nothing."""

    def __init__(self, run: RunFolder, spec: ModelSpec, kept: int) -> None:
        self._run, self._spec, self._checkpointer = run, spec, None
        if devices.is_primary():
            run.checkpoints.mkdir(exist_ok=True)
            self._checkpointer = storage.manager(run.checkpoints, kept)

    def save(self, step: int, state: TrainState) -> None:
        if self._checkpointer and step not in self._run.saved_steps():
            # A copy, since on a CPU the arrays share memory that the next step overwrites.
            tree = serialization.to_state_dict(jax.device_get(devices.local_copy(state)))
            tree = tree if devices.on_accelerator() else jax.tree.map(lambda x: x.copy(), tree)
            notes = {"checksum": storage.checksum(tree), "model": self._spec.to_json()}
            with storage.writing(self._run.checkpoints):
                self._checkpointer.save(step, args=storage.arguments(tree), force=True, custom_metadata=notes)

    def close(self) -> None:
        if self._checkpointer:
            with storage.writing(self._run.checkpoints):
                self._checkpointer.wait_until_finished()
                self._checkpointer.close()
