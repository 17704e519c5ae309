"""What the machine offers: its devices, their precision, and the other hosts."""

import ipaddress
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mffl_jax.errors import UserError
from mffl_jax.files import cache_folder

AXIS = "data"
BY_EXAMPLE, REPLICATED = PartitionSpec(AXIS), PartitionSpec()

_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # cuBLAS is faster at these shapes than XLA's Triton products, whose tuning also doubles the compile time.
    "gpu": {"xla_gpu_enable_triton_gemm": False},
    # Only a preference, which a CPU with narrower vectors ignores.
    "cpu": {"xla_cpu_prefer_vector_width": 512},
}


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def cpu_multiplies_bfloat16() -> bool:
    """Whether the work falls to a CPU with instructions for it, such as AMD's since Zen 4."""
    flags = Path("/proc/cpuinfo")
    return not on_accelerator() and flags.is_file() and "avx512_bf16" in flags.read_text()


def nvidia_generation(device: Any) -> int:
    """7 for a V100, 8 for an A100, 9 for an H100, and 0 for anything that is no NVIDIA card."""
    capability = getattr(device, "compute_capability", "")
    # AMD cards give a name such as gfx942.
    return int(float(capability)) if capability[:1].isdigit() else 0


def precision_on(mesh: Mesh, precision: str) -> Any:
    """The dtype that `precision` names; "auto" is the devices' fastest."""
    if precision != "auto":
        return jnp.dtype(precision)
    generation = nvidia_generation(device := mesh.devices.flat[0])
    return jnp.dtype(
        "bfloat16" if device.platform == "tpu" or generation >= 8 else "float16" if generation == 7 else "float32"
    )


def data_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """By default over every host's devices, host by host, as the batches are shared out."""
    return Mesh(np.array(devices or sorted(jax.devices(), key=lambda device: device.process_index)), (AXIS,))


def compile_sharded(function: Callable[..., Any], mesh: Mesh, result: PartitionSpec, donate: bool = False) -> Any:
    """Compiles `function(replicated, batch)`. It is written for the whole batch, and XLA shares it out."""
    enable_compilation_cache()
    return jax.jit(
        function,
        in_shardings=(NamedSharding(mesh, REPLICATED), NamedSharding(mesh, BY_EXAMPLE)),
        out_shardings=NamedSharding(mesh, result),
        donate_argnums=(0,) if donate else (),
        compiler_options=compiler_options(mesh),
    )


def compiler_options(mesh: Mesh) -> dict[str, Any] | None:
    return _COMPILER_OPTIONS.get(mesh.devices.flat[0].platform)


def enable_compilation_cache() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def replicate(tree: Any, mesh: Mesh) -> Any:
    return _place(tree, NamedSharding(mesh, REPLICATED))


def shard(batch: Any, mesh: Mesh) -> Any:
    """This process's examples become its part of the whole batch."""
    return _place(batch, NamedSharding(mesh, BY_EXAMPLE))


def _place(tree: Any, sharding: NamedSharding) -> Any:
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x)), tree)


def local_copy(replicated: Any) -> Any:
    return jax.tree.map(lambda x: x.addressable_data(0), replicated)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        if is_out_of_memory(error):
            raise UserError(f"The device ran out of memory. {advice}") from error
        raise


def join_hosts(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Joins the other hosts of a run: those given, or else those that Slurm or the TPU pod names."""
    explicit: dict[str, Any] = {}
    if (coordinator, count, index) != (None, None, None):
        if coordinator is None or count is None or index is None or not 0 <= index < count:
            raise UserError("Give --coordinator HOST:PORT, --hosts N and --host-index from 0 to N-1 together.")
        # JAX would otherwise look for a cloud cluster.
        explicit = {"coordinator_bind_address": _bind_address(coordinator), "cluster_detection_method": "deactivate"}
    try:
        jax.distributed.initialize(coordinator, count, index, **explicit)
    except (ValueError, RuntimeError) as error:
        raise UserError(f"Could not join the other hosts: {error}") from error


def _bind_address(coordinator: str) -> str | None:
    """None leaves it to JAX, which takes JAX_COORDINATOR_BIND_ADDRESS, or else every interface."""
    host = coordinator.rpartition(":")[0].strip("[]")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        # On many machines their own name resolves to loopback, where no other host can reach them.
        if host.lower() != "localhost":
            return None
    return os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator


def is_primary() -> bool:
    """Whether this is the one process that writes a run's files."""
    return jax.process_index() == 0


def from_all_hosts(tree: Any) -> Any:
    """Every host's NumPy arrays, stacked along a new first axis. It also makes the hosts wait for each other."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda x: np.asarray(x)[None], tree)
    return multihost_utils.process_allgather(tree)


def wait_for_hosts() -> None:
    from_all_hosts(np.zeros(()))
