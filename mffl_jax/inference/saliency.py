"""Where the model looked: how much each position's late features, against average ones, favour the label."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mffl_jax import devices
from mffl_jax.inference.classifier import Classifier
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.forms import PORTABLE
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.models.transformer import Attention


def make_saliency(classifier: Classifier) -> Callable[[np.ndarray, int], np.ndarray]:
    """A function from a clip and a class to the evidence for that class, as an [h, w] map from 0 to 1."""
    network, runtime = classifier.spec.network(), Runtime(forms=classifier.runtime.forms & PORTABLE)

    def run(variables: Any, clip: jax.Array, nudges: dict[int, jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
        """The logits, and each map [..., h, w, C] that the network makes, to which `nudges` are added."""
        maps: list[jax.Array] = []

        def mark(features: jax.Array) -> jax.Array:
            maps.append(features)
            return features + nudges.get(len(maps) - 1, 0)

        def tap(call: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
            if isinstance(context.module, Attention):
                # A ViT's last map is the patches that enter its last block.
                x, side = args[0], math.isqrt(args[0].shape[-2] - 1)
                patches = mark(x[..., 1:, :].reshape(*x.shape[:-2], side, side, -1))
                return call(x.at[..., 1:, :].set(patches.reshape(*x.shape[:-2], side * side, -1)))
            y = call(*args, **kwargs)
            is_map = isinstance(y, jax.Array) and y.ndim > 3 and y.shape[-2] == y.shape[-3] > 1
            return mark(y) if is_map and not hasattr(network, "heads") else y

        with nn.intercept_methods(tap):
            return switch.apply(runtime, network, variables, clip[None], False)[0], maps

    @jax.jit
    def heat(variables: Any, clip: jax.Array, label: int) -> jax.Array:
        shapes = jax.eval_shape(lambda: run(variables, clip, {})[1])
        if not shapes:
            return jnp.ones((1, 1))

        def lead(nudge: jax.Array) -> tuple[jax.Array, jax.Array]:
            logits, maps = run(variables, clip, {len(shapes) - 1: nudge})
            return logits[label] - logits.mean(), maps[-1]

        gradient, features = jax.grad(lead, has_aux=True)(jnp.zeros_like(shapes[-1]))
        # Against the frame's mean: a LayerNorm follows, so the features' own product with their gradient is zero.
        features -= features.mean(axis=(-3, -2), keepdims=True)
        evidence = jnp.maximum((features * gradient).sum(-1), 0)
        evidence = evidence.reshape(-1, *evidence.shape[-2:]).mean(0)
        return evidence / jnp.maximum(evidence.max(), 1e-6)

    return lambda clip, label: np.asarray(heat(devices.local_copy(classifier.variables), clip, label))
