"""Checks a user's own network or block against what the trainer expects, from shapes alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from mffl_jax import own_code
from mffl_jax.errors import UserError
from mffl_jax.inference.comparison import SCAN
from mffl_jax.weights.spec import ModelSpec

_BATCH = 5  # unlike any usual count of classes or frames, so that swapped axes show
_EXPECTED = {
    "network": "a field num_classes and __call__(self, clips, train), from uint8 [B, T, H, W, 3] to logits "
    "[B, num_classes], or to a map [B, h, w, num_classes], which data.resize=scan requires",
    "block": "__call__(self, x, train), from [B, T, H, W, C] to the same shape",
}


def check_own_modules(spec: ModelSpec) -> None:
    if "block" in spec.own_modules:
        with _explained(spec, "block"):
            network, side = spec.network(), spec.preprocessing.size // spec.options["patch_size"]
            x = jax.ShapeDtypeStruct((_BATCH, spec.preprocessing.num_frames, side, side, network.width), np.float32)
            _check(network.block(), x, x.shape)
    if "network" in spec.own_modules:
        with _explained(spec, "network"):
            network, clips = spec.network(), spec.clips(_BATCH)
            first = jax.eval_shape(lambda x: network.init_with_output(jax.random.key(0), x, False)[0], clips)
            cells = first.shape[1:3] if getattr(first, "ndim", 0) == 4 else ()
            if spec.preprocessing.resize == SCAN and not cells:
                raise UserError("it gives no map")
            _check(network, clips, (_BATCH, *cells, len(spec.classes)))


@contextmanager
def _explained(spec: ModelSpec, role: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = str(error) if isinstance(error, UserError) else own_code.explain(error)
        raise UserError(
            f"{spec.own_modules[role]} cannot serve as the {role}: {reason.rstrip('.')}.\nIt needs {_EXPECTED[role]}."
        ) from error


def _check(module: Any, x: jax.ShapeDtypeStruct, wanted: tuple[int, ...]) -> None:
    def run(x: jax.Array) -> Any:
        key = jax.random.key(0)
        variables = module.init(key, x, False)
        stored = {name: variables[name] for name in ("params", "batch_stats") if name in variables}
        if others := set(variables) - {*stored, "metrics"}:
            raise UserError(f"it keeps variables in {others.pop()!r}, but only params and batch_stats are stored")
        trained, _ = module.apply(stored, x, True, rngs=key, mutable=["batch_stats", "metrics"])
        return stored, module.apply(stored, x, False), trained

    variables, *outputs = jax.eval_shape(run, x)
    for output in outputs:
        if getattr(output, "shape", None) != wanted:
            found = list(output.shape) if hasattr(output, "shape") else f"a {type(output).__name__}"
            raise UserError(f"for an input of {list(x.shape)} it gives {found}, not {list(wanted)}")
    if odd := [leaf.dtype for leaf in jax.tree.leaves(variables) if leaf.dtype.itemsize != 4]:
        raise UserError(f"it has weights in {odd[0]}, and they must be float32")
