"""Moves weights between Flax and PyTorch by a table of names, and holds the table for MFFLNet and UniFormerV2."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mffl_jax.errors import UserError
from mffl_jax.weights.baseline_names import mmaction_naming
from mffl_jax.weights.naming import Naming, torch_axes
from mffl_jax.weights.spec import Variables

BLOCKS = "backbone.transformer.resblocks"
Tensors = dict[str, np.ndarray]

_RULES = [
    (r"^embedding\.kernel", "backbone.conv1.weight"),
    (r"^embedding\.bias", "backbone.conv1.bias"),
    (r"^embedding\.class_token", "backbone.class_embedding"),
    (r"^embedding\.positions", "backbone.positional_embedding"),
    (r"^embedding\.norm", "backbone.ln_pre"),
    (r"^norm\.", "backbone.transformer.norm."),
    (r"^head\.", "cls_head.fc_cls."),
    # UniFormerV2
    (r"^query$", "backbone.transformer.temporal_cls_token"),
    (r"^balance$", "backbone.transformer.balance"),
    (r"^global_(\d+)\.position", r"backbone.transformer.dpe.\1"),
    (r"^global_(\d+)", r"backbone.transformer.dec.\1"),
    (r"\.query_norm\.", ".ln_1."),
    (r"\.token_norm\.", ".ln_3."),
    (r"^local_(\d+)_(\d)\.branch_3", rf"{BLOCKS}.\1.lmhra\2.pos_embed"),
    # Transformer blocks
    (r"^attention_(\d+)\.norm", rf"{BLOCKS}.\1.ln_1"),
    (r"^attention_(\d+)", rf"{BLOCKS}.\1"),
    (r"^mlp_(\d+)", rf"{BLOCKS}.\1.mlp"),
    (r"\.qkv\.kernel", ".attn.in_proj_weight"),
    (r"\.qkv\.bias", ".attn.in_proj_bias"),
    (r"\.out\.", ".attn.out_proj."),
    (r"\.mlp\.norm", ".ln_2"),
    (r"\.mlp\.up", ".mlp.c_fc"),
    (r"\.mlp\.down", ".mlp.c_proj"),
    # MFFL
    (r"^mffl_(\d+)", rf"{BLOCKS}.\1.mffl"),
    *((rf"\.mfconv3d\.branch_{k}", f".ms_conv.{i}") for i, k in enumerate((3, 5, 7))),
    *((rf"(ms_conv\.\d|pos_embed)\.{name}", rf"\1.{i}") for i, name in enumerate(("norm", "down", "time", "up"))),
    (r"\.fstfl\.position", ".spatial_att.0"),
    (r"\.fstfl\.squeeze", ".channel_att.1"),
    (r"\.fstfl\.excite", ".channel_att.3"),
    (r"\.mffl\.shortcut", ".mffl.residual_conv"),
]
AUTHORS = Naming(_RULES, tokens=("query",))


def _export_naming(tree: Any) -> Naming:
    return mmaction_naming({".".join(path[1:]) for path in flatten_dict(tree)}) or AUTHORS


def to_torch(variables: Variables, naming: Naming | None = None) -> Tensors:
    """By default under the names that an export has, as in `from_torch`."""
    tensors, naming = {}, naming or _export_naming(variables)
    for path, value in flatten_dict(variables).items():
        variable = ".".join(path[1:])
        name, moved = naming.name(variable), np.transpose(value, torch_axes(variable, value.ndim))
        if name in tensors:
            raise UserError(f"Two of the model's tensors would be exported as {name}. Rename {'/'.join(path)}.")
        tensors[name] = np.ascontiguousarray(moved).reshape(naming.shape(variable, value.shape))
        if name.endswith("running_mean"):
            tensors[name.replace("running_mean", "num_batches_tracked")] = np.zeros((), np.int64)
    return tensors


def holds_no_weights(name: str) -> bool:
    """PyTorch also stores BatchNorm's count of batches, and an index that VideoSwin's window size determines."""
    return name.endswith(("num_batches_tracked", "relative_position_index"))


def shape_in(tensors: Tensors, name: str, rank: int, source: object) -> tuple[int, ...]:
    """The shape of a tensor that a network's sizes are read from."""
    if name not in tensors or tensors[name].ndim != rank or not tensors[name].size:
        raise UserError(
            f"{source}: {name} is missing or misshapen. `mffl convert --help` lists the networks that can be read; "
            f"its keys begin {', '.join(list(tensors)[:3])}."
        )
    return tensors[name].shape


def from_torch(tensors: Mapping[str, np.ndarray], shapes: Any, source: str, naming: Naming | None = None) -> Variables:
    """Fills the tree `shapes`. A missing, unknown, misshapen or non-finite tensor is an error that names it."""
    naming = naming or _export_naming(shapes)
    expected = {naming.name(".".join(path[1:])): (path, leaf.shape) for path, leaf in flatten_dict(shapes).items()}
    problems = [f"missing: {name}" for name in expected if name not in tensors]
    problems += [f"unknown: {name}" for name in tensors if name not in expected and not holds_no_weights(name)]
    variables = {}
    for name, (path, shape) in expected.items():
        if name not in tensors:
            continue
        variable = ".".join(path[1:])
        value, wanted = tensors[name], naming.shape(variable, shape)
        if value.shape != wanted:
            problems.append(f"misshapen: {name} is {value.shape}, not {wanted}")
        elif not np.isfinite(value).all():
            problems.append(f"not finite: {name}")
        else:
            moved = value.transpose(np.argsort(torch_axes(variable, value.ndim)).tolist())
            variables[path] = np.ascontiguousarray(moved, np.float32).reshape(shape)
    if problems:
        more = [f"and {len(problems) - 20} more"] if len(problems) > 20 else []
        raise UserError(
            "\n  ".join([f"{source} does not fit the network that its keys describe:", *problems[:20], *more])
        )
    return unflatten_dict(variables)
