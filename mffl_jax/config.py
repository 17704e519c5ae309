"""Loads a config file, applies overrides, and checks the values."""

import difflib
import runpy
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from mffl_jax import own_code
from mffl_jax.errors import UserError
from mffl_jax.files import find_file, read_json, with_tuples
from mffl_jax.own_classes import reference_to
from mffl_jax.own_config import adopt_own_modules, own_field_names
from mffl_jax.recipes import defaults_for, image_defaults, video_defaults
from mffl_jax.run_folder import RunFolder

_CHOICES = {
    "data.resize": ("crop", "squeeze", "scan"),
    "data.augment": ("paper", "flip", "none", "drawn"),
    "model.input_scaling": ("kinetics", "clip"),
    "model.keep": ("similar", "different"),
    "model.local_mhra": (0, 1, 2),
    "train.select_by": ("accuracy", "balanced_accuracy", "macro_f1", "loss"),
    "train.precision": ("auto", "float32", "bfloat16", "float16"),
}
_AT_LEAST = {
    **dict.fromkeys(["data.num_frames", "data.test_views", "data.repeats", "data.size"], 1),
    **dict.fromkeys(["model.width", "model.depth", "model.heads", "model.patch_size"], 1),
    **dict.fromkeys(["train.batch_size", "train.accumulation", "train.checkpoints_kept"], 1),
    **dict.fromkeys(["seed", "model.dropout", "model.threshold", "eval.batch_size", "train.epochs"], 0),
    **dict.fromkeys(["train.learning_rate", "train.warmup_epochs", "train.rate_floor"], 0),
    **dict.fromkeys(["train.weight_decay", "train.clip_norm", "train.checkpoint_minutes"], 0),
    **dict.fromkeys(["data.fold", "data.folds"], 0),
    **dict.fromkeys(["train.layer_decay", "train.label_smoothing", "train.ema", "train.patience"], 0),
    "data.workers": -1,
}
_MOST_SCANNED_FRAMES = 5
_BELOW = {
    **dict.fromkeys(["model.dropout", "train.label_smoothing", "train.ema"], 1),
    **{"seed": 2**32, "train.warmup_epochs": 10**9, "data.size": 4097, "data.num_frames": 1025},
}


def load_config(name: str | Path, overrides: Sequence[str] | Mapping[str, Any] = ()) -> ConfigDict:
    """`name` is a file or a bundled config. Overrides are like `{"a.b": value}`, or `["--config.a.b=value"]`."""
    if isinstance(overrides, Mapping):
        overrides = as_flags(overrides)
    config = load_definition(name, "configs", "get_config", ConfigDict)
    _complete(config, name)
    given = dict(override.removeprefix("--config.").partition("=")[::2] for override in overrides)
    adopt_own_modules(config, given.get("model.name"), given.get("model.block"))
    return apply_overrides(config.lock(), overrides)


def as_flags(fields: Mapping[str, Any]) -> list[str]:
    return [f"--config.{f}={reference_to(value) if isinstance(value, type) else value}" for f, value in fields.items()]


def settle(config: ConfigDict) -> ConfigDict:
    """Takes in, and checks, what Python code has assigned since the config was loaded."""
    for field in ("name", "block"):
        if isinstance(config.model.get(field), type):
            config.model[field] = reference_to(config.model[field])
    _complete(config, "The config")
    adopt_own_modules(config, None, None)
    return apply_overrides(config.lock(), ())


def _complete(config: ConfigDict, name: str | Path) -> None:
    """Refuses a field that nothing reads, and gives one that the file leaves out its default."""
    given = flatten(config)
    defaults = defaults_for(config.get("model", ()))
    known = flatten(defaults)
    model_is_own = own_code.is_reference(given.get("model.name"))
    if model_is_own:
        known |= flatten(video_defaults()) | flatten(image_defaults())
    if unknown := [field for field in given if field not in known]:
        fields = [
            *known,
            *(f"model.{field}" for field in own_field_names(given.get("model.name"), given.get("model.block"))),
        ]
        _refuse_unknown(unknown, fields, f"{name}: ")
    for field, default in flatten(defaults).items():
        section, _, leaf = field.rpartition(".")
        if section == "model" and model_is_own:
            continue
        if field not in given:
            with config.unlocked():
                if section and section not in config:
                    config[section] = ConfigDict()
                (config[section] if section else config)[leaf] = default
        elif not isinstance(given[field], (int, float) if isinstance(default, float) else type(default)):
            raise UserError(f"{name}: {field} is {given[field]!r}, but must be like its default, {default!r}.")


def _refuse_unknown(fields: Collection[str], known: Collection[str], place: str = "") -> None:
    for field in fields:
        if field not in known:
            hint = did_you_mean(field, known)
            raise UserError(f"{place}There is no config field {field}. {hint}`mffl config NAME` lists them all.")


