"""How a network is computed. Nothing here changes its weights or, beyond rounding, its results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.sharding import Mesh, PartitionSpec
from jax.typing import DTypeLike


@dataclass(frozen=True)
class Runtime:
    dtype: DTypeLike = jnp.float32
    forms: frozenset[str] = frozenset()  # the names of the fast forms in use
    mesh: Mesh | None = None  # whose devices share the batch
    remat: bool = False  # recompute each of the network's blocks in the backward pass

    @property
    def device_count(self) -> int:
        return self.mesh.size if self.mesh else 1

    @property
    def on_cpu(self) -> bool:
        return self.mesh is not None and self.mesh.devices.flat[0].platform == "cpu"

    def on_each_device(self, function: Callable[..., Any], x: jax.Array, *weights: Any, axis: int = 0) -> jax.Array:
        """`function` of each device's own examples, which lie along `axis`. It is for what XLA cannot partition."""
        if not self.mesh or self.mesh.size == 1:
            return function(x, *weights)
        examples = PartitionSpec(*[None] * axis, self.mesh.axis_names)
        specs = (examples, *[PartitionSpec()] * len(weights))
        return jax.shard_map(function, mesh=self.mesh, in_specs=specs, out_specs=examples, check_vma=False)(x, *weights)

    def pin(self, x: jax.Array, axis: int = 0) -> jax.Array:
        """Keeps x and its gradient row-major. On GPUs XLA otherwise transposes all through the backward pass."""
        if "layouts" not in self.forms or x.shape[axis] % self.device_count:
            return x
        return self.on_each_device(_row_major, x, axis=axis)


@jax.custom_vjp
def _row_major(x: jax.Array) -> jax.Array:
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


_row_major.defvjp(lambda x: (_row_major(x), None), lambda _, gradient: (_row_major(gradient),))


@dataclass(frozen=True)
class Call:
    """One call of a literal module, as the fast form that stands in for it sees it."""

    module: Any
    as_written: Callable[..., Any]
    runtime: Runtime
    training: bool
    # By class and path, what runs in place of single modules inside this one. A form may add to it.
    overrides: dict[tuple[type[nn.Module], tuple[str, ...]], Callable[..., Any]] = field(repr=False)

    @property
    def params(self) -> Any:
        return self.module.variables["params"]


def row_major(call: Call, x: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
    return call.runtime.pin(call.as_written(call.runtime.pin(x), *args, **kwargs))
