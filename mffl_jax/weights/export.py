"""Writes a model for other runtimes."""

import json
import logging
from pathlib import Path

import jax
import safetensors.numpy

from mffl_jax import own_code
from mffl_jax.errors import UserError
from mffl_jax.files import staged
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.forms import PORTABLE
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.weights.convert import CODE_KEY, PROVENANCE_KEY, SPEC_KEY
from mffl_jax.weights.folder import Model
from mffl_jax.weights.torch_names import to_torch

_log = logging.getLogger(__name__)
_OPSET = 21


def export_pytorch(model: Model, path: Path) -> None:
    """Safetensors under the authors' key names. Its metadata lets `mffl convert` restore the whole folder."""
    if model.spec.options.get("prompts_per_class") or model.spec.options.get("input_scaling") == "clip":
        _log.warning(
            "The authors' code has neither the prompt head nor CLIP's input scaling, and this model uses them."
        )
    code = {f"{CODE_KEY}.{role}": text for role, text in model.spec.code.items()}
    described = {SPEC_KEY: json.dumps(model.spec.to_json()), PROVENANCE_KEY: json.dumps(model.provenance)}
    data = safetensors.numpy.save(to_torch(model.variables), described | code)
    with staged(path) as partial:
        partial.write_bytes(data)


def export_stablehlo(model: Model, path: Path) -> None:
    """A `jax.export` artifact from uint8 [any batch, T, size, size, 3] to probabilities, weights included."""
    network, runtime = model.spec.network(), Runtime(forms=PORTABLE)
    probabilities = jax.jit(lambda clips: jax.nn.softmax(switch.apply(runtime, network, model.variables, clips, False)))
    clips = model.spec.clips(*jax.export.symbolic_shape("batch"))
    try:
        exported = jax.export.export(probabilities, platforms=("cpu", "cuda", "tpu"))(clips)
    except Exception as error:
        if not model.spec.own_modules:
            raise
        raise UserError(
            f"The model cannot be exported for any batch size: {own_code.explain(error)}. "
            "Write x.shape[0] or -1 for the batch's size, never len(x)."
        ) from error
    with staged(path) as partial:
        partial.write_bytes(exported.serialize())


def export_onnx(model: Model, path: Path) -> None:
    """The network as written, from `clips`, uint8 [any batch, T, size, size, 3], to `logits`."""
    try:
        import onnx
        from jax2onnx import to_onnx
    except ImportError as error:
        raise UserError("ONNX export needs the extra [onnx]: pip install 'mffl-jax[onnx]'.") from error
    network, one = model.spec.network(), model.spec.clips(1)
    try:
        graph = to_onnx(
            lambda clips: network.apply(model.variables, clips, False),
            [jax.ShapeDtypeStruct(("batch", *one.shape[1:]), one.dtype)],
            model_name=model.spec.architecture,
            opset=_OPSET,
            input_names=["clips"],
            output_names=["logits"],
        )
    except Exception as error:
        raise UserError(f"jax2onnx cannot convert this network: {error!r:.300}. Try --format stablehlo.") from error
    described = model.spec.to_json()
    onnx.helper.set_model_props(graph, {key: json.dumps(described[key]) for key in ("classes", "preprocessing")})
    with staged(path) as partial:
        partial.write_bytes(graph.SerializeToString())
