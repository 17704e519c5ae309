"""The model that a run starts from: fresh values, under whatever pretrained weights the config names."""

import dataclasses
import logging
import re
from collections.abc import Iterable
from pathlib import Path

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from mffl_jax import models, own_code
from mffl_jax.errors import UserError
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.own_config import model_settings, read_own_code
from mffl_jax.weights.folder import Model
from mffl_jax.weights.pretrained import load_pretrained
from mffl_jax.weights.prompt_model import prompt_model, read_prompts
from mffl_jax.weights.spec import ModelSpec, Variables

_log = logging.getLogger(__name__)
# What one network may have and another lack. Everything else is trunk, and must match exactly.
_ADDED_MODULES = re.compile(r"head|mffl_\d+|local_\d+_\d|global_\d+|query|balance")


def is_trunk(module: str) -> bool:
    return not _ADDED_MODULES.fullmatch(module)


def model_spec(config: ConfigDict, classes: tuple[str, ...]) -> ModelSpec:
    name, settings = config.model.name, model_settings(config)
    if own_code.is_reference(name):
        options = dict(settings)
    else:
        is_video = issubclass(models.architecture(name), models.VideoTransformer)
        if is_video != ("patch_size" in settings):
            start = "fsvr or finetune" if is_video else "outdoor_fire"
            raise UserError(f"This config has no settings for the model {name}. Start from a config such as {start}.")
        options = models.options_of(name, settings)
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
        if keeps_head:
            # A head is worth keeping only with the input that it was made for.
            shared = {"prompts_per_class", "finder_block", "input_scaling"} & set(source.spec.options)
            spec = dataclasses.replace(
                spec, options=spec.options | {name: source.spec.options[name] for name in shared}
            )
        kept = _transferable(source.variables, spec.shapes(), keeps_head, config.init.weights)

    def fresh(key: jax.Array) -> dict[tuple[str, ...], jax.Array]:
        return {path: value for path, value in flatten_dict(spec.initialise(key)).items() if path not in kept}

    return Model(spec, unflatten_dict(kept | jax.jit(fresh)(jax.random.key(config.seed))))


def _family(spec: ModelSpec) -> str:
    """A subclass of MFFLNet takes MFFLNet's heads."""
    return "mfflnet" if "mffl_blocks" in spec.options else spec.architecture


def _source(config: ConfigDict, classes: tuple[str, ...]) -> Model | None:
    if config.init.prompts not in ("", "default") and config.init.weights != "clip":
        raise UserError(
            f"init.prompts needs init.weights=clip, not {config.init.weights}: the prompts speak CLIP's features."
        )
    if config.init.prompts and config.init.weights == "clip":
        prompts = read_prompts(config.init.prompts)
        if classes[0] == "normal" and set(classes) <= set(prompts):
            return prompt_model({name: prompts[name] for name in classes})
        _log.info(
            "The prompts are for %s, not for this dataset's classes, so the head starts fresh.",
            ", ".join(prompts),
        )
    return None if config.init.weights == "none" else load_pretrained(config.init.weights)


def _transferable(
    source: Variables, shapes: Variables, keeps_head: bool, name: str
) -> dict[tuple[str, ...], jax.Array]:
    offered, wanted = flatten_dict(source), flatten_dict(shapes)
    kept = {path: value for path, value in offered.items() if path in wanted and (keeps_head or path[1] != "head")}
    problems = [
        f"{'/'.join(p[1:])} is {v.shape}, not {wanted[p].shape}" for p, v in kept.items() if v.shape != wanted[p].shape
    ]
    problems += [f"{'/'.join(p[1:])} is missing" for p in wanted if p not in offered and is_trunk(p[1])]
    problems += [f"{'/'.join(p[1:])} has no place" for p in offered if p not in wanted and is_trunk(p[1])]
    if problems:
        raise UserError(
            f"The weights {name} do not fit this model in {len(problems)} tensors: {'; '.join(problems[:3])}. "
            "Match the model's fields and data.size to them, or set init.weights=none."
        )
    fresh, dropped = (_modules(path for path in tree if path not in kept) for tree in (wanted, offered))
    _log.info("Loaded %d tensors from %s. Fresh: %s. Dropped: %s.", len(kept), name, fresh, dropped)
    return kept


def _modules(paths: Iterable[tuple[str, ...]]) -> str:
    return ", ".join(dict.fromkeys(path[1] for path in paths)) or "none"
