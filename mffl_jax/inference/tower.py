"""What the default model's head is given: CLIP's feature of a whole tile, and those of its patches."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from mffl_jax import devices
from mffl_jax.inference.choice import choose_runtime
from mffl_jax.models.fast import switch
from mffl_jax.weights.folder import Model

_BATCH = 8


def tower_features(model: Model, block: int, tiles: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each tile [size, size, 3], its feature [C] and its standardised patches [P, C] after `block`."""
    devices.enable_compilation_cache()
    runtime = choose_runtime(model.spec, devices.data_mesh(jax.local_devices()[:1]), "infer", "float32")
    network, names = model.spec.network(), ("norm", f"mlp_{block}")

    @jax.jit
    def run(variables: Any, pixels: jax.Array) -> tuple[jax.Array, jax.Array]:
        options: Any = {"capture_intermediates": lambda module, _: "/".join(module.path) in names}
        _, kept = switch.apply(runtime, network, variables, pixels[:, None], False, **options)
        feature, tokens = (kept["intermediates"][name]["__call__"][0][:, 0] for name in names)
        return feature, jax.nn.standardize(tokens[:, 1:]).astype(np.float16)

    variables = jax.device_put(model.variables)
    for batch in itertools.batched(tiles, _BATCH, strict=False):
        outputs = jax.device_get(run(variables, np.resize(batch, (_BATCH, *batch[0].shape))))
        yield from zip(*(output[: len(batch)] for output in outputs), strict=True)
