"""The model folder: Orbax weights, the model's description, and a copy of any code of the user's that it needs."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from mffl_jax.errors import UserError
from mffl_jax.files import read_json, retired_path, staged, write_json, write_text
from mffl_jax.run_folder import RunFolder
from mffl_jax.weights import storage
from mffl_jax.weights.spec import FORMAT_VERSION, ModelSpec, Variables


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
        for role, code in model.spec.code.items():
            write_text(partial / f"{role}.py", code)
        ocp.save(partial / "weights", variables)


def load_model(path: str | Path, trust_code: bool = False) -> Model:
    """Reads a model folder, or a run folder's model. The arrays are NumPy's."""
    model = load_weights(folder := find_model(Path(path)))
    model.spec.require_trust(trust_code, folder)
    code = {role: (folder / f"{role}.py").read_text(encoding="utf-8") for role in model.spec.own_modules}
    return Model(dataclasses.replace(model.spec, code=code), model.variables)


def load_weights(path: Path) -> Model:
    """The model without any code that it carries."""
    folder = find_model(path)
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
