"""Turns a checkpoint into a model: tells its kind and architecture from its keys and shapes, and loads it strictly."""

import dataclasses
import json
import math
import re
from pathlib import Path

import numpy as np
import safetensors

from mffl_jax import models
from mffl_jax.errors import UserError
from mffl_jax.labels.names import STANDARD_CLASSES, class_name
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.weights.baseline_files import BaselineFile
from mffl_jax.weights.folder import Model, Provenance, provenance_in
from mffl_jax.weights.positions import with_positions_for
from mffl_jax.weights.spec import ModelSpec
from mffl_jax.weights.torch_files import read_tensors
from mffl_jax.weights.torch_names import AUTHORS, BLOCKS, Tensors, from_torch, holds_no_weights, shape_in

# In the metadata of this project's own exports.
SPEC_KEY, CODE_KEY, PROVENANCE_KEY = "mffl_jax.model", "mffl_jax.code", "mffl_jax.provenance"
_HEAD, _NORM = "cls_head.fc_cls", "backbone.transformer.norm"
_CLIP_EXTRAS = (
    r"visual\.proj|token_embedding\.|positional_embedding|transformer\.|ln_final\.|text_projection|logit_scale"
)
# Other spellings of MMAction2's names.
_RENAMES = [
    (r"^backbone\.transformer\.proj\.0", _NORM),  # OpenGVLab
    (r"^backbone\.transformer\.proj\.2", _HEAD),
    (r"^visual\.ln_post", _NORM),  # OpenCLIP
    (r"^visual\.", "backbone."),
]


@dataclasses.dataclass(frozen=True)
class Conversion:
    model: Model
    kind: str
    loaded: list[str]
    dropped: list[str]
    fresh: list[str]


def convert(
    path: Path,
    classes: tuple[str, ...] = (),
    frames: int | None = None,
    trunk_only: bool = False,
    trust_code: bool = False,
) -> Conversion:
    """The head is kept only if `classes` names its outputs. `trunk_only` allows dropping a fire model's."""
    stored, metadata = read_tensors(path)
    classes = tuple(map(class_name, classes))
    if len(set(classes)) < len(classes):
        raise UserError(f"--classes names a class twice: {', '.join(classes)}.")
    fresh: list[str] = []
    if SPEC_KEY in metadata:
        kind, tensors, dropped = "an export of mffl-jax", stored, list[str]()
        spec = _stored_spec(path, metadata, classes)
        spec.require_trust(trust_code, path)
        naming = None
    else:
        stored = {name.removeprefix("module."): value for name, value in stored.items()}
        if baseline := BaselineFile.recognise(str(path), stored):
            kind, tensors, dropped, naming = f"a checkpoint of {baseline.library}", stored, [], baseline.naming
        else:
            (kind, tensors, dropped), naming = _under_mmaction_names(path, stored), AUTHORS
        head = [name for name in map(naming.name, ("head.kernel", "head.bias")) if name in tensors]
        outputs = tensors[head[0]].shape[:1] if head else ()
        if not classes:
            _refuse_unnamed_fire_head(path, outputs, trunk_only)
            dropped += head
            tensors = {name: value for name, value in tensors.items() if name not in head}
        elif head and outputs != (len(classes),):
            raise UserError(f"{path} has a head of shape {outputs}, but --classes names {len(classes)}.")
        spec = baseline.spec(classes) if baseline else _infer_spec(path, tensors, classes)
        if kind == "CLIP's image tower":
            width = spec.options["width"]
            fresh = [f"{_NORM}.weight", f"{_NORM}.bias"]
            tensors.update(zip(fresh, (np.ones(width), np.zeros(width)), strict=True))
    as_stored = spec
    if frames:
        spec = dataclasses.replace(spec, preprocessing=dataclasses.replace(spec.preprocessing, num_frames=frames))
    if spec.architecture == "timesformer_divided":
        variables = with_positions_for(from_torch(tensors, as_stored.shapes(), str(path), naming), spec.shapes())
    else:
        variables = from_torch(tensors, spec.shapes(), str(path), naming)
    dropped += filter(holds_no_weights, tensors)
    loaded = [name for name in tensors if name not in fresh and name not in dropped]
    return Conversion(Model(spec, variables, exported_provenance(path)), kind, loaded, dropped, fresh)


