"""How the choice of network, or a user's own network or block, changes a config's `model` section."""

from typing import Any

from ml_collections import ConfigDict, config_dict

from mffl_jax import own_code
from mffl_jax.errors import UserError
from mffl_jax.recipes import Section

_NOT_SETTINGS = ("name", "plain_convolutions", "code_digest")
_SIZES = {
    "channels": 0,  # of the first stage; 0 is the paper's, scaled as model.width is from ViT-B's
    "stages": (),  # the blocks in each stage; () is the paper's, scaled as model.depth is from ViT-B's
}
# The fields that only some of our networks have. drop_path is the last block's stochastic depth, as in MMAction2.
_ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "timesformer": {"drop_path": 0.1},
    "timesformer_divided": {"drop_path": 0.1},
    "videoswin": _SIZES | {"drop_path": 0.3},
    "mvitv2": _SIZES | {"drop_path": 0.3},
    "i3d": _SIZES,
}


def model_settings(config: ConfigDict) -> dict[str, Any]:
    """The fields that are meant for the network."""
    return {field: value for field, value in config.model.items() if field not in _NOT_SETTINGS}


def adopt_own_modules(config: ConfigDict, name: str | None, block: str | None) -> None:
    """Gives the section their fields. `name` and `block` are those of the command line, if it has any."""
    before = config.model
    # What a config set for one network does not carry over to another.
    assigned = set(getattr(before, "assigned", before)) if name in (None, before.name) else set()
    fields = dict(before.items()) | {"name": name or before.name}
    takes_block = fields["name"] == "mfflnet"
    with config.unlocked():
        before.update({f: value for f, value in _ADDED_FIELDS.get(fields["name"], {}).items() if f not in before})
    if own_code.is_reference(fields["name"]):
        kind = _load(fields["name"])
        declared, names = own_code.own_fields(kind), own_code.field_names(kind) | set(_NOT_SETTINGS)
        fields = {f: v for f, v in fields.items() if f in names and (f not in declared or f in assigned)}
        fields = _with_defaults({"plain_convolutions": False} | fields, declared)
        takes_block = "mffl_blocks" in names and "block" not in declared
    block = before.get("block") if block is None else block
    if block and (takes_block or own_code.is_reference(block)):
        if not takes_block or "block" not in fields:
            raise UserError(f"model.block takes MFFL's place, but the model {fields['name']} has no MFFL.")
        declared = {f"block_{field}": value for field, value in own_code.own_fields(_load(block)).items()}
        fields = _with_defaults(fields | {"block": block}, declared)
    if references := _references(fields):
        fields["code_digest"] = own_code.digest(*map(own_code.read_code, references.values()))
        with config.unlocked(), config.ignore_type():
            config.model = Section(fields)
        config.model.assigned.update(getattr(before, "assigned", ()))


def own_field_names(name: str | None, block: str | None) -> list[str]:
    """The fields of `model` that this network and a user's block add."""
    network = (
        own_code.field_names(_load(name)) if name and own_code.is_reference(name) else _ADDED_FIELDS.get(name or "", {})
    )
    of_block = own_code.own_fields(_load(block)) if block and own_code.is_reference(block) else ()
    return [*network, *(f"block_{field}" for field in of_block), "code_digest"]


def read_own_code(config: ConfigDict) -> dict[str, str]:
    """The source of the "network" and of the "block", where they are the user's."""
    references = _references(config.model)
    code = {role: own_code.read_code(reference) for role, reference in references.items()}
    if code and own_code.digest(*code.values()) != config.model.get("code_digest"):
        raise UserError(f"{' or '.join(references.values())} has changed since the config was loaded. Start again.")
    return code


def _references(fields: Any) -> dict[str, str]:
    named = {"network": fields["name"], "block": fields.get("block")}
    return {role: name for role, name in named.items() if own_code.is_reference(name)}


def _load(reference: str) -> Any:
    return own_code.load_class(reference, own_code.read_code(reference))


def _with_defaults(fields: dict[str, Any], declared: dict[str, tuple[type, Any]]) -> dict[str, Any]:
    # A placeholder is None, but tells the command line which type to read.
    defaults = {f: config_dict.placeholder(sort) if value is None else value for f, (sort, value) in declared.items()}
    return fields | {field: value for field, value in defaults.items() if fields.get(field) is None}
