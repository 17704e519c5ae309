"""AdamW and its schedule, as MMAction2 ran them for the paper."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import path_aware_map
from ml_collections import ConfigDict

from mffl_jax.errors import UserError
from mffl_jax.training.start import is_trunk


def rate_schedule(train: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    """Linear from the floor to the peak, then a cosine back to the floor."""
    total = train.epochs * steps_per_epoch
    # A run shorter than its warm-up would never reach its rate, so it keeps the paper's proportion instead.
    warmup = round(train.warmup_epochs * steps_per_epoch) if train.warmup_epochs < train.epochs else total // 6
    peak, floor = train.learning_rate, train.rate_floor

    def rate(step: Any) -> jax.Array:
        rising = step / max(warmup - 1, 1)
        falling = (1 + jnp.cos(jnp.pi * (step - warmup) / max(total - warmup, 1))) / 2
        return peak * (floor + (1 - floor) * jnp.where(step < warmup, rising, falling))

    return rate


def rate_shares(params: Any, decay: float) -> dict[str, float]:
    """Of the rate, by module. New layers take all of it, the top block `decay`, and so on down to the embedding."""
    blocks = {name: int(found[1]) for name in params if (found := re.fullmatch(r"(?:attention|mlp)_(\d+)", name))}
    if not blocks:
        raise UserError("train.layer_decay is for a ViT's numbered blocks, and this network has none.")
    depth = max(blocks.values()) + 1
    below_top = {name: depth - block for name, block in blocks.items()} | {"embedding": depth + 1}
    return {name: decay ** below_top.get(name, int(is_trunk(name))) for name in params}


def adamw_direction(weight_decay: float) -> optax.GradientTransformation:
    """AdamW's update before it is multiplied by the rate."""
    return optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(weight_decay, decays))


def global_norm(grads: Any) -> jax.Array:
    """The vectors are joined first: on a GPU each of those hundreds would take a kernel of its own."""
    leaves = jax.tree.leaves(grads)
    vectors = jnp.concatenate([jnp.zeros(0), *(x for x in leaves if x.ndim == 1)])
    return optax.tree.norm([vectors, *(x for x in leaves if x.ndim != 1)])


def decays(params: Any) -> Any:
    """All but norms and biases. The packed q, k, v bias decays, because PyTorch does not name it `bias`."""
    return path_aware_map(lambda path, _: path[-1] not in ("scale", "bias") or path[-2:] == ("qkv", "bias"), params)
