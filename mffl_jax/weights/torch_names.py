"""The table between this project's variables and the tensors of MMAction2 and the MFFLNet authors' code."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mffl_jax.errors import UserError
from mffl_jax.weights.spec import Variables

BLOCKS = "backbone.transformer.resblocks"

# Each rule rewrites the dotted path that the rules above it left. Paths that none matches keep their own name.
_RULES = [
    (r"^embedding\.kernel", "backbone.conv1.weight"),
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
    # Leaves
    (r"\.(kernel|scale)$", ".weight"),
    (r"\.mean$", ".running_mean"),
    (r"\.variance$", ".running_var"),
]


def torch_name(path: tuple[str, ...]) -> str:
    """`path` starts with the Flax collection."""
    name = ".".join(path[1:])
    for pattern, replacement in _RULES:
        name = re.sub(pattern, replacement, name)
    return name


def _torch_axes(path: tuple[str, ...], rank: int) -> tuple[int, ...]:
    """Flax's kernels are (..., in, out) and PyTorch's are (out, in, ...)."""
    return (rank - 1, rank - 2, *range(rank - 2)) if path[-1] == "kernel" and rank > 1 else tuple(range(rank))


def _torch_shape(path: tuple[str, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, 1, *shape) if path[1:] == ("query",) else tuple(shape[axis] for axis in _torch_axes(path, len(shape)))


def to_torch(variables: Variables) -> dict[str, np.ndarray]:
    tensors = {}
    for path, value in flatten_dict(variables).items():
        name, moved = torch_name(path), np.transpose(value, _torch_axes(path, value.ndim))
        if name in tensors:
            raise UserError(f"Two of the model's tensors would be exported as {name}. Rename {'/'.join(path)}.")
        tensors[name] = np.ascontiguousarray(moved).reshape(_torch_shape(path, value.shape))
        if name.endswith("running_mean"):
            tensors[name.replace("running_mean", "num_batches_tracked")] = np.zeros((), np.int64)
    return tensors


def from_torch(tensors: Mapping[str, np.ndarray], shapes: Any, source: str) -> Variables:
    """Fills the tree `shapes`. A missing, unknown, misshapen or non-finite tensor is an error that names it."""
    expected = {torch_name(path): (path, leaf.shape) for path, leaf in flatten_dict(shapes).items()}
    problems = [f"missing: {name}" for name in expected if name not in tensors]
    problems += [
        f"unknown: {name}" for name in tensors if name not in expected and not name.endswith("num_batches_tracked")
    ]
    variables = {}
    for name, (path, shape) in expected.items():
        if name not in tensors:
            continue
        value, wanted = tensors[name], _torch_shape(path, shape)
        if value.shape != wanted:
            problems.append(f"misshapen: {name} is {value.shape}, not {wanted}")
        elif not np.isfinite(value).all():
            problems.append(f"not finite: {name}")
        else:
            moved = value.transpose(np.argsort(_torch_axes(path, value.ndim)))
            variables[path] = np.ascontiguousarray(moved, np.float32).reshape(shape)
    if problems:
        more = [f"and {len(problems) - 20} more"] if len(problems) > 20 else []
        raise UserError(
            "\n  ".join([f"{source} does not fit the network that its keys describe:", *problems[:20], *more])
        )
    return unflatten_dict(variables)
