"""Times the product's own train step, forward pass and input pipeline."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from mffl_jax import devices, models
from mffl_jax.inference.classifier import Classifier
from mffl_jax.labels.names import STANDARD_CLASSES
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.comparison import random_weights
from mffl_jax.models.fast.forms import PORTABLE
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.timing import seconds_per_call
from mffl_jax.training.start import model_spec
from mffl_jax.training.step import initial_state, make_train_step, training_runtime
from mffl_jax.weights.folder import Model
from mffl_jax.weights.spec import ModelSpec

_DATA_SECONDS = 4


@dataclass(frozen=True)
class Workload:
    """A compiled step on random input that is already on the device."""

    run: Callable[[], Any]
    compile_seconds: float
    memory_bytes: int


def random_model(config: ConfigDict) -> Model:
    spec = model_spec(config, STANDARD_CLASSES)
    return Model(spec, random_weights(spec.shapes(), gain=0.5))


def random_batch(spec: ModelSpec, size: int) -> dict[str, np.ndarray]:
    labels = np.arange(size, dtype=np.int32) % len(spec.classes)
    return {"clips": np.random.default_rng(1).integers(0, 256, spec.clips(size).shape, np.uint8), "labels": labels}


def workload(config: ConfigDict, job: str) -> Workload:
    """`job` is "train" or "infer", at the batch size train.batch_size."""
    model = random_model(config)
    batch = random_batch(model.spec, config.train.batch_size)
    if job == "infer":
        classifier = Classifier(model, config.train.batch_size, config.train.precision, config.model.plain_convolutions)
        step, state, inputs = classifier.forward, classifier.variables, classifier.place(batch["clips"])
    else:
        mesh = devices.data_mesh()
        step = make_train_step(model.spec, config, 1000, training_runtime(model.spec, config, mesh))
        state, inputs = (
            devices.replicate(initial_state(model.variables, config.train), mesh),
            devices.shard(batch, mesh),
        )
    start = time.perf_counter()
    compiled = step.lower(state, inputs).compile()
    seconds = time.perf_counter() - start

    def run() -> Any:
        nonlocal state
        if job == "infer":
            return compiled(state, inputs)
        state, metrics = compiled(state, inputs)
        return metrics

    return Workload(run, seconds, peak_memory(compiled))


def peak_memory(compiled: Any) -> int:
    """Bytes on each device: the program's arguments, results and scratch space."""
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return held + memory.temp_size_in_bytes


def measure_step(config: ConfigDict, job: str) -> dict[str, Any]:
    with devices.explaining_memory("Lower --batch."):
        work = workload(config, job)
        seconds = seconds_per_call(work.run)
    spec = model_spec(config, STANDARD_CLASSES)
    dtype = devices.precision_on(devices.data_mesh(), config.train.precision)
    rate, operations, peak = config.train.batch_size / seconds, multiply_adds(spec), matrix_rate(dtype)
    # The backward pass takes two products for each one of the forward pass.
    achieved = 2 * operations * (3 if job == "train" else 1) * rate
    return {
        "job": job,
        "model": spec.architecture,
        "device": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "precision": dtype.name,
        "batch": config.train.batch_size,
        "examples_per_s": rate,
        "step_ms": 1000 * seconds,
        "compile_s": work.compile_seconds,
        "peak_memory_gib": work.memory_bytes / 2**30,
        "parameters": models.count_parameters(spec.shapes()),
        "multiply_adds": operations,
        "matrix_tflops": peak / 1e12,
        "matrix_rate_share": achieved / peak / jax.device_count(),
    }


def measure_data(config: ConfigDict) -> dict[str, Any]:
    """The training pipeline's rate with its usual workers, and its CPU time for a clip."""
    from mffl_jax.datasets.dataset import open_dataset  # so that timing a step needs neither TFDS nor Grain
    from mffl_jax.datasets.pipeline import training_batches, worker_count

    dataset, size = open_dataset(config.data), config.train.batch_size
    workers = worker_count(config.data, size, devices.on_accelerator())

    def clips_per_second(workers: int, clock: Callable[[], float]) -> float:
        with closing(training_batches(dataset, config.data, size, range(10**9), config.seed, workers)) as batches:
            # Past the start, and past what the workers have made in advance.
            list(itertools.islice(batches, 1 + 4 * workers))
            start, deadline, count = clock(), time.perf_counter() + _DATA_SECONDS, 0
            while time.perf_counter() < deadline:
                count += len(next(batches)["labels"])
            return count / (clock() - start)

    return {
        "job": "data",
        "batch": size,
        "workers": workers,
        "examples_per_s": clips_per_second(workers, time.perf_counter),
        "cpu_ms_per_example": 1000 / clips_per_second(0, time.process_time),
    }


@functools.cache
def matrix_rate(dtype: Any) -> float:
    """One device's operations a second in a large product of random matrices."""
    side = 8192 if devices.on_accelerator() else 2048
    matrix = jnp.asarray(np.random.default_rng(0).standard_normal((side, side), np.float32).astype(dtype))
    product = devices.compile_sharded(jnp.matmul, devices.data_mesh(jax.local_devices()[:1]), devices.BY_EXAMPLE)
    return 2 * side**3 / seconds_per_call(lambda: product(matrix, matrix))


def multiply_adds(spec: ModelSpec) -> int:
    """In the matrix products and convolutions of one view's forward pass, as it is really computed."""

    def count(jaxpr: Any) -> int:
        total = sum(map(count, jax.extend.core.subjaxprs(jaxpr)))
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                (summed, _), _ = equation.params["dimension_numbers"]
                terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            elif equation.primitive.name == "conv_general_dilated":
                kernel = equation.invars[1].aval
                terms = kernel.size // kernel.shape[equation.params["dimension_numbers"].rhs_spec[0]]
            else:
                continue
            total += terms * equation.outvars[0].aval.size
        return total

    def forward(variables: Any, clips: jax.Array) -> jax.Array:
        return switch.apply(Runtime(forms=PORTABLE), spec.network(), variables, clips, False)

    return count(jax.make_jaxpr(forward)(spec.shapes(), spec.clips(1)).jaxpr)
