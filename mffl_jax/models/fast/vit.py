"""The ViT's patches as one product, and what can be saved across its blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mffl_jax.models.fast import transformer
from mffl_jax.models.fast.folding import Affine, Linear, layer_norm, product, standardize
from mffl_jax.models.fast.runtime import Call
from mffl_jax.models.layers import INPUT_SCALINGS
from mffl_jax.models.mfflnet import MFFLNet
from mffl_jax.models.transformer import Attention, Mlp
from mffl_jax.models.uniformerv2 import GlobalBlock
from mffl_jax.models.vit import Embedding

_GREY, _SPREAD = 115, 64


def embedding(call: Call, clips: jax.Array, padding: int = 0) -> jax.Array:
    """The patches do not overlap, so their convolution is a matrix product. `padding` more tokens follow them."""
    module, params, side = call.module, call.params, call.module.patch_size
    rows, columns, pixels = clips.shape[2] // side, clips.shape[3] // side, side * side * 3
    patches = clips.reshape(-1, rows, side, columns, side * 3).swapaxes(2, 3).reshape(-1, rows * columns, pixels)
    # CLIP is sensitive to noise in the pixels. These values are exact in 16 bits, and the weights scale the rest.
    exact = ((patches.astype(jnp.float32) - _GREY) / _SPREAD).astype(module.dtype)
    mean, deviation = (255 * np.tile(v, side * side) for v in INPUT_SCALINGS[module.input_scaling])
    scaling = Affine(jnp.asarray(_SPREAD / deviation), jnp.asarray((_GREY - mean) / deviation))
    bias = jnp.zeros(module.width) if module.pre_norm else params["bias"]
    kernel, bias = Linear(params["kernel"].reshape(pixels, -1), bias).after(scaling)
    # The other tokens start as empty patches, so that no later array has to be copied to make room for them.
    x = product(jnp.pad(exact, ((0, 0), (1, padding), (0, 0))).reshape(-1, pixels), kernel)
    starts = jnp.vstack([params["class_token"], jnp.tile(bias, (rows * columns, 1))]) + params["positions"]
    x = call.runtime.pin(x.reshape(*clips.shape[:2], -1, module.width)) + jnp.pad(starts, ((0, padding), (0, 0)))
    if not module.pre_norm:
        return x
    if call.training:
        return standardize(x, jnp.float32) * params["norm"]["scale"] + params["norm"]["bias"]
    return layer_norm(x, params["norm"])


def trunk(call: Call, clips: jax.Array, train: bool = False) -> jax.Array:
    """The network as written, on tokens that are padded once and 16-bit. MFFLNet's last block skips the patches."""
    network = call.module
    length = len(call.params["embedding"]["positions"])
    padding = -length % transformer.token_multiple(call, length, network.width)

    def override(kind: type[nn.Module], name: str, function: Callable[..., Any]) -> None:
        call.overrides[kind, (*network.path, name)] = function

    def embed(inner: Call, clips: jax.Array) -> jax.Array:
        x = embedding(inner, clips, padding)
        # Later blocks amplify what is rounded early, so in training the tokens stay float32 through the first block.
        return x if train else x.astype(network.dtype)

    override(Embedding, "embedding", embed)
    override(Mlp, "mlp_0", lambda inner, x: transformer.mlp(inner, x).astype(network.dtype))
    for i in range(network.depth):
        first_only = isinstance(network, MFFLNet) and i == network.depth - 1
        override(Attention, f"attention_{i}", partial(transformer.attention, length=length, first_only=first_only))
        override(GlobalBlock, f"global_{i}", lambda inner, s, x, train: inner.as_written(s, x[:, :, :length], train))
    return call.as_written(clips, train)
