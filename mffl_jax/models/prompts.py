"""CLIP's text tower, and the default model's head: text prompts judge the scene, and a finder looks for flames."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mffl_jax.models.layers import NORMAL, ZEROS, layer_norm
from mffl_jax.models.transformer import Attention, Mlp

_EMBEDDING_WIDTH = 512
_LOGIT_SCALE = 100.0
MEMORY_SLOTS = 256
# A remembered shift falls to a third at this cosine distance: past other frames of a scene, and short of a fire in it.
REACH = {"scene_memory": 0.06, "patch_memory": 0.2}


class TextTower(nn.Module):
    """Token ids [N, L] -> embeddings [N, 512], not scaled to unit length."""

    vocabulary: int = 49408
    context: int = 77
    width: int = 512
    depth: int = 12
    heads: int = 8

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = jnp.asarray(self.param("words", NORMAL, (self.vocabulary, self.width)))[tokens]
        x += self.param("positions", NORMAL, (self.context, self.width))[: tokens.shape[1]]
        for block in range(self.depth):
            x = Attention(self.heads, causal=True, name=f"attention_{block}")(x)
            x = Mlp(name=f"mlp_{block}")(x)
        # The end token has the highest id, and argmax finds the first.
        ends = layer_norm(x[jnp.arange(len(x)), tokens.argmax(axis=1)])
        return ends @ self.param("projection", NORMAL, (self.width, _EMBEDDING_WIDTH))


class Finder(nn.Module):
    """Standardised patch tokens [..., C] -> the log-odds [..., classes] that each patch shows a class."""

    classes: int

    @nn.compact
    def __call__(self, patches: jax.Array) -> jax.Array:
        hidden = nn.gelu(nn.Dense(64, name="hidden")(patches.astype(jnp.float32)))
        return nn.Dense(self.classes, kernel_init=ZEROS, bias_init=nn.initializers.constant(-6), name="out")(hidden)


class Memory(nn.Module):
    """What `mffl teach` adds. Features [..., C] that are like a remembered one get its shift of the log-odds."""

    classes: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        keys = self.param("keys", ZEROS, (MEMORY_SLOTS, features.shape[-1]))
        return likeness(features, keys, str(self.name)) @ self.param("shifts", ZEROS, (MEMORY_SLOTS, self.classes))


def likeness(features: Any, keys: Any, memory: str) -> jax.Array:
    """[..., C] and unit keys [N, C] -> [..., N], from 1 for the key itself down to 0."""
    return jnp.exp((_unit(features) @ keys.T - 1) / REACH[memory])


class PromptHead(nn.Module):
    """Frame features [B, T, C], and perhaps patches [B, T, H, W, C] -> logits [B, K]. Class 0 is the quiet one."""

    prompts_per_class: tuple[int, ...]

    @nn.compact
    def __call__(self, features: jax.Array, patches: jax.Array | None = None) -> jax.Array:
        projection = self.param("projection", NORMAL, (features.shape[-1], _EMBEDDING_WIDTH))
        prompts = self.param("prompts", NORMAL, (sum(self.prompts_per_class), _EMBEDDING_WIDTH))
        embedding = features @ projection
        similarity = _LOGIT_SCALE * _unit(embedding) @ _unit(prompts).T  # [B, T, prompts]
        # A class is present if any of its prompts fits, so they are pooled by a soft maximum, not a mean.
        by_class = jnp.split(similarity, np.cumsum(self.prompts_per_class)[:-1], axis=-1)
        scores = jnp.stack([nn.logsumexp(part, axis=-1) for part in by_class], axis=-1)  # [B, T, K]
        odds = scores - scores[..., :1]
        if patches is not None:
            hazards, patches = len(self.prompts_per_class) - 1, jax.nn.standardize(patches.astype(jnp.float32))
            by_scene = odds[..., 1:] + Memory(hazards, name="scene_memory")(embedding)
            by_patch = Finder(hazards, name="finder")(patches) + Memory(hazards, name="patch_memory")(patches)
            self.sow("judges", "odds", (by_scene, by_patch))
            self.sow("evidence", "map", _with_quiet_class(nn.sigmoid(by_patch).max(axis=1)))
            scales = self.param("calibration", nn.initializers.ones, (4, hazards))
            odds = _with_quiet_class(either(by_scene, nn.logsumexp(by_patch, axis=(2, 3)), scales))
        # Averaging the frames' odds against the quiet class lets one frame with a fire outweigh those without.
        return nn.logsumexp(odds, axis=1)


def either(by_scene: jax.Array, by_patches: jax.Array, calibration: jax.Array) -> jax.Array:
    """Adds the odds of two judges, each under its own temperature and offset, so that neither can silence the other."""
    scene_slope, scene_offset, patch_slope, patch_offset = jnp.split(calibration, 4)
    return jnp.logaddexp(scene_slope * by_scene + scene_offset, patch_slope * by_patches + patch_offset)


def _with_quiet_class(x: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.zeros_like(x[..., :1]), x], axis=-1)


def _unit(x: jax.Array) -> jax.Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)
