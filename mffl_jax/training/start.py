"""The model that a run starts from: fresh values, under whatever pretrained weights the config names."""

import dataclasses
import logging
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from mffl_jax import models, own_code
from mffl_jax.errors import UserError
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.models.staged import StagedNetwork
from mffl_jax.own_config import model_settings, read_own_code
from mffl_jax.weights.folder import Model
from mffl_jax.weights.positions import with_positions_for
from mffl_jax.weights.pretrained import load_pretrained, names_a_vit, weights_for
from mffl_jax.weights.prompt_model import prompt_model, prompts_alone, read_prompts
from mffl_jax.weights.spec import ModelSpec, Variables

_log = logging.getLogger(__name__)
# What one network may have and another lack. Everything else is trunk, and must match exactly.
_ADDED_MODULES = re.compile(r"head|mffl_\d+|local_\d+_\d|global_\d+|query|balance|temporal_\d+|frame_positions")
# A config's sizes default to ViT-B/16's.
_VIT_B = {field: getattr(models.VideoTransformer, field) for field in ("width", "depth", "heads", "patch_size")}
# A staged network's sizes, and the field that scales each.
_SCALED_BY = {"channels": "width", "stages": "depth"}
# No config has these. Weights compute something else under other values, so they bring their own.
_OF_THE_WEIGHTS = ("quick_gelu", "pre_norm", "epsilon", "head_width", "table_size")


def is_trunk(module: str) -> bool:
    return not _ADDED_MODULES.fullmatch(module)


def model_spec(config: ConfigDict, classes: tuple[str, ...]) -> ModelSpec:
    name, settings = config.model.name, model_settings(config)
    if own_code.is_reference(name):
        options = dict(settings)
    else:
        is_video = issubclass(kind := models.architecture(name), models.VideoTransformer | StagedNetwork)
        if is_video != ("patch_size" in settings):
            start = "fsvr or finetune" if is_video else "outdoor_fire"
            raise UserError(f"This config has no settings for the model {name}. Start from a config such as {start}.")
        options = models.options_of(name, settings)
        if issubclass(kind, StagedNetwork):
            options |= _scaled(kind, settings)
        options |= {
            field: value for field, value in settings.items() if field.startswith("block") and settings["block"]
        }
    if own_code.is_reference(options.get("block")):
        options["block"] = Path(options["block"]).name
    return ModelSpec(Path(name).name, options, classes, Preprocessing.of(config.data), read_own_code(config))


def starting_model(config: ConfigDict, classes: tuple[str, ...]) -> Model:
    spec, source = model_spec(config, classes), _source(config, classes)
    kept: dict[tuple[str, ...], jax.Array] = {}
    if source:
        keeps_head = source.spec.classes == classes and _family(source.spec) == _family(spec)
        spec = dataclasses.replace(spec, options=spec.options | _taken_from(source.spec, spec, config, keeps_head))
        kept = _transferable(source, spec.shapes(), keeps_head, config.init.weights)
        _refuse_other_heads(source.spec, spec, config.init.weights)

    def fresh(key: jax.Array) -> dict[tuple[str, ...], jax.Array]:
        return {path: value for path, value in flatten_dict(spec.initialise(key)).items() if path not in kept}

    return Model(spec, unflatten_dict(kept | jax.jit(fresh)(jax.random.key(config.seed))))


def _scaled(kind: type[StagedNetwork], settings: dict[str, Any]) -> dict[str, Any]:
    """Unless they are given, the sizes shrink as the config's ViT does. So one small config serves a whole table."""
    width, depth = (settings[field] / _VIT_B[field] for field in _SCALED_BY.values())
    return {
        "channels": settings.get("channels") or 8 * math.ceil(round(kind.channels * width / 8, 6)),
        "stages": tuple(settings.get("stages") or (math.ceil(round(blocks * depth, 6)) for blocks in kind.stages)),
    }


def _taken_from(source: ModelSpec, spec: ModelSpec, config: ConfigDict, keeps_head: bool) -> dict[str, Any]:
    """The options that follow the weights, not the config."""
    network = spec.network()
    # A head is worth keeping only with the input that it was made for.
    fields = {"prompts_per_class", "finder_block", "input_scaling"} if keeps_head else set()
    if isinstance(network, models.VideoTransformer | StagedNetwork):
        ours = {*_OF_THE_WEIGHTS, *_open_sizes(config), "input_scaling"} - set(own_code.own_fields(type(network)))
        # The paper puts its own scaling on any CLIP-like trunk, so a file that tells none is stored with that one.
        if source.options.get("input_scaling") == "kinetics" and source.options.get("pre_norm"):
            ours.discard("input_scaling")
        fields |= ours & own_code.field_names(type(network))
    taken = {field: source.options[field] for field in sorted(fields & set(source.options))}
    if changed := [f"{f}={value}" for f, value in taken.items() if getattr(network, f, value) != value]:
        _log.info("The weights %s set %s.", config.init.weights, ", ".join(changed))
    return taken


