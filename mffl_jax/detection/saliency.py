"""Where the model looked: how much each position's late features, against average ones, favour the label."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from mffl_jax import devices
from mffl_jax.detection.detector import Detector, Result


def heat_mapper(detector: Detector) -> Callable[[Result], np.ndarray]:
    """A function from a result to the evidence for its label, as an [h, w] map from 0 to 1 over its tile."""
    network, variables = detector.spec.network(), devices.local_copy(detector.classifier.variables)

    @jax.jit
    def heat(variables: dict, clip: jax.Array, label: int) -> jax.Array:
        _, marked = network.apply(variables, clip[None], mutable=["intermediates", "perturbations"])

        def lead(perturbations: dict) -> jax.Array:
            logits = network.apply(variables | {"perturbations": perturbations}, clip[None], mutable=["intermediates"])[
                0
            ][0]
            return logits[label] - logits.mean()

        (features,) = marked["intermediates"]["features"]
        # Against the frame's mean: a LayerNorm follows, so the features' own product with their gradient is zero.
        features -= features.mean(axis=(-3, -2), keepdims=True)
        evidence = jnp.maximum((features * jax.grad(lead)(marked["perturbations"])["features"]).sum(-1), 0)
        evidence = evidence.reshape(-1, *evidence.shape[-2:]).mean(0)
        return evidence / jnp.maximum(evidence.max(), 1e-12)

    return lambda result: np.asarray(heat(variables, result.clip, detector.spec.classes.index(result.label)))
