"""Runs a fast form and its literal modules on the same random weights and inputs, and measures the difference."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from mffl_jax import devices
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.forms import FORMS
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.models.vit import VideoTransformer
from mffl_jax.timing import seconds_per_call

# A tensor may be this many times as far from the exact result as the literal module's is in the same precision,
# plus a margin. Gradients get a wider one, since rounding can change which branch wins a maximum.
_TIMES = 3
_MARGINS = {"float32": (1e-4, 0.01), "bfloat16": (0.01, 0.02), "float16": (0.005, 0.02)}
# What a network's blocks do to each other shows in three, and its other modules are compared by themselves.
_SHALLOW = {"depth": 3, "mffl_blocks": (), "block": None, "local_mhra": 0, "finder_block": None}


@dataclass(frozen=True)
class Site:
    """A module as a network calls it."""

    module: nn.Module
    arguments: tuple[Any, ...]  # the shapes of arrays, and other values as they are


@dataclass(frozen=True)
class Difference:
    tensor: str  # the one that is nearest to its limit, or furthest past it
    error: float  # relative to the literal module in float32
    limit: float


def find_sites(network: nn.Module, clips: jax.ShapeDtypeStruct, train: bool) -> dict[str, tuple[Site, ...]]:
    """For each form that has any, the distinct calls in the network that it would stand in for."""
    found: dict[str, dict[str, Site]] = {}

    def record(as_written: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
        module = context.module
        for form in FORMS if context.method_name == "__call__" and not kwargs else ():
            if switch.stands_in(form, module):
                changes = _SHALLOW if isinstance(module, VideoTransformer) else {}
                alone = module.clone(name=None, **{k: v for k, v in changes.items() if hasattr(module, k)})
                shapes = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) if isinstance(a, jax.Array) else a for a in args)
                site = Site(alone, shapes)
                found.setdefault(form.name, {}).setdefault(describe(site), site)
        return as_written(*args, **kwargs)

    with nn.intercept_methods(record):
        jax.eval_shape(lambda clips: network.init(jax.random.key(0), clips, train), clips)
    return {name: tuple(sites.values()) for name, sites in found.items()}


def describe(site: Site) -> str:
    """The same in every process, unlike the addresses of the module's initialisers."""
    fields = {field.name: getattr(site.module, field.name) for field in dataclasses.fields(site.module)}
    return repr((type(site.module).__name__, {k: v for k, v in fields.items() if not callable(v)}, site.arguments))


def random_weights(shapes: Any, gain: float = 1.0) -> Any:
    """With no zeros among them: a zero hides the branch behind it, and a GPU multiplies zeros faster."""
    rng = np.random.default_rng(0)

    def fill(path: Any, leaf: Any) -> np.ndarray:
        spread = gain * (math.prod(leaf.shape[:-1]) ** -0.5 if path[-1].key == "kernel" else 0.04)
        return rng.standard_normal(leaf.shape, np.float32) * spread + (path[-1].key in ("scale", "variance", "var"))

    return jax.tree.map_with_path(fill, shapes)


def relative_error(actual: Any, expected: Any) -> float:
    """Of all the arrays in two trees, as one vector."""
    a, b = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]).astype(float) for tree in (actual, expected))
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


class Comparison:
    """Of outputs and, in training, running statistics and gradients."""

    def __init__(self, sites: Sequence[Site], runtime: Runtime, train: bool) -> None:
        """`runtime` gives the device and the precision."""
        self._sites, self._train = sites, train
        self._literal = dataclasses.replace(runtime, forms=frozenset())
        self._inputs = [_random_inputs(site) for site in sites]
        self._program = functools.cache(self._compile)

    def difference(self, forms: frozenset[str]) -> Difference:
        runtimes = (self._with(forms), self._literal, dataclasses.replace(self._literal, dtype=jnp.dtype("float32")))
        fast, literal, exact = (flatten_dict(jax.device_get(self._program(runtime)())) for runtime in runtimes)
        output_margin, gradient_margin = _MARGINS[jnp.dtype(self._literal.dtype).name]
        differences = [
            Difference(
                "/".join(path), error, _TIMES * usual + (gradient_margin if "gradient" in path else output_margin)
            )
            for (path, error), (_, usual) in zip(_errors(fast, exact), _errors(literal, exact), strict=True)
        ]
        return max(differences, key=lambda one: one.error / one.limit if math.isfinite(one.error) else math.inf)

    def seconds(self, forms: frozenset[str]) -> float:
        return seconds_per_call(self._program(self._with(forms)), rounds=3)

    def _with(self, forms: frozenset[str]) -> Runtime:
        return dataclasses.replace(self._literal, forms=forms)

    def _compile(self, runtime: Runtime) -> Callable[[], Any]:
        def results(inputs: list[Any]) -> dict[str, Any]:
            return {
                f"{type(site.module).__name__} {i}": _results(site, runtime, self._train, *own)
                for i, (site, own) in enumerate(zip(self._sites, inputs, strict=True))
            }

        # Cast beforehand, so that the timings hold the form's own work alone.
        inputs = [
            (variables, [x.astype(runtime.dtype) if _is_16_bit(shape) else x for x, shape in arrays])
            for variables, arrays in self._inputs
        ]
        assert runtime.mesh
        program = jax.jit(results, compiler_options=devices.compiler_options(runtime.mesh))
        return functools.partial(program, devices.replicate(inputs, runtime.mesh))


