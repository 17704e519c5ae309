"""The video baselines and timm's ViTs against the libraries that define them: python -m benchmarks.references JOB

It needs torchvision, transformers, timm, einops, decord, importlib_metadata, mmengine, mmcv-lite 2.1 and mmaction2.
"""

import argparse
import dataclasses
import functools
import importlib
import itertools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import torch
from huggingface_hub import hf_hub_download

from benchmarks import formula
from mffl_jax.config import load_config
from mffl_jax.errors import UserError
from mffl_jax.training.start import starting_model
from mffl_jax.weights.convert import convert
from mffl_jax.weights.timm_vits import OPEN_CLIP_WEIGHTS, vit_options
from mffl_jax.weights.torch_names import holds_no_weights, to_torch

# A PyTorch network, and its logits for scaled clips [B, 3, T, H, W].
Reference = tuple[torch.nn.Module, Callable[[torch.Tensor], torch.Tensor]]
_CLASSES = tuple("abcd")
_IMAGENET, _KINETICS, _SYMMETRIC = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), (0.45, 0.225), (0.5, 0.5)
_HUB = {
    # timm's own name for each. Without "quickgelu" it would run OpenAI's weights with an activation they never had.
    "vit_base_patch32_clip_224.openai": "vit_base_patch32_clip_quickgelu_224.openai",
    "vit_base_patch16_clip_224.openai": "vit_base_patch16_clip_quickgelu_224.openai",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": "",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": "",
    "vit_small_patch14_dinov2.lvd142m": "",
}


@functools.cache
def import_mmaction() -> Any:
    """Without the parts that fail to import with today's PyTorch and transformers. These networks use none of them."""
    unused = {f"mmaction.models.{part}": mock.Mock(__all__=[]) for part in ("multimodal", "localizers")}
    sys.modules.update(unused, transformers=None)  # type: ignore[call-overload]
    try:
        importlib.import_module("mmengine.registry").init_default_scope("mmaction")
        return importlib.import_module("mmaction.models")
    finally:
        del sys.modules["transformers"]


def mmaction(backbone: str, head: str, features: int, **options: Any) -> Reference:
    kinds = import_mmaction()
    parts = {"backbone": getattr(kinds, backbone)(**options), "cls_head": getattr(kinds, head)(len(_CLASSES), features)}
    network = torch.nn.ModuleDict(parts)
    return network, lambda x: network["cls_head"](network["backbone"](x))


