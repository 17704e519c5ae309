"""The model folder: Orbax weights, the model's description, and a copy of any code of the user's that it needs."""

import dataclasses
from pathlib import Path
from typing import Any

import jax

from mffl_jax.errors import UserError
from mffl_jax.files import read_json, retired_path, staged, write_json, write_text
from mffl_jax.run_folder import RunFolder
from mffl_jax.weights import storage
from mffl_jax.weights.spec import FORMAT_VERSION, ModelSpec, Variables

# What a model was trained and chosen on, under these keys of its notes. `evaluation.seen` writes and reads it.
Provenance = dict[str, Any]
_PROVENANCE = ("dataset", "dataset_format", "seen", "looks")


@dataclasses.dataclass(frozen=True)
class Model:
    spec: ModelSpec
    variables: Variables
    provenance: Provenance = dataclasses.field(default_factory=dict, repr=False)


def save_model(folder: Path, model: Model, notes: dict[str, Any] | None = None) -> None:
    """Replaces `folder` if it exists: the caller decides whether that is wanted."""
    variables = jax.device_get(model.variables)
    notes = (notes or {}) | model.provenance
    description = {**model.spec.to_json(), "checksum": storage.checksum(variables), "notes": notes}
    with staged(folder) as partial, storage.writing(folder):
        write_json(partial / "model.json", description)
        for role, code in model.spec.code.items():
            write_text(partial / f"{role}.py", code)
        storage.save(partial / "weights", variables)


def load_model(path: str | Path, trust_code: bool = False) -> Model:
    """Reads a model folder, or a run folder's model. The arrays are NumPy's."""
    model = load_weights(folder := find_model(Path(path)))
    model.spec.require_trust(trust_code, folder)
    code = {role: (folder / f"{role}.py").read_text(encoding="utf-8") for role in model.spec.own_modules}
    return dataclasses.replace(model, spec=dataclasses.replace(model.spec, code=code))


def load_weights(path: Path) -> Model:
    """The model without any code that it carries."""
    folder = find_model(path)
    description = describe_model(folder)
    try:
        spec = ModelSpec.from_json(description)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"The model in {folder} is damaged: {error!r} in model.json") from error
    try:
        variables, _ = storage.load(folder.absolute() / "weights", description["checksum"])
    except storage.DamageError as error:
        raise UserError(f"The model in {folder} is damaged: {error}") from error
    return Model(spec, variables, provenance_in(description["notes"]))


def provenance_in(notes: dict[str, Any]) -> Provenance:
    return {key: notes[key] for key in _PROVENANCE if key in notes}


def describe_model(path: Path) -> dict[str, Any]:
    return read_json(find_model(path) / "model.json", FORMAT_VERSION, ("checksum", "notes"))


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
