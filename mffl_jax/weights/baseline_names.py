"""The tables between the video baselines' variables and each library's tensors."""

from collections.abc import Collection

from mffl_jax.weights.naming import Naming

MMACTION = "MMAction2"
_HEAD = (r"^head\.", "cls_head.fc_cls.")
_TIMESFORMER_TOKENS = ("embedding.class_token", "embedding.positions", "frame_positions")
_LAYER, _ENCODER = r"backbone.transformer_layers.layers.\1", r"timesformer.encoder.layer.\1"


def _mmaction_timesformer(*own: tuple[str, str]) -> Naming:
    rules = [
        (r"^embedding\.(kernel|bias)", r"backbone.patch_embed.projection.\1"),
        (r"^embedding\.class_token", "backbone.cls_token"),
        (r"^embedding\.positions", "backbone.pos_embed"),
        (r"^frame_positions", "backbone.time_embed"),
        *own,
        (r"^mlp_(\d+)\.up", rf"{_LAYER}.ffns.0.layers.0.0"),
        (r"^mlp_(\d+)\.down", rf"{_LAYER}.ffns.0.layers.1"),
        (r"\.qkv\.kernel", ".attn.in_proj_weight"),
        (r"\.qkv\.bias", ".attn.in_proj_bias"),
        (r"\.out\.", ".attn.out_proj."),
        (r"^norm\.", "backbone.norm."),
        _HEAD,
    ]
    return Naming(rules, _TIMESFORMER_TOKENS, flat_patches=True)


_SPACE_ONLY = _mmaction_timesformer(
    (r"^attention_(\d+)\.norm", rf"{_LAYER}.norms.0"),
    (r"^attention_(\d+)", rf"{_LAYER}.attentions.0"),
    (r"^mlp_(\d+)\.norm", rf"{_LAYER}.norms.1"),
)
_DIVIDED = _mmaction_timesformer(
    (r"^temporal_(\d+)\.gate", rf"{_LAYER}.attentions.0.temporal_fc"),
    (r"^temporal_(\d+)", rf"{_LAYER}.attentions.0"),
    (r"^attention_(\d+)", rf"{_LAYER}.attentions.1"),
    (r"^mlp_(\d+)\.norm", rf"{_LAYER}.ffns.0.norm"),
)
_TRANSFORMERS = Naming(
    [
        (r"^embedding\.(kernel|bias)", r"timesformer.embeddings.patch_embeddings.projection.\1"),
        (r"^embedding\.class_token", "timesformer.embeddings.cls_token"),
        (r"^embedding\.positions", "timesformer.embeddings.position_embeddings"),
        (r"^frame_positions", "timesformer.embeddings.time_embeddings"),
        (r"^temporal_(\d+)\.norm", rf"{_ENCODER}.temporal_layernorm"),
        (r"^temporal_(\d+)\.gate", rf"{_ENCODER}.temporal_dense"),
        (r"^temporal_(\d+)", rf"{_ENCODER}.temporal_attention"),
        (r"^attention_(\d+)\.norm", rf"{_ENCODER}.layernorm_before"),
        (r"^attention_(\d+)", rf"{_ENCODER}.attention"),
        (r"\.qkv\.", ".attention.qkv."),
        (r"\.out\.", ".output.dense."),
        (r"^mlp_(\d+)\.norm", rf"{_ENCODER}.layernorm_after"),
        (r"^mlp_(\d+)\.up", rf"{_ENCODER}.intermediate.dense"),
        (r"^mlp_(\d+)\.down", rf"{_ENCODER}.output.dense"),
        (r"^norm\.", "timesformer.layernorm."),
        (r"^head\.", "classifier."),
    ],
    _TIMESFORMER_TOKENS,
    flat_patches=True,
)

# Inside a block of VideoSwin or MViTv2.
_BLOCK = [(r"\.mlp\.norm\.", ".norm2."), (r"(\d)\.norm\.", r"\1.norm1."), (r"\.qkv\.", ".attn.qkv.")]
_MMACTION_LAYERS = [(r"\.out\.", ".attn.proj."), (r"\.mlp\.up", ".mlp.fc1"), (r"\.mlp\.down", ".mlp.fc2")]
_TORCHVISION_MLP = [(r"\.mlp\.up", ".mlp.0"), (r"\.mlp\.down", ".mlp.3")]
_SWIN = [
    (r"^stem\.", "patch_embed.proj."),
    (r"^stem_norm", "patch_embed.norm"),
    (r"\.offsets$", ".attn.relative_position_bias_table"),
    (r"\.reduce\.", ".reduction."),
]
_MMACTION_ENDS = [(r"^norm\.", "norm3."), (r"^(?!head\.)", "backbone."), _HEAD]