def exported_provenance(path: Path) -> Provenance:
    """Only this project's own exports have any."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return provenance_in(json.loads((file.metadata() or {}).get(PROVENANCE_KEY, "{}")))
    except safetensors.SafetensorError:
        return {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} has a damaged description of its model ({error!r}).") from error


def _stored_spec(path: Path, metadata: dict[str, str], classes: tuple[str, ...]) -> ModelSpec:
    try:
        spec = ModelSpec.from_json(json.loads(metadata[SPEC_KEY]))
        spec = dataclasses.replace(spec, code={role: metadata[f"{CODE_KEY}.{role}"] for role in spec.own_modules})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} has a damaged description of its model ({error!r}).") from error
    if classes and classes != tuple(map(class_name, spec.classes)):
        raise UserError(f"{path} records its classes as {', '.join(spec.classes)}. Leave out --classes.")
    return spec


def _under_mmaction_names(path: Path, stored: Tensors) -> tuple[str, Tensors, list[str]]:
    if stored.keys() >= {"cls_token", "patch_embed.proj.weight"}:
        raise UserError(
            f"{path} looks like one of timm's ViTs, whose weights do not tell its heads or its input scaling. "
            "Give its hub name instead, as in --config.init.weights=timm/vit_base_patch16_224.augreg2_in21k_ft_in1k."
        )
    kind, dropped, renames = "an MMAction2 checkpoint", [], list(_RENAMES)
    if any(name.startswith("visual.") for name in stored):
        kind, dropped = "OpenCLIP's model", [name for name in stored if re.match(_CLIP_EXTRAS, name)]
    elif not any("backbone." in name for name in stored):
        kind, renames = "CLIP's image tower", [("^", "backbone.")]
    elif any(".transformer.proj." in name for name in stored):
        kind = "an OpenGVLab checkpoint"
    if any(".lmhra1.ms_conv." in name for name in stored):
        renames.append((r"\.lmhra1\.(?!pos_embed)", ".mffl."))  # the authors' earlier name
    tensors = {}
    for name, value in stored.items():
        if name not in dropped:
            for pattern, replacement in renames:
                name = re.sub(pattern, replacement, name)
            # CLIP's patch convolution has no time axis.
            tensors[name] = value[:, :, None] if name == "backbone.conv1.weight" and value.ndim == 4 else value
    return kind, tensors, dropped


def _refuse_unnamed_fire_head(path: Path, shape: tuple[int, ...], trunk_only: bool) -> None:
    if shape in ((2,), (3,)) and not trunk_only:
        raise UserError(
            f"{path} has a head for {shape[0]} classes, and does not say which is which. "
            f"The likely order is: --classes {','.join(STANDARD_CLASSES[: shape[0]])}"
        )


def _infer_spec(path: Path, tensors: Tensors, classes: tuple[str, ...]) -> ModelSpec:
    def blocks_with(part: str) -> tuple[int, ...]:
        matches = (re.match(rf"{BLOCKS}\.(\d{{1,3}})\.{part}", name) for name in tensors)
        return tuple(sorted({int(match[1]) for match in matches if match}))

    width, *_, patch_size = shape_in(tensors, "backbone.conv1.weight", 5, path)
    grid = max(math.isqrt(shape_in(tensors, "backbone.positional_embedding", 2, path)[0] - 1), 1)
    settings = {
        "width": width,
        "depth": max(blocks_with(""), default=0) + 1,
        "heads": max(width // 64, 1),  # in no file, but so in every model of this family
        "patch_size": patch_size,
        "mffl_blocks": blocks_with(r"mffl\."),
        "mfconv3d": bool(blocks_with(r"mffl\.ms_conv")) or not blocks_with(r"mffl\."),
        "local_mhra": 2 if blocks_with("lmhra2") else 1 if blocks_with("lmhra1") else 0,
    }
    architecture = "uniformerv2" if any(".transformer.dec." in name for name in tensors) else "mfflnet"
    preprocessing = Preprocessing(num_frames=16, size=grid * patch_size, resize="crop", test_views=2)
    return ModelSpec(architecture, models.options_of(architecture, settings), classes, preprocessing)
