"""The networks. Each maps uint8 [B, T, H, W, 3] to float32 logits [B, K] and scales its own input."""

import dataclasses
import pkgutil
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax

from mffl_jax.errors import UserError
from mffl_jax.models.bcfsnet import DFM, WSM, BCFSNet
from mffl_jax.models.convnets import VGG16, ResNet18
from mffl_jax.models.mffl import FSTFL, MFFL, MFConv3D
from mffl_jax.models.mfflnet import MFFLNet
from mffl_jax.models.uniformerv2 import UniFormerV2
from mffl_jax.models.vit import VideoTransformer

__all__ = [
    "DFM",
    "FSTFL",
    "MFFL",
    "VGG16",
    "WSM",
    "BCFSNet",
    "MFConv3D",
    "MFFLNet",
    "ResNet18",
    "UniFormerV2",
    "VideoTransformer",
]

# Each name's file and class.
_ARCHITECTURES = {
    "mfflnet": "mfflnet:MFFLNet",
    "uniformerv2": "uniformerv2:UniFormerV2",
    "timesformer": "timesformer:TimeSformer",
    "timesformer_divided": "timesformer:DividedTimeSformer",
    "videoswin": "videoswin:VideoSwin",
    "mvitv2": "mvitv2:MViTv2",
    "i3d": "i3d:I3D",
    "bcfsnet": "bcfsnet:BCFSNet",
    "resnet18": "convnets:ResNet18",
    "vgg16": "convnets:VGG16",
    "densenet121": "keras_networks:DenseNet121",
    "resnet50": "keras_networks:ResNet50",
    "xception": "keras_networks:Xception",
    "inceptionv3": "keras_networks:InceptionV3",
    "efficientnetb0": "keras_networks:EfficientNetB0",
    "lookout": "lookout:Lookout",
}


def architecture(name: str) -> type[nn.Module]:
    if name not in _ARCHITECTURES:
        raise UserError(f"There is no model {name!r}. Choose from {', '.join(_ARCHITECTURES)}, or FILE.py:Class.")
    return pkgutil.resolve_name(f"{__name__}.{_ARCHITECTURES[name]}")


def options_of(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of an architecture, from `settings` or by default, so that a stored model needs no default."""
    fields = dataclasses.fields(architecture(name))
    apart = ("num_classes", "dtype", "block", "parent", "name")
    return {field.name: settings.get(field.name, field.default) for field in fields if field.name not in apart}


def count_parameters(variables: Mapping[str, Any]) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
