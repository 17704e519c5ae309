"""timm's ViTs, from the files of their hub repositories. One that this project would not compute exactly is refused."""

import dataclasses
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mffl_jax import models
from mffl_jax.errors import UserError
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.models.layers import INPUT_SCALINGS
from mffl_jax.weights.convert import convert
from mffl_jax.weights.folder import Model
from mffl_jax.weights.naming import Naming
from mffl_jax.weights.spec import ModelSpec
from mffl_jax.weights.torch_files import read_tensors
from mffl_jax.weights.torch_names import Tensors, from_torch, shape_in

OPEN_CLIP_WEIGHTS = "open_clip_model.safetensors"
# No file records the heads, nor the norms' epsilon, so only architectures whose names tell them are taken.
_HEADS = {"tiny": 3, "xsmall": 4, "small": 6, "medium": 8, "betwixt": 10, "base": 12, "large": 16, "huge": 16}
_ARCHITECTURE = re.compile(
    rf"(?:vit|deit3?)_(?P<size>{'|'.join(_HEADS)})_patch\d+(?P<clip>_clip)?(?P<quick>_quickgelu)?_(?:\d+|dinov2)"
)
_NAMING = Naming(
    [
        (r"^embedding\.(kernel|bias)", r"patch_embed.proj.\1"),
        (r"^embedding\.class_token", "cls_token"),
        (r"^embedding\.positions", "pos_embed"),
        (r"^embedding\.norm", "norm_pre"),
        (r"^attention_(\d+)\.norm", r"blocks.\1.norm1"),
        (r"^attention_(\d+)\.qkv", r"blocks.\1.attn.qkv"),
        (r"^attention_(\d+)\.out", r"blocks.\1.attn.proj"),
        (r"^mlp_(\d+)\.norm", r"blocks.\1.norm2"),
        (r"^mlp_(\d+)\.up", r"blocks.\1.mlp.fc1"),
        (r"^mlp_(\d+)\.down", r"blocks.\1.mlp.fc2"),
    ],
    tokens=("embedding.class_token", "embedding.positions"),
    flat_patches=True,
)


def timm_trunk(repository: str, fetch: Callable[[str], Path]) -> Model:
    """`fetch` gives a file of the repository. The weights are asked for last, after anything that would refuse them."""
    config = _read_json(fetch("config.json"))
    options = vit_options(repository, config)
    # timm fine-tuned some CLIP towers itself. The others are stored as OpenCLIP stores them, with their own settings.
    if options["pre_norm"] and "_ft_" not in repository:
        settings = _read_json(fetch("open_clip_config.json")).get("model_cfg", {})
        options["quick_gelu"] = bool(settings.get("quick_gelu"))
        model = convert(fetch(OPEN_CLIP_WEIGHTS)).model
        return Model(dataclasses.replace(model.spec, options=model.spec.options | options), model.variables)
    return _from_timm(repository, read_tensors(fetch("model.safetensors"))[0], options)


def vit_options(repository: str, config: dict[str, Any]) -> dict[str, Any]:
    """What the weights' shapes do not tell, from timm's config.json."""

    def refusal(reason: str) -> UserError:
        return UserError(
            f"{repository} cannot be used, as {reason}. init.weights takes timm's plain ViT, DeiT, DINOv2 and CLIP "
            "models, such as timm/vit_base_patch32_clip_224.openai."
        )

    architecture = _ARCHITECTURE.fullmatch(str(config.get("architecture")))
    if not architecture:
        raise refusal(f"its architecture, {config.get('architecture')}, is not built here")
    if config.get("model_args"):
        raise refusal(f"it changes its architecture with {config['model_args']}")
    if config.get("global_pool", "token") != "token":
        raise refusal(f"it pools its tokens by {config['global_pool']!r}, not by the class token")
    scaling = tuple(tuple(config.get("pretrained_cfg", {}).get(key, ())) for key in ("mean", "std"))
    if not (names := [name for name, known in INPUT_SCALINGS.items() if known == scaling]):
        raise refusal(f"it scales its input with a mean of {scaling[0]} and a deviation of {scaling[1]}")
    return {
        "heads": _HEADS[architecture["size"]],
        "input_scaling": names[0],
        "quick_gelu": bool(architecture["quick"]),
        "pre_norm": bool(architecture["clip"]),
        "epsilon": 1e-5 if architecture["clip"] else 1e-6,
    }


def _from_timm(repository: str, stored: Tensors, options: dict[str, Any]) -> Model:
    tensors = {name: value for name, value in stored.items() if name not in ("head.weight", "head.bias")}
    width, _, _, patch_size = shape_in(tensors, "patch_embed.proj.weight", 4, repository)
    depth = sum(bool(re.fullmatch(r"blocks\.\d+\.norm1\.weight", name)) for name in tensors)
    for block in range(depth):
        _fold_layer_scale(tensors, f"blocks.{block}.ls1.gamma", f"blocks.{block}.attn.proj")
        _fold_layer_scale(tensors, f"blocks.{block}.ls2.gamma", f"blocks.{block}.mlp.fc2")
    rows = shape_in(tensors, "pos_embed", 3, repository)[1]
    if (side := math.isqrt(rows)) ** 2 == rows:
        # DeiT III gives its class token no position.
        tensors["pos_embed"] = np.pad(tensors["pos_embed"], ((0, 0), (1, 0), (0, 0)))
    options = options | {"width": width, "depth": depth, "patch_size": patch_size, "mffl_blocks": ()}
    spec = ModelSpec(
        "mfflnet", models.options_of("mfflnet", options), (), Preprocessing(16, side * patch_size, "crop", 2)
    )
    return Model(spec, from_torch(tensors, spec.shapes(), repository, _NAMING))


def _fold_layer_scale(tensors: Tensors, scale: str, layer: str) -> None:
    """LayerScale multiplies each of a layer's outputs, which the layer's own weights can do."""
    weight, bias = f"{layer}.weight", f"{layer}.bias"
    if (
        tensors.keys() >= {scale, weight, bias}
        and tensors[scale].shape == tensors[bias].shape == tensors[weight].shape[:1]
    ):
        gamma = tensors.pop(scale).astype(np.float32)
        tensors[weight], tensors[bias] = gamma[:, None] * tensors[weight], gamma * tensors[bias]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it, and it is downloaded again.") from error
