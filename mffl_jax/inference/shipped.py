"""The models that have a name: the default one, and the lookout, which is one safetensors file in the package."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from mffl_jax.weights.folder import Model, load_model, model_in
from mffl_jax.weights.prompt_model import prompt_model, read_prompts
from mffl_jax.weights.spec import ModelSpec

LOOKOUT = Path(__file__).with_name("lookout.safetensors")  # `python -m fitting.lookout` makes it


def open_model(name: str | Path, trust_code: bool = False) -> Model:
    """A run or a model folder; or "default" or "lookout", unless that is one."""
    if str(name) not in ("default", "lookout") or model_in(Path(name)):
        return load_model(name, trust_code)
    if str(name) == "default":
        return prompt_model(read_prompts())
    with safetensors.safe_open(LOOKOUT, "numpy") as file:
        spec = ModelSpec.from_json(json.loads(file.metadata()["model"]))
    return Model(spec, unflatten_dict(safetensors.numpy.load_file(LOOKOUT), sep="/"))


def ship(model: Model) -> None:
    tensors = {name: np.ascontiguousarray(value) for name, value in flatten_dict(model.variables, sep="/").items()}
    # The description is a model folder's, with its format's version.
    safetensors.numpy.save_file(tensors, LOOKOUT, {"model": json.dumps(model.spec.to_json())})
