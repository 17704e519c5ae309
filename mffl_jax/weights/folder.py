"""The model folder: Orbax weights, and a description of the network, its input and its classes."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from mffl_jax import models
from mffl_jax.errors import UserError
from mffl_jax.files import read_json, retired_path, staged, write_json
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.run_folder import RunFolder
from mffl_jax.weights import storage

FORMAT_VERSION = 1
Variables = dict[str, Any]  # Flax's {"params": ..., "batch_stats": ...}


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    architecture: str
    options: dict[str, Any]
    classes: tuple[str, ...]  # empty for a trunk with no head
    preprocessing: Preprocessing

    def network(self, runtime: models.Runtime | None = None) -> Any:
        return models.architecture(self.architecture)(
            num_classes=len(self.classes), runtime=runtime or models.Runtime(), **self.options
        )

    def initialise(self, key: jax.Array) -> Variables:
        size = self.preprocessing.size
        # No weight depends on the number of frames.
        clip = np.zeros((1, 1, size, size, 3), np.uint8)
        return dict(self.network().init(key, clip, mutable=["params", "batch_stats"]))

    def shapes(self) -> Variables:
        return jax.eval_shape(lambda: self.initialise(jax.random.key(0)))

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ModelSpec":
        options = {
            name: tuple(value) if isinstance(value, list) else value for name, value in stored["options"].items()
        }
        return cls(
            stored["architecture"],
            options,
            tuple(stored["classes"]),
            Preprocessing(**stored["preprocessing"]),
        )


@dataclasses.dataclass(frozen=True)
class Model:
    spec: ModelSpec
    variables: Variables


def save_model(folder: Path, model: Model, notes: dict[str, Any] | None = None) -> None:
    """Replaces `folder` if it exists: the caller decides whether that is wanted."""
    variables = jax.device_get(model.variables)
    description = {**model.spec.to_json(), "checksum": storage.checksum(variables), "notes": notes or {}}
    with staged(folder) as partial, storage.writing(folder), storage.context():
        write_json(partial / "model.json", description)
        ocp.save(partial / "weights", variables)


def load_model(path: str | Path) -> Model:
    """Reads a model folder, or a run folder's model. The arrays are NumPy's."""
    folder = find_model(Path(path))
    description = describe_model(folder)
    try:
        with storage.context():
            model = Model(ModelSpec.from_json(description), dict(ocp.load(folder.absolute() / "weights")))
        storage.verify(model.variables, description["checksum"])
    except Exception as error:
        raise UserError(f"The model in {folder} is damaged: {storage.summary(error)}") from error
    return model


def describe_model(path: Path) -> dict[str, Any]:
    return read_json(find_model(path) / "model.json", FORMAT_VERSION)


def model_in(path: Path) -> Path | None:
    """`path` if it is a model folder, or else its run's model."""
    of_run = RunFolder(path).model
    return next((folder for folder in (path, of_run, retired_path(of_run)) if (folder / "model.json").is_file()), None)


def find_model(path: Path) -> Path:
    if folder := model_in(path):
        return folder
    if path.is_file():
        raise UserError(f"{path} is a file, not a model folder. `mffl convert` makes one from a checkpoint.")
    raise UserError(f"{path} is neither a model folder nor a run with a model: there is no model.json.")
