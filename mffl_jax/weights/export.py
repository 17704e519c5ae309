"""Writes a model for other runtimes."""

import json
import logging
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from mffl_jax.files import staged
from mffl_jax.weights.convert import SPEC_KEY
from mffl_jax.weights.folder import Model
from mffl_jax.weights.torch_names import to_torch

_log = logging.getLogger(__name__)


def export_pytorch(model: Model, path: Path) -> None:
    """Safetensors under the authors' key names. Its metadata lets `mffl convert` restore the whole folder."""
    if model.spec.options.get("prompts_per_class") or model.spec.options.get("input_scaling") == "clip":
        _log.warning(
            "The authors' code has neither the prompt head nor CLIP's input scaling, and this model uses them."
        )
    data = safetensors.numpy.save(to_torch(model.variables), {SPEC_KEY: json.dumps(model.spec.to_json())})
    with staged(path) as partial:
        partial.write_bytes(data)


def export_stablehlo(model: Model, path: Path) -> None:
    """A `jax.export` artifact from uint8 [any batch, T, size, size, 3] to probabilities, weights included."""
    network, preprocessing = model.spec.network(), model.spec.preprocessing
    (batch,) = jax.export.symbolic_shape("batch")
    clips = jax.ShapeDtypeStruct((batch, preprocessing.num_frames, preprocessing.size, preprocessing.size, 3), np.uint8)
    probabilities = jax.jit(lambda clips: jax.nn.softmax(network.apply(model.variables, clips)))
    exported = jax.export.export(probabilities, platforms=("cpu", "cuda", "tpu"))(clips)
    with staged(path) as partial:
        partial.write_bytes(exported.serialize())