_MMACTION_SWIN = Naming(
    [
        *((f"^merge_{stage}", f"layers.{stage - 1}.downsample") for stage in (1, 2, 3)),
        (r"^block_(\d)_(\d+)", r"layers.\1.blocks.\2"),
        *(_SWIN + _BLOCK + _MMACTION_LAYERS + _MMACTION_ENDS),
    ]
)
_TORCHVISION_SWIN = Naming(
    [
        *(_SWIN + _BLOCK + _TORCHVISION_MLP),
        (r"\.out\.", ".attn.proj."),
        (r"^(merge_\d)\.norm1", r"\1.norm"),
        *((f"^merge_{stage}", f"features.{2 * stage - 1}") for stage in (1, 2, 3)),
        *((f"^block_{stage}_", f"features.{2 * stage}.") for stage in range(4)),
    ]
)

_MVIT = [(r"^block_", "blocks."), (r"\.offsets_", ".attn.rel_pos_")]
_MMACTION_MVIT = Naming(
    [
        (r"^stem", "patch_embed.projection"),
        (r"^class_token", "cls_token"),
        (r"\.(q|k|v)(?:uery|ey|alue)_(pool|norm)", r".attn.\2_\1"),
        (r"\.shortcut", ".proj"),
        *(_MVIT + _BLOCK + _MMACTION_LAYERS + _MMACTION_ENDS),
    ],
    tokens=("class_token",),
)
_TORCHVISION_MVIT = Naming(
    [
        (r"^stem", "conv_proj"),
        (r"^class_token", "pos_encoding.class_token"),
        (r"\.(q|k|v)(?:uery|ey|alue)_pool", r".attn.pool_\1.pool"),
        (r"\.(q|k|v)(?:uery|ey|alue)_norm", r".attn.pool_\1.norm_act.0"),
        (r"\.shortcut", ".project"),
        (r"\.out\.", ".attn.project.0."),
        (r"^head\.", "head.1."),
        *(_MVIT + _BLOCK + _TORCHVISION_MLP),
    ]
)

_I3D = Naming(
    [
        (r"^stem", "backbone.conv1"),
        *((f"^block_{stage}_", f"backbone.layer{stage + 1}.") for stage in range(4)),
        *((rf"\.{name}\.", f".conv{i}.") for i, name in enumerate(("time", "space", "widen"), 1)),
        (r"\.shortcut\.", ".downsample."),
        (r"\.norm\.", ".bn."),
        _HEAD,
    ]
)

NAMINGS = {
    # The divided network has every tensor of the space-only one, so it is looked for first.
    "timesformer_divided": {MMACTION: _DIVIDED, "transformers": _TRANSFORMERS},
    "timesformer": {MMACTION: _SPACE_ONLY, "transformers": _TRANSFORMERS},
    "videoswin": {MMACTION: _MMACTION_SWIN, "torchvision": _TORCHVISION_SWIN},
    "mvitv2": {MMACTION: _MMACTION_MVIT, "torchvision": _TORCHVISION_MVIT},
    "i3d": {MMACTION: _I3D},
}
# A variable whose name in a file tells the network and the library.
LANDMARKS = {
    "timesformer_divided": "temporal_0.gate.kernel",
    "timesformer": "attention_0.qkv.kernel",
    "videoswin": "block_0_0.offsets",
    "mvitv2": "block_0.offsets_t",
    "i3d": "block_0_0.time.conv.kernel",
}


def mmaction_naming(variables: Collection[str]) -> Naming | None:
    """For the baseline that has these variables, if any does."""
    # A ViT is MMAction2's TimeSformer only with a bias on its patches, and without the parts of another network.
    if "attention_0.qkv.kernel" in variables and (
        "embedding.bias" not in variables or any(variable.startswith(("mffl_", "global_")) for variable in variables)
    ):
        return None
    return next((NAMINGS[name][MMACTION] for name, landmark in LANDMARKS.items() if landmark in variables), None)