def _is_16_bit(shape: jax.ShapeDtypeStruct) -> bool:
    return shape.dtype in (jnp.bfloat16, jnp.float16)


def _arrays(site: Site) -> list[jax.ShapeDtypeStruct]:
    return [argument for argument in site.arguments if isinstance(argument, jax.ShapeDtypeStruct)]


def _filled(site: Site, arrays: Sequence[Any]) -> list[Any]:
    remaining = iter(arrays)
    return [next(remaining) if isinstance(a, jax.ShapeDtypeStruct) else a for a in site.arguments]


def _random_inputs(site: Site) -> tuple[Any, list[tuple[np.ndarray, jax.ShapeDtypeStruct]]]:
    def initialise(*arrays: jax.Array) -> Any:
        return site.module.init(jax.random.key(0), *_filled(site, arrays), mutable=["params", "batch_stats"])

    rng, shapes = np.random.default_rng(1), _arrays(site)
    arrays = [
        rng.integers(0, 256, s.shape, np.uint8) if s.dtype == np.uint8 else rng.standard_normal(s.shape, np.float32)
        for s in shapes
    ]
    return random_weights(jax.eval_shape(initialise, *shapes)), list(zip(arrays, shapes, strict=True))


def _results(site: Site, runtime: Runtime, train: bool, variables: Any, arrays: list[jax.Array]) -> dict[str, Any]:
    module = site.module
    if runtime.dtype == jnp.float32 and hasattr(module, "dtype"):
        module = module.clone(dtype=jnp.float32)

    def run(params: Any, arrays: list[jax.Array]) -> tuple[jax.Array, Any]:
        options: dict[str, Any] = {"mutable": ["batch_stats"], "rngs": jax.random.key(0), "training": train}
        y, changed = switch.apply(runtime, module, {**variables, "params": params}, *_filled(site, arrays), **options)
        return y, changed

    if not train:
        return {"output": run(variables.get("params", {}), arrays)[0]}
    y, pull_back, changed = jax.vjp(run, variables.get("params", {}), arrays, has_aux=True)
    # Irregular, the same in every precision, and cheaper than random numbers.
    by_params, by_arrays = pull_back(jnp.sin(jnp.arange(y.size) ** 2 % 1009).reshape(y.shape).astype(y.dtype))
    by_inputs = {f"input_{i}": {"x": x} for i, x in enumerate(by_arrays) if x.dtype != jax.dtypes.float0}
    return {"output": y, **changed, "gradient": {**by_params, **by_inputs}}


def _errors(actual: dict[Any, np.ndarray], exact: dict[Any, np.ndarray]) -> Iterator[tuple[Any, float]]:
    """Each tensor's relative error, in its worst third: one tensor holds the queries', keys' and values' gradients."""
    for path, expected in exact.items():
        # Some biases have no effect, and so a gradient of pure rounding. Their layer's kernel gives the scale.
        floor = 0.1 * _rms(exact.get((*path[:-1], "kernel"), expected))
        parts = 3 if expected.shape[-1] % 3 == 0 and expected.size >= 48 else 1
        thirds = zip(*(np.split(x.astype(np.float32), parts, axis=-1) for x in (actual[path], expected)), strict=True)
        yield path, float(np.max([_rms(a - b) / max(_rms(b), floor, 1e-30) for a, b in thirds]))


def _rms(x: np.ndarray) -> float:
    return float(np.sqrt(np.square(x, dtype=np.float64).mean()))
