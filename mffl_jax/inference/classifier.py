"""The one forward path: uint8 clips to probabilities, on all of this host's devices."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from mffl_jax import devices
from mffl_jax.errors import UserError
from mffl_jax.inference.choice import choose_runtime
from mffl_jax.inference.maps import clip_logits
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.weights.folder import Model
from mffl_jax.weights.spec import ModelSpec, Variables

# Frames in a batch, on each device. A CPU gains nothing from more.
_FRAMES_ON_ACCELERATOR, _FRAMES_ON_CPU = 256, 8
_LARGE_MATRIX = 2**19


class Output(NamedTuple):
    probabilities: Any  # [N, K]
    evidence: Any  # [N, h, w, K] from 0 to 1 if the network sows a map or gives one of logits, or else empty


def make_forward(spec: ModelSpec, runtime: Runtime) -> Any:
    """Compiles `(variables, clips) -> Output`."""
    network = spec.network(runtime.dtype)

    def forward(variables: Variables, clips: jax.Array) -> Output:
        logits, sown = switch.apply(runtime, network, variables, clips, False, mutable=["evidence"])
        logits = logits.astype(np.float32)
        own = jax.nn.softmax(logits) if logits.ndim > 2 else jnp.zeros((len(clips), 0))
        (evidence,) = jax.tree.leaves(sown) or [own]
        return Output(jax.nn.softmax(clip_logits(logits)), evidence)

    assert runtime.mesh
    return devices.compile_sharded(forward, runtime.mesh, devices.BY_EXAMPLE)


def narrow(variables: Variables, dtype: DTypeLike) -> Variables:
    """The large matrices would otherwise be read in float32 and rounded again on every call."""
    return jax.tree.map(
        lambda x: x.astype(dtype, copy=False) if x.ndim == 2 and x.size >= _LARGE_MATRIX else x, variables
    )


def rounded_for_cpu(variables: Variables, runtime: Runtime) -> Variables:
    """The fast forms multiply in their weights' precision. Sums, and all between the products, stay float32."""
    if runtime.dtype != jnp.float32 or "trunk" not in runtime.forms or not devices.cpu_multiplies_bfloat16():
        return variables
    params = variables["params"]
    blocks = {name: own for name, own in params.items() if name.startswith(("attention_", "mlp_"))}
    return {**variables, "params": params | narrow(blocks, jnp.bfloat16)}


class Classifier:
    def __init__(
        self,
        model: Model,
        batch_size: int = 0,
        precision: str = "auto",
        plain_convolutions: bool = False,
        round_weights: bool = False,
    ) -> None:
        """`batch_size` counts clips over this host's devices; 0 chooses from the device.

        With `round_weights`, a CPU that multiplies bfloat16 faster does so in the Transformer's blocks.
        """
        if not model.spec.classes:
            raise UserError(
                "This model is a trunk with no head. Train from it with --config.init.weights, "
                "or convert its checkpoint again with --classes."
            )
        self.spec = model.spec
        self._mesh = devices.data_mesh(jax.local_devices())
        preprocessing, count = model.spec.preprocessing, self._mesh.size
        frames = _FRAMES_ON_ACCELERATOR if devices.on_accelerator() else _FRAMES_ON_CPU
        each = min(max(frames * 224**2 // (preprocessing.num_frames * preprocessing.size**2), 1), 64)
        self.batch_size = -(-batch_size // count) * count or each * count
        self.runtime = choose_runtime(model.spec, self._mesh, "infer", precision, plain_convolutions)
        self.forward = make_forward(model.spec, self.runtime)
        self._round_weights = round_weights
        self.use(model.variables)

    def use(self, variables: Variables) -> None:
        """Takes other weights for the same network, with no new compilation."""
        # A user's own module may compute in float32 whatever the precision.
        narrowed = variables if self.spec.own_modules else narrow(variables, self.runtime.dtype)
        if self._round_weights:
            narrowed = rounded_for_cpu(narrowed, self.runtime)
        self.variables = devices.replicate(narrowed, self._mesh)

    def place(self, clips: np.ndarray) -> jax.Array:
        return devices.shard(clips, self._mesh)

    def __call__(self, clips: np.ndarray) -> np.ndarray:
        """uint8 [N, T, size, size, 3] -> probabilities [N, K]."""
        return next(self.each([(None, clips)]))[1]

    def each[Tag](self, groups: Iterable[tuple[Tag, np.ndarray]]) -> Iterator[tuple[Tag, np.ndarray]]:
        """Probabilities for each tagged group of clips, in order. Batches are filled across groups."""
        return ((tag, output.probabilities) for tag, output in self.outputs(groups))

    def outputs[Tag](self, groups: Iterable[tuple[Tag, np.ndarray]]) -> Iterator[tuple[Tag, Output]]:
        waiting: deque[tuple[Tag, int]] = deque()
        rows: list[tuple[np.ndarray, np.ndarray]] = []

        def clips() -> Iterator[np.ndarray]:
            for tag, group in groups:
                waiting.append((tag, len(group)))
                yield from group

        for batch in self._batches(clips()):
            rows.extend(zip(*batch, strict=True))
            while waiting and waiting[0][1] <= len(rows):
                tag, count = waiting.popleft()
                yield tag, Output(*(np.array([row[part] for row in rows[:count]]) for part in range(2)))
                del rows[:count]

    def _batches(self, clips: Iterator[np.ndarray]) -> Iterator[Output]:
        """Each batch's output. The next batch is prepared while the device works on this one."""
        running: Any = None
        for batch in itertools.chain(_chunks(clips, self.batch_size), [[]]):
            with devices.explaining_memory("Lower eval.batch_size (for predict, --batch)."):
                # Padding wastes a little work, and a new shape a whole compilation.
                size = self.batch_size if running or devices.on_accelerator() else len(batch)
                padding = batch[-1:] * (size + -size % self._mesh.size - len(batch))
                started = (
                    (self.forward(self.variables, self.place(np.stack(batch + padding))), len(batch)) if batch else None
                )
                finished = (
                    Output(*(np.asarray(part)[: running[1]] for part in running[0])) if running else Output([], [])
                )
            if not np.isfinite(finished.probabilities).all():
                # Their largest would be the first, which is "normal".
                raise UserError("The model's outputs are not finite. Its weights are damaged, or overflow float16.")
            yield finished
            running = started


def _chunks(clips: Iterator[np.ndarray], size: int) -> Iterator[list[np.ndarray]]:
    for _, alike in itertools.groupby(clips, np.shape):
        yield from map(list, itertools.batched(alike, size, strict=False))
