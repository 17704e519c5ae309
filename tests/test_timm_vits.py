"""init.weights with a hub name, against a folder that stands in for the hub."""

import json

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from benchmarks import formula
from mffl_jax.config import load_config
from mffl_jax.errors import UserError
from mffl_jax.training.start import starting_model
from mffl_jax.weights.convert import convert
from mffl_jax.weights.torch_names import to_torch
from tests.support import CLASSES, OWN, apply, random_model, spec_of

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
# From `python -m benchmarks.references timm-small`: timm's names and shapes at 16 pixels, then another size, and
# timm's first features at that size.
RECORDED = {
    "vit_tiny_patch16_224": ("1ab10ca8", 24, [-1.89, -1.47932, -0.86883, -0.52007]),
    "vit_small_patch14_dinov2": ("9ed639cf", 12, [-1.50337, -1.60632, -0.81212, -0.82663]),
    "deit3_small_patch16_224": ("527c3951", 24, [-1.88419, -1.73586, -0.35772, -0.50445]),
    "vit_xsmall_patch16_clip_224": ("52b21ef4", 12, [-1.27426, 0.62953, -0.57973, -0.78266]),
}


def timm_tensors(architecture):
    layers = {
        "patch_embed.proj": (24, 3, 4, 4),
        "norm": (24,),
        **({"norm_pre": (24,)} if "clip" in architecture else {}),
    }
    shapes = {"cls_token": (1, 1, 24), "pos_embed": (1, 16 if "deit3" in architecture else 17, 24)}
    for block in ("blocks.0", "blocks.1"):
        own = {"norm1": (24,), "norm2": (24,), "attn.qkv": (72, 24), "attn.proj": (24, 24)}
        layers |= {f"{block}.{name}": s for name, s in (own | {"mlp.fc1": (96, 24), "mlp.fc2": (24, 96)}).items()}
        if "deit3" in architecture or "dinov2" in architecture:
            shapes |= {f"{block}.ls1.gamma": (24,), f"{block}.ls2.gamma": (24,)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    if "clip" in architecture:
        del shapes["patch_embed.proj.bias"]
    return {name: formula.weight(name, shape) for name, shape in shapes.items()}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a run from the repository whose files are in `tmp_path`."""

    def download(repository, name, revision):
        return (tmp_path / name).resolve(strict=True)

    def run(architecture, *settings, tag="a_ft_in1k", **config):
        (tmp_path / "config.json").write_text(
            json.dumps({"architecture": architecture, "pretrained_cfg": IMAGENET} | config)
        )
        settings = (f"init.weights=timm/{architecture}.{tag}", "model.mffl_blocks=()", "data.size=16", *settings)
        return starting_model(load_config("finetune", [f"--config.{setting}" for setting in settings]), CLASSES)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setenv("MFFL_CACHE_DIR", str(tmp_path / "cache"))
    return run


@pytest.mark.parametrize("architecture", RECORDED)
def test_a_timm_vit_gives_timms_features_at_another_size(tmp_path, start, architecture):
    (layout, size, features), tensors = RECORDED[architecture], timm_tensors(architecture)
    assert formula.layout(tensors) == layout
    head = {"head.weight": np.ones((5, 24), np.float32), "head.bias": np.ones(5, np.float32)}
    safetensors.numpy.save_file(tensors | head, tmp_path / "model.safetensors")
    model = start(architecture, f"data.size={size}")
    trunk, clips = model.spec.network().clone(num_classes=0), formula.clips(1, size)
    outputs = jax.jit(lambda *arguments: [apply(trunk, as_written, *arguments) for as_written in (True, False)])
    for output in outputs(model.variables, clips):
        np.testing.assert_allclose(output[0, :4], features, atol=2e-5)


@pytest.mark.parametrize("quick_gelu", [True, False])
def test_an_openclip_repository_gives_its_patch_size_and_its_activation(tmp_path, start, quick_gelu):
    source = random_model(spec_of(classes=(), width=24, depth=1, patch_size=8, mffl_blocks=()))
    tensors = {
        name.replace("backbone.transformer.norm", "visual.ln_post").replace("backbone.", "visual."): value
        for name, value in to_torch(source.variables).items()
    }
    safetensors.numpy.save_file(tensors, tmp_path / "open_clip_model.safetensors")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": {"quick_gelu": quick_gelu}}))
    options = start("vit_base_patch32_clip_224", tag="openai").spec.options
    assert [options[field] for field in ("patch_size", "heads", "quick_gelu")] == [8, 12, quick_gelu]


def test_a_size_that_was_chosen_is_never_changed_to_fit(tmp_path, start):
    safetensors.numpy.save_file(timm_tensors("vit"), tmp_path / "model.safetensors")
    for setting, message in (("model.patch_size=16", "model.patch_size=4"), ("model.heads=12", "Set model.heads=3")):
        with pytest.raises(UserError, match=message):
            start("vit_tiny_patch16_224", setting)
    with pytest.raises(UserError, match=r"model\.patch_size=4"):
        start("vit_tiny_patch16_224", "model.patch_size=16", f"model.block={OWN}:Block")
    with pytest.raises(UserError, match="Give its hub name"):
        convert(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("architecture", "config", "message"),
    [
        ("resnet18", {}, "its architecture, resnet18, is not built"),
        ("vit_base_patch16_siglip_224", {}, "is not built"),
        ("vit_small_patch14_reg4_dinov2", {}, "is not built"),
        ("deit_base_distilled_patch16_224", {}, "is not built"),
        ("vit_base_patch16_224", {"global_pool": "avg"}, "pools its tokens by 'avg'"),
        ("vit_base_patch16_224", {"model_args": {"num_heads": 6}}, "changes its architecture"),
        ("vit_base_patch16_224", {"pretrained_cfg": {"mean": [0, 0, 0], "std": [1, 1, 1]}}, "scales its input"),
        ("vit_base_patch16_224", {}, "Could not download model.safetensors from https://huggingface.co/timm/vit_base"),
    ],
)
def test_any_other_repository_is_refused_by_name_and_leaves_nothing(tmp_path, start, architecture, config, message):
    with pytest.raises(UserError, match=message):
        start(architecture, **config)
    assert not list(tmp_path.glob("cache/models/*"))