def timesformer(library: str, attention: str, width: int, depth: int, patch: int, frames: int, size: int) -> Reference:
    if library == "MMAction2":
        sizes = {"embed_dims": width, "num_heads": width // 64, "num_transformer_layers": depth, "patch_size": patch}
        options = {"num_frames": frames, "img_size": size, "attention_type": attention}
        return mmaction("TimeSformer", "TimeSformerHead", width, **sizes, **options)
    import transformers

    config = transformers.TimesformerConfig(
        **{"image_size": size, "patch_size": patch, "num_frames": frames, "attention_type": attention},
        **{"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": width // 64},
        **{"num_hidden_layers": depth, "num_labels": len(_CLASSES)},
    )
    network = transformers.TimesformerForVideoClassification(config)

    def logits(x: torch.Tensor) -> torch.Tensor:
        # Space-only, transformers classifies each frame alone. MMAction2 takes the frames' mean before the last norm.
        tokens = network(x.transpose(1, 2), output_hidden_states=True).hidden_states[-1][:, 0]
        return network.classifier(network.timesformer.layernorm(tokens.reshape(len(x), -1, width).mean(1)))

    return network, logits


def videoswin(library: str, channels: int, heads: int, stages: list[int]) -> Reference:
    all_heads = [heads * 2**stage for stage in range(4)]
    if library == "MMAction2":
        arch = {"embed_dims": channels, "depths": stages, "num_heads": all_heads}
        return mmaction("SwinTransformer3D", "I3DHead", 8 * channels, arch=arch)
    from torchvision.models.video import SwinTransformer3d

    network = SwinTransformer3d([2, 4, 4], channels, stages, all_heads, [8, 7, 7], num_classes=len(_CLASSES))
    return network, network


def mvitv2(library: str, channels: int, heads: int, stages: list[int], frames: int, size: int) -> Reference:
    if library == "MMAction2":
        openings = list(itertools.accumulate(stages))[:-1]
        arch = {"embed_dims": channels, "num_layers": sum(stages), "num_heads": heads, "downscale_indices": openings}
        return mmaction("MViT", "MViTHead", 8 * channels, arch=arch, temporal_size=frames, spatial_size=size)
    from torchvision.models.video import mvit

    blocks = []
    for stage, count in enumerate(stages):
        for stride in [2 if stage else 1] + [1] * (count - 1):
            width, kernel, keys = channels * 2**stage, [3, 3, 3], [1, 8 >> stage, 8 >> stage]
            setting = (heads * 2**stage, width // stride, width, kernel, kernel, [1, stride, stride], keys)
            blocks.append(mvit.MSBlockConfig(*setting))
    network = mvit.MViT((size, size), frames, blocks, True, False, True, True, num_classes=len(_CLASSES))
    return network, network


def i3d(channels: int, stages: list[int]) -> Reference:
    published = ((1, 1, 1), (1, 0, 1, 0), (1, 0, 1, 0, 1, 0), (0, 1, 0))
    inflate = [blocks[:count] for blocks, count in zip(published, stages, strict=True)]
    stem = {"conv1_kernel": (5, 7, 7), "conv1_stride_t": 2, "pool1_stride_t": 2, "base_channels": channels}
    return mmaction("ResNet3d", "I3DHead", 32 * channels, stage_blocks=stages, inflate=inflate, **stem)


def cases(small: bool) -> dict[str, tuple[Callable[[], Reference], Any, int, int]]:
    """By name: a maker of the reference, its input scaling, and the clips' frames and size."""
    from torchvision.models import video

    found: dict[str, Any] = {}
    for library, scaling in (("MMAction2", _SYMMETRIC), ("transformers", _KINETICS)):
        for name, attention in (("timesformer", "space_only"), ("timesformer_divided", "divided_space_time")):
            sizes = (128, 2, 8, 3, 16) if small else (768, 12, 16, 8, 224)
            found[f"{name}, {library}"] = (
                functools.partial(timesformer, library, attention, *sizes),
                scaling,
                *sizes[3:],
            )
    for library in ("MMAction2", "torchvision"):
        # The small clip shifts on every axis, needs padding, and has windows that shrink.
        swin, clip = ((8, 2, [2, 1, 1, 1]), (17, 34)) if small else ((128, 4, [2, 2, 18, 2]), (16, 224))
        found[f"videoswin, {library}"] = functools.partial(videoswin, library, *swin), _IMAGENET, *clip
    # MMAction2's tables are for longer clips than it is given, as in the paper's Table 9.
    mvit, clip = ((8, 2, [1, 1, 1, 1]), (4, 64)) if small else ((96, 1, [2, 3, 16, 3]), (16, 224))
    found["mvitv2, MMAction2"] = functools.partial(mvitv2, "MMAction2", *mvit, 2 * clip[0], clip[1]), _KINETICS, *clip
    found["mvitv2, torchvision"] = functools.partial(mvitv2, "torchvision", *mvit, *clip), _KINETICS, *clip
    resnet, clip = ((4, [1, 2, 1, 2]), (16, 32)) if small else ((64, [3, 4, 6, 3]), (32, 224))
    found["i3d, MMAction2"] = functools.partial(i3d, *resnet), _IMAGENET, *clip
    if not small:
        for make, own in ((video.mvit_v2_s, _KINETICS), (video.swin3d_t, _IMAGENET)):
            found[make.__name__] = (lambda make=make: (make(num_classes=len(_CLASSES)),) * 2), own, 16, 224
    return found


def scaled(clips: np.ndarray, mean: Any, deviation: Any) -> torch.Tensor:
    return torch.tensor((clips / 255 - mean) / deviation, dtype=torch.float32).permute(0, 4, 1, 2, 3)


def fill(network: torch.nn.Module, small: bool) -> dict[str, torch.Tensor]:
    """With the formula, or with seeded values. Neither leaves a zero, which would hide the branch behind it."""
    weights = {name: value for name, value in network.eval().state_dict().items() if not holds_no_weights(name)}
    for name, value in weights.items():
        if small:
            value.copy_(torch.tensor(formula.weight(name, tuple(value.shape))))
        else:
            value.add_(0.02 * torch.randn_like(value))
    return weights


def compare_baselines(small: bool) -> float:
    worst = 0.0
    for name, (make, scaling, frames, size) in cases(small).items():
        torch.manual_seed(0)
        network, logits = make()
        weights, clips = fill(network, small), formula.clips(frames, size)[: 2 if small else 1]
        if not small and (norms := [part for part in network.modules() if isinstance(part, torch.nn.BatchNorm3d)]):
            # With statistics that fit nothing, the logits grow to a thousand, and float32's rounding with them.
            for norm in norms:
                norm.train().momentum = 1
            logits(scaled(formula.clips(frames, size), *scaling))
            network.eval()
        expected = logits(scaled(clips, *scaling)).numpy()
        with tempfile.TemporaryDirectory() as folder:
            torch.save(network.state_dict(), file := Path(folder, "weights.pth"))
            model = convert(file, _CLASSES).model
        error = abs(jax.jit(model.spec.network().apply)(model.variables, clips) - expected).max()
        if "MMAction2" in name:
            exported = {key: value for key, value in to_torch(model.variables).items() if not holds_no_weights(key)}
            assert exported.keys() == weights.keys() and all(np.array_equal(exported[k], weights[k]) for k in weights)
        print(f"{name}: error {error:.1e} on logits up to {abs(expected).max():.2f}", flush=True)
        if small:
            print(f"  {formula.layout(weights)}", expected.astype(float).round(5).tolist())
        worst = max(worst, float(error))
    return worst


def compare_hub() -> float:
    """Real weights, through init.weights, at their own size and at others."""
    import timm

    worst = 0.0
    for repository, own_name in _HUB.items():
        for size in (224, 448 if "patch32" in repository else 336):
            file = hf_hub_download(f"timm/{repository}", OPEN_CLIP_WEIGHTS if own_name else "model.safetensors")
            source = {"pretrained": True, "pretrained_cfg_overlay": {"file": file, "custom_load": False}}
            reference = timm.create_model(own_name or repository, img_size=size, num_classes=0, **source).eval()
            settings = (f"init.weights=timm/{repository}", f"data.size={size}", "model.mffl_blocks=()")
            model = starting_model(load_config("fsvr", [f"--config.{setting}" for setting in settings]), _CLASSES)
            clips, scaling = formula.clips(1, size), [reference.pretrained_cfg[key] for key in ("mean", "std")]
            expected = reference(scaled(clips, *scaling)[:, :, 0]).numpy()
            trunk = dataclasses.replace(model.spec, classes=()).network()
            error = abs(jax.jit(trunk.apply)(model.variables, clips) - expected).max()
            print(f"{repository} at {size}: error {error:.1e} on features up to {abs(expected).max():.1f}", flush=True)
            worst = max(worst, float(error))
    return worst


def check_timm_names() -> float:
    """That each architecture whose name is accepted has the settings which that name is taken to mean."""
    import timm

    accepted = 0
    for name in timm.list_models(["vit_*", "deit*"]):
        try:
            config = {"architecture": name, "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
            ours = vit_options(name, config)
        except UserError:
            continue
        with torch.device("meta"):
            network = timm.create_model(name)
        block, accepted = network.blocks[0], accepted + 1
        theirs = {
            "heads": block.attn.num_heads,
            "quick_gelu": {"GELU": False, "QuickGELU": True}[type(block.mlp.act).__name__],
            "pre_norm": not isinstance(network.norm_pre, torch.nn.Identity),
            "epsilon": block.norm1.eps,
        }
        assert type(network) is timm.models.VisionTransformer and theirs.items() <= ours.items(), (name, theirs)
    print(f"{accepted} architectures are accepted, and each has timm's heads, activation and norms.")
    return 0.0


def record_timm() -> float:
    """Small ViTs of each kind, built for 16 pixels. The second clip's size needs their positions resampled."""
    import timm
    from timm.models.vision_transformer import checkpoint_filter_fn

    for name in (
        "vit_tiny_patch16_224",
        "vit_small_patch14_dinov2",
        "deit3_small_patch16_224",
        "vit_xsmall_patch16_clip_224",
    ):
        sizes = {"embed_dim": 24, "depth": 2, "patch_size": 4, "num_classes": 0}
        weights = fill(timm.create_model(name, img_size=16, **sizes), small=True)
        for size in (12, 24):
            network = timm.create_model(name, img_size=size, **sizes).eval()
            network.load_state_dict(checkpoint_filter_fn(weights, network))
            features = network(scaled(formula.clips(1, size), *_IMAGENET)[:, :, 0])
            print(name, size, formula.layout(weights), features[0, :4].double().numpy().round(5).tolist())
    return 0.0


def main() -> None:
    jobs = {
        "small": lambda: compare_baselines(small=True),
        "full": lambda: compare_baselines(small=False),
        "hub": compare_hub,
        "timm-names": check_timm_names,
        "timm-small": record_timm,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs, help="the small jobs print the numbers that the tests hold")
    with torch.no_grad(), jax.default_matmul_precision("highest"):
        sys.exit(not jobs[parser.parse_args().job]() <= 1e-4)


if __name__ == "__main__":
    main()