def _open_sizes(config: ConfigDict) -> set[str]:
    """Those that neither the config file nor the command line chose."""
    chosen = getattr(config.model, "assigned", ())
    fields = {field for field, value in _VIT_B.items() if config.model.get(field) == value and field not in chosen}
    return fields | {size for size, scale in _SCALED_BY.items() if scale in fields and not config.model.get(size)}


def _family(spec: ModelSpec) -> str:
    """A subclass of MFFLNet takes MFFLNet's heads."""
    return "mfflnet" if "mffl_blocks" in spec.options else spec.architecture


def _source(config: ConfigDict, classes: tuple[str, ...]) -> Model | None:
    network, name = config.model.name, weights_for(config.model.name, config.init.weights)
    if names_a_vit(name) and _is_vit(network) is False:
        raise _other_network(name, "a ViT", network)
    if config.init.prompts not in ("", "default") and config.init.weights != "clip":
        raise UserError(
            f"init.prompts needs init.weights=clip, not {config.init.weights}: the prompts speak CLIP's features."
        )
    if config.init.prompts and config.init.weights == "clip":
        prompts = read_prompts(config.init.prompts)
        if classes[0] == "normal" and set(classes) <= set(prompts):
            return (prompt_model if config.init.finder else prompts_alone)({name: prompts[name] for name in classes})
        _log.info(
            "The prompts are for %s, not for this dataset's classes, so the head starts fresh.",
            ", ".join(prompts),
        )
    if name == "none":
        return None
    source = load_pretrained(name)
    vits = {_is_vit(network), _is_vit(source.spec.architecture)}
    if source.spec.architecture != network and False in vits and None not in vits:
        raise _other_network(name, source.spec.architecture, network)
    return source


def _is_vit(network: str) -> bool | None:
    """None for a user's own, which takes whatever weights fit it."""
    return None if own_code.is_reference(network) else issubclass(models.architecture(network), models.VideoTransformer)


def _other_network(weights: str, holder: str, network: str) -> UserError:
    kinetics = "k400 for its own Kinetics-400 weights, to " if weights_for(network, "k400") != "k400" else ""
    return UserError(
        f"The weights {weights} are for {holder}, and do not fit {network}. Set init.weights to {kinetics}a file or "
        f"model folder of {network}, or to none."
    )


def _refuse_other_heads(source: ModelSpec, spec: ModelSpec, name: str) -> None:
    """No tensor's shape shows the heads. A checkpoint file does not record them either, so there the config tells."""
    theirs, ours = source.options.get("heads"), spec.options.get("heads")
    if theirs and ours and theirs != ours and "patch_size" in spec.options and not Path(name).expanduser().is_file():
        raise UserError(f"The weights {name} have {theirs} attention heads, not {ours}. Set model.heads={theirs}.")


def _transferable(source: Model, shapes: Variables, keeps_head: bool, name: str) -> dict[tuple[str, ...], jax.Array]:
    offered, wanted = flatten_dict(with_positions_for(source.variables, shapes)), flatten_dict(shapes)
    # As in TimeSformer's paper, attention over time starts as a copy of the attention in space.
    copies = {(p[0], p[1].replace("attention_", "temporal_"), *p[2:]): value for p, value in offered.items()}
    offered = {path: value for path, value in copies.items() if path in wanted} | offered
    kept = {path: value for path, value in offered.items() if path in wanted and (keeps_head or path[1] != "head")}
    problems = [
        f"{'/'.join(p[1:])} is {v.shape}, not {wanted[p].shape}" for p, v in kept.items() if v.shape != wanted[p].shape
    ]
    problems += [f"{'/'.join(p[1:])} is missing" for p in wanted if p not in offered and is_trunk(p[1])]
    problems += [f"{'/'.join(p[1:])} has no place" for p in offered if p not in wanted and is_trunk(p[1])]
    if problems:
        sizes = [f"model.{f}={source.spec.options[f]}" for f in (*_VIT_B, *_SCALED_BY) if f in source.spec.options]
        advice = f"to theirs ({', '.join(sizes)})" if sizes else "and data.size to them"
        raise UserError(
            f"The weights {name} do not fit this model in {len(problems)} tensors: {'; '.join(problems[:3])}. "
            f"Match the model's fields {advice}, or set init.weights=none."
        )
    fresh, dropped = (_modules(path for path in tree if path not in kept) for tree in (wanted, offered))
    _log.info("Loaded %d tensors from %s. Fresh: %s. Dropped: %s.", len(kept), name, fresh, dropped)
    return kept


def _modules(paths: Iterable[tuple[str, ...]]) -> str:
    return ", ".join(dict.fromkeys(path[1] for path in paths)) or "none"
