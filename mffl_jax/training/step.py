"""One training step, written for the whole batch and sharded over it."""

import functools
from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from jax.sharding import Mesh, NamedSharding
from ml_collections import ConfigDict

from mffl_jax import devices
from mffl_jax.datasets.crops import MOST_BOXES
from mffl_jax.errors import UserError
from mffl_jax.inference.choice import choose_runtime
from mffl_jax.inference.comparison import SCAN
from mffl_jax.inference.maps import clip_logits
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.training.optimizer import adamw_direction, global_norm, rate_schedule, rate_shares
from mffl_jax.training.start import is_trunk
from mffl_jax.weights.spec import ModelSpec, Variables

_FIRST_LOSS_SCALE, _LARGEST_LOSS_SCALE = 2.0**14, 2.0**24
_STEPS_TO_DOUBLE_THE_SCALE = 2000

_PARTS = ("params", "batch_stats")

Metrics = dict[str, jax.Array]


class TrainState(flax.struct.PyTreeNode):
    step: Any
    params: Any
    batch_stats: Any
    optimizer: Any
    loss_scale: Any  # used in float16 only
    average: Any = flax.struct.field(default_factory=dict)  # of the variables, with train.ema

    @property
    def variables(self) -> Variables:
        return {"params": self.params, **({"batch_stats": self.batch_stats} if self.batch_stats else {})}


def initial_state(variables: Variables, train: ConfigDict) -> TrainState:
    """Of NumPy arrays."""
    moments = jax.eval_shape(adamw_direction(train.weight_decay).init, _trainable(variables["params"], train))
    return TrainState(
        step=np.zeros((), np.int32),
        params=variables["params"],
        batch_stats=variables.get("batch_stats", {}),
        optimizer=jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), moments),
        loss_scale=np.array(_FIRST_LOSS_SCALE, np.float32),
        average=jax.tree.map(
            np.array, {part: variables[part] for part in _PARTS if variables.get(part)} if train.ema else {}
        ),
    )


def check_batch_size(train: ConfigDict, device_count: int) -> None:
    if train.batch_size % (parts := device_count * train.accumulation):
        raise UserError(
            f"train.batch_size is {train.batch_size}, which does not divide among {device_count} devices with "
            f"train.accumulation={train.accumulation}. Make it a multiple of {parts}."
        )


def batch_shapes(spec: ModelSpec, size: int, mesh: Mesh) -> dict[str, jax.ShapeDtypeStruct]:
    """What the step takes, so that it can be compiled before there is a batch."""
    shapes: dict[str, Any] = {"clips": (spec.clips(size).shape, np.uint8), "labels": ((size,), np.int32)}
    if spec.preprocessing.resize == SCAN:
        shapes["boxes"] = ((size, MOST_BOXES, 4), np.float32)
    sharding = NamedSharding(mesh, devices.BY_EXAMPLE)
    return {name: jax.ShapeDtypeStruct(*shape, sharding=sharding) for name, shape in shapes.items()}


def training_runtime(spec: ModelSpec, config: ConfigDict, mesh: Mesh) -> Runtime:
    return choose_runtime(
        spec, mesh, "train", config.train.precision, config.model.plain_convolutions, config.train.remat
    )