def did_you_mean(name: str, known: Collection[str]) -> str:
    """The right name in another section is nearer than a similar one in the same."""
    moved = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    guesses = difflib.get_close_matches(name, moved or known, n=1, cutoff=0 if moved else 0.6)
    return f"Did you mean {guesses[0]}? " if guesses else ""


def load_definition(name: str | Path, bundle: str, function: str, kind: type) -> Any:
    """What `function` of a Python file returns."""
    path = find_file(name, bundle)
    try:
        value = runpy.run_path(str(path))[function]()
    except Exception as error:
        raise UserError(f"{path} must be Python that defines {function}(), but running it gave {error!r}.") from error
    if not isinstance(value, kind):
        raise UserError(f"{function}() of {path} must return a {kind.__name__}.")
    return value


def load_stored_config(run: RunFolder, overrides: Sequence[str] = ()) -> ConfigDict:
    """The config that a run was trained with. Fields added since then take their defaults."""
    stored = with_tuples(read_json(run.config, keys=("data", "model")))
    config = defaults_for(stored["model"])
    if own_code.is_reference(stored["model"]["name"]):
        del config.model
    config.update(stored)
    return apply_overrides(config.lock(), overrides)


def apply_overrides(config: ConfigDict, overrides: Sequence[str]) -> ConfigDict:
    fields = flatten(config)
    # The last value for a field counts. Left to itself, ml_collections would join those of a tuple.
    by_field = {override.removeprefix("--config.").partition("=")[0]: override for override in overrides}
    overrides = list(by_field.values())
    _refuse_unknown(by_field, fields)
    values = flags.FlagValues()
    config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=list(overrides))
    try:
        values(["mffl", *overrides])
    except (flags.Error, TypeError, ValueError, SyntaxError) as error:
        raise UserError(str(error)) from error
    config = values.config
    # `--config.data.classes=a,b` arrives as one string.
    for names in ("classes", "lists"):
        config.data[names] = tuple(part.strip() for item in config.data[names] for part in str(item).split(",") if part)
    _check(flatten(config))
    return config


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """{"train.epochs": 30, ...}, with lists as tuples."""
    fields = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            fields.update({f"{key}.{name}": inner for name, inner in flatten(value).items()})
        else:
            fields[key] = tuple(value) if isinstance(value, list) else value
    return fields


def _check(fields: Mapping[str, Any]) -> None:
    for field, value in fields.items():
        if field.startswith("model.") and own_code.is_reference(fields["model.name"]):
            continue
        if field in _CHOICES and value not in _CHOICES[field]:
            raise UserError(f"{field} is {value!r}, but must be one of {_CHOICES[field]}.")
        if field in _AT_LEAST and not value >= _AT_LEAST[field]:
            raise UserError(f"{field} is {value}, but must be at least {_AT_LEAST[field]}.")
        if field in _BELOW and value >= _BELOW[field]:
            raise UserError(f"{field} is {value}, but must be below {_BELOW[field]}.")
        if field == "model.mffl_blocks" and not all(isinstance(block, int) for block in value):
            raise UserError(f"{field} is {value}, but must be block numbers, such as 8,9,10,11, or () for none.")
        if field == "model.kernel_sizes" and not _are_kernel_sizes(value):
            raise UserError(f"{field} is {value}, but must be different odd numbers of frames, such as 3,5,7.")
    _check_scan(fields)


def _check_scan(fields: Mapping[str, Any]) -> None:
    scans, augment = fields["data.resize"] == "scan", fields["data.augment"]
    if fields["model.name"] == "lookout" and not (scans and ("model.mffl" in fields)):
        raise UserError("The model lookout needs its own settings, with data.resize=scan. Start from --config lookout.")
    if scans and fields["model.name"] != "lookout" and not own_code.is_reference(fields["model.name"]):
        raise UserError(
            f"data.resize=scan needs a model that gives a map, as lookout does, not {fields['model.name']}."
        )
    if scans and (fields["train.balance"] or fields["train.label_smoothing"]):
        raise UserError(
            "A scan balances its own crops and has its own loss: leave out train.balance and label_smoothing."
        )
    if augment == ("paper" if scans else "drawn"):
        raise UserError(f"data.augment={augment} does not go with data.resize={fields['data.resize']}.")
    if scans and fields["data.num_frames"] > _MOST_SCANNED_FRAMES:
        raise UserError(f"A scan takes at most {_MOST_SCANNED_FRAMES} frames, which reach 27 minutes back.")


def _are_kernel_sizes(sizes: tuple[Any, ...]) -> bool:
    return all(isinstance(k, int) and 0 < k < 2048 and k % 2 for k in sizes) and 0 < len(set(sizes)) == len(sizes)
