"""A clip's embedding: what the network's head is given."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from mffl_jax.errors import UserError
from mffl_jax.inference.classifier import Classifier


def make_embedding(classifier: Classifier) -> Callable[[np.ndarray], jax.Array]:
    """uint8 [N, T, size, size, 3] -> [N, C]. The head is the module named so, or else the last Dense layer."""

    @jax.jit
    def embed(variables: Any, clips: jax.Array) -> jax.Array:
        given: dict[bool, jax.Array] = {}

        def note(call: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
            is_head = context.module.path == ("head",)
            if context.method_name == "__call__" and (is_head or isinstance(context.module, nn.Dense)):
                given[is_head] = args[0]
            return call(*args, **kwargs)

        with nn.intercept_methods(note):
            classifier.spec.network(classifier.runtime.dtype).apply(variables, clips, False)
        if not given:
            raise UserError("This network has no Dense layer and no module named head, so it has no embedding.")
        features = given[max(given)].astype(jnp.float32)
        return features.reshape(len(clips), -1, features.shape[-1]).mean(axis=1)

    return lambda clips: embed(classifier.variables, clips)
