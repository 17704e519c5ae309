"""Compiles for a GPU that is not here, and gives the compiler's own figures: python -m benchmarks.compile_only"""

import argparse
import dataclasses
import math
import os
import re
from functools import partial
from typing import Any

import jax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding

from benchmarks.side_by_side import CASES
from mffl_jax import devices
from mffl_jax.cli.printing import print_table
from mffl_jax.config import load_config
from mffl_jax.experiments.benchmark import peak_memory
from mffl_jax.inference.choice import forms_for
from mffl_jax.inference.classifier import make_forward, narrow
from mffl_jax.labels.names import STANDARD_CLASSES
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.training.start import model_spec
from mffl_jax.training.step import batch_shapes, initial_state, make_train_step

# XLA's GpuTargetConfigProto, as text.
_TARGET = """platform_name: "CUDA" runtime_version {major: 12 minor: 9} dnn_version_info {major: 9 minor: 10}
gpu_device_info {
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048 shared_memory_per_block: 49152
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
"""
_CARDS = {
    "h100": """cuda_compute_capability {major: 9 feature_extension: ACCELERATED_FEATURES}
      core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 shared_memory_per_core: 233472
      shared_memory_per_block_optin: 232448 l2_cache_size: 52428800 memory_bandwidth: 3352000000000
      device_memory_size: 85000000000} device_description_str: "NVIDIA H100 80GB HBM3" """,
    "v100": """cuda_compute_capability {major: 7}
      core_count: 80 fpus_per_core: 64 clock_rate_ghz: 1.53 shared_memory_per_core: 98304
      shared_memory_per_block_optin: 98304 l2_cache_size: 6291456 memory_bandwidth: 898000000000
      device_memory_size: 17000000000} device_description_str: "Tesla V100-SXM2-16GB" """,
}


def compile_case(case: str, mesh: Mesh, overrides: list[str], kernels: bool) -> Any:
    name, job, size = case.split(":")
    config = load_config(name, [f"--config.train.batch_size={size}", *overrides])
    spec = model_spec(config, STANDARD_CLASSES)
    batch: Any = batch_shapes(spec, int(size), mesh)
    # An absent card cannot be checked.
    runtime = Runtime(devices.precision_on(mesh, config.train.precision), mesh=mesh, remat=config.train.remat)
    forms = forms_for(runtime, lambda form, _: not config.model.plain_convolutions and (kernels or not form.if_faster))
    runtime = dataclasses.replace(runtime, forms=forms)
    if job == "train":
        step, state = make_train_step(spec, config, 1000, runtime), initial_state(spec.shapes(), config.train)
    else:
        step, batch = make_forward(spec, runtime), batch["clips"]
        state = jax.eval_shape(partial(narrow, dtype=runtime.dtype), spec.shapes())
    everywhere = NamedSharding(mesh, devices.REPLICATED)
    placed = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=everywhere), state)
    return step.lower(placed, batch).compile()


def own_kernels(program: str) -> list[int]:
    """The bytes in the operands and results of each kernel that XLA wrote itself, which memory's speed bounds."""
    sizes: dict[str, int] = {}
    kernels = []
    instruction = r"%(\S+) = (\(.*?\)|\S+) ([a-z-]+)\(([^)]*)"
    for name, shape, kind, operands in re.findall(instruction, program[program.index("\nENTRY") :]):
        arrays = re.findall(r"[a-z](\d*)\[([\d,]*)\]", shape)
        sizes[name] = sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", axes))) for bits, axes in arrays)
        if kind in ("fusion", "copy"):
            kernels.append(sizes[name] + sum(sizes[operand] for operand in re.findall(r"%([\w.-]+)", operands)))
    return kernels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="It also takes overrides: --config.a.b=v")
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CONFIG:JOB:BATCH")
    parser.add_argument("--card", choices=_CARDS, default="h100")
    parser.add_argument("--cards", type=int, default=1, help="how many share the batch")
    parser.add_argument("--kernels", action="store_true", help="with the Pallas kernels")
    args, overrides = parser.parse_known_args()
    # Tuning would run the kernels.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_autotune_level=0"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    jax.devices()
    target = _TARGET + _CARDS[args.card]
    cards = topologies.get_topology_desc(args.card, "cuda", target_config=target, topology=f"1x1x{args.cards}").devices
    rows: list[list[object]] = [[f"{args.cards} x {args.card}", "peak GiB", "XLA's own kernels", "GB that they move"]]
    for case in args.cases:
        compiled = compile_case(case, devices.data_mesh(cards), overrides, args.kernels)
        kernels = own_kernels(compiled.as_text())
        rows.append([case, f"{peak_memory(compiled) / 2**30:.1f}", len(kernels), f"{sum(kernels) / 1e9:.1f}"])
    print_table(rows)


if __name__ == "__main__":
    main()