def make_train_step(spec: ModelSpec, config: ConfigDict, steps_per_epoch: int, runtime: Runtime) -> Any:
    """Compiles `(state, batch) -> (state, metrics)`. The old state's memory is reused."""
    train = config.train
    check_batch_size(train, runtime.device_count)
    network, scaled = spec.network(runtime.dtype), runtime.dtype == jnp.float16
    direction, schedule = adamw_direction(train.weight_decay), rate_schedule(train, steps_per_epoch)

    if hasattr(network, "loss") and train.label_smoothing:
        raise UserError("This network has a loss of its own, so train.label_smoothing would have no effect.")
    loss_of = getattr(network, "loss", functools.partial(_cross_entropy, smoothing=train.label_smoothing))

    def step(state: TrainState, batch: dict[str, jax.Array]) -> tuple[TrainState, Metrics]:
        scale = state.loss_scale if scaled else 1.0
        trainable = _trainable(state.params, train)

        def loss(trainable: Any, batch_stats: Any, part: Any, key: jax.Array) -> tuple[jax.Array, tuple[Any, Metrics]]:
            variables = {"params": state.params | trainable, "batch_stats": batch_stats}
            # Flax draws any other stream, such as "dropout", from this one.
            options = {"rngs": {"params": key}, "mutable": ["batch_stats", "metrics"]}
            logits, changed = switch.apply(runtime, network, variables, part["clips"], True, training=True, **options)
            value = loss_of(logits.astype(jnp.float32), part)
            metrics = {path[-1]: jnp.mean(sown[0]) for path, sown in flatten_dict(changed.get("metrics", {})).items()}
            metrics |= {"loss": value, "accuracy": (clip_logits(logits).argmax(-1) == part["labels"]).mean()}
            return value * scale, (changed["batch_stats"], metrics)

        gradient, key = jax.grad(loss, has_aux=True), jax.random.fold_in(jax.random.key(config.seed), state.step)
        grads, batch_stats, metrics = _accumulate(
            gradient, trainable, state.batch_stats, batch, key, train.accumulation
        )

        norm, rate = global_norm(grads) / scale, schedule(state.step)
        shrink = jnp.minimum(1, train.clip_norm / (norm + 1e-6)) if train.clip_norm else 1.0
        updates, optimizer = direction.update(optax.tree.scale(shrink / scale, grads), state.optimizer, trainable)
        if train.layer_decay != 1:
            shares = rate_shares(state.params, train.layer_decay)
            updates = {name: optax.tree.scale(shares[name], update) for name, update in updates.items()}
        params = state.params | optax.tree.add_scale(trainable, -rate, updates)
        new = state.replace(params=params, batch_stats=batch_stats, optimizer=optimizer)
        if train.ema:
            # The decay rises to its value, or a short run's average would be little but its start.
            decay = jnp.minimum(train.ema, (1 + state.step) / (10 + state.step))
            new = new.replace(average=optax.incremental_update(new.variables, state.average, 1 - decay))
        metrics |= {"gradient_norm": norm, "learning_rate": rate}
        if scaled:
            new = _skip_overflow(state, new, jnp.isfinite(norm))
            metrics["loss_scale"] = state.loss_scale
        return new.replace(step=state.step + 1), metrics

    assert runtime.mesh
    return devices.compile_sharded(step, runtime.mesh, devices.REPLICATED, donate=True)


def _cross_entropy(logits: jax.Array, batch: dict[str, jax.Array], smoothing: float) -> jax.Array:
    """For a network with no `loss` of its own."""
    targets = optax.smooth_labels(jax.nn.one_hot(batch["labels"], logits.shape[-1]), smoothing)
    return optax.softmax_cross_entropy(clip_logits(logits), targets).mean()


def _trainable(params: Any, train: ConfigDict) -> Any:
    return {name: module for name, module in params.items() if not (train.freeze_trunk and is_trunk(name))}


def _accumulate(
    gradient: Callable[..., Any], params: Any, batch_stats: Any, batch: Any, key: jax.Array, parts: int
) -> tuple[Any, Any, Metrics]:
    """The mean gradient and metrics over `parts` of the batch, one after another."""
    if parts == 1:
        grads, (batch_stats, metrics) = gradient(params, batch_stats, batch, key)
        return grads, batch_stats, metrics

    def add(carry: tuple[Any, Any], part: Any) -> tuple[tuple[Any, Any], Metrics]:
        grads, (batch_stats, metrics) = gradient(params, carry[1], *part)
        return (optax.tree.add_scale(carry[0], 1 / parts, grads), batch_stats), metrics

    # Each part takes every n-th example, so that every device has its share of each.
    split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
    (grads, batch_stats), metrics = jax.lax.scan(
        add, (optax.tree.zeros_like(params), batch_stats), (split, jax.random.split(key, parts))
    )
    return grads, batch_stats, jax.tree.map(jnp.mean, metrics)


def _skip_overflow(old: TrainState, new: TrainState, finite: jax.Array) -> TrainState:
    """Dynamic loss scaling: a step whose gradient overflows halves the scale and changes nothing else."""
    grown = jnp.minimum(old.loss_scale * 2 ** (1 / _STEPS_TO_DOUBLE_THE_SCALE), _LARGEST_LOSS_SCALE)
    return optax.tree.where(finite, new, old).replace(loss_scale=jnp.where(finite, grown, old.loss_scale / 2))
