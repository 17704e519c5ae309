"""Trains or resumes a run, keeps its best model, and tests it."""

import dataclasses
import logging
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization
from ml_collections import ConfigDict

from mffl_jax import devices, models
from mffl_jax.datasets.crops import check_crops
from mffl_jax.datasets.dataset import Dataset, format_one_digest, open_dataset
from mffl_jax.datasets.pipeline import STOP_SIGNALS, Share, training_batches, worker_count
from mffl_jax.errors import UserError
from mffl_jax.evaluation.evaluate import classifier_for, predict_split
from mffl_jax.evaluation.report import has_report, read_metrics, write_report
from mffl_jax.evaluation.seen import check_unseen
from mffl_jax.files import check_homes, local_path, remove
from mffl_jax.inference.classifier import Classifier
from mffl_jax.inference.comparison import SCAN
from mffl_jax.labels.names import STANDARD_CLASSES
from mffl_jax.own_config import read_own_code
from mffl_jax.parallel import ahead
from mffl_jax.run_folder import RunFolder
from mffl_jax.training import checkpoints, claim
from mffl_jax.training.contract import check_own_modules
from mffl_jax.training.history import History
from mffl_jax.training.selection import Selection
from mffl_jax.training.start import model_spec, starting_model
from mffl_jax.training.step import (
    Metrics,
    TrainState,
    batch_shapes,
    check_batch_size,
    initial_state,
    make_train_step,
    training_runtime,
)
from mffl_jax.weights.folder import Model, load_weights
from mffl_jax.weights.pretrained import pretrained_provenance
from mffl_jax.weights.spec import ModelSpec

_log = logging.getLogger(__name__)
_STEPS_BETWEEN_HOST_VOTES = 20
_MEMORY_ADVICE = "Raise train.accumulation, set train.remat=True, or lower train.batch_size or data.num_frames."


def train(config: ConfigDict, workdir: Path, kept: Collection[str] = ()) -> tuple[Path, dict[str, Any]]:
    """Does whatever of the run is left. Returns its report's folder and metrics.

    A new run takes a dataset whose digest is in `kept`, if its source gives one: see `open_dataset`.
    """
    check_homes()
    local_path(config.data.source, "The source")
    run = RunFolder(workdir)
    devices.enable_compilation_cache()
    check_batch_size(config.train, jax.device_count())
    planned = model_spec(config, STANDARD_CLASSES)
    check_own_modules(planned)
    with claim.locked(run):
        claim.check_config(run, config)
        dataset = open_dataset(config.data, format_one_digest(run.status) if run.has_progress else kept)
        _check_trainable(dataset, config)
        if not run.has_progress and "test" in dataset.sizes:
            for warning in check_unseen(
                config.init.weights, pretrained_provenance(config.init.weights), dataset, "test"
            ):
                _log.warning("%s", warning)
        claim.begin(run, config, dataset)
        report, split = run.report(), run.report().name
        if not (run.finished and has_report(report)):
            classifier = None
            if not run.finished:
                with devices.explaining_memory(_MEMORY_ADVICE):
                    classifier = _fit(config, dataset, run)
                claim.finish(run)
            # Any code of the user's comes from the config: the run's own copy is never trusted unasked.
            model = load_weights(run.model)
            model = Model(dataclasses.replace(model.spec, code=planned.code), model.variables)
            classifier = classifier or classifier_for(model, config)
            classifier.use(model.variables)
            untested = f"The dataset has no test split, so this report is on the {split} split, and too hopeful."
            predictions = predict_split(classifier, dataset, split, model.spec.preprocessing.test_views)
            if devices.is_primary():
                write_report(report, predictions, dataset, run, [untested] if split != "test" else [])
            devices.wait_for_hosts()
        metrics = read_metrics(report)
        for warning in metrics.get("warnings", ()):
            if warning not in dataset.notes:  # those were logged when it was opened
                _log.warning("%s", warning)
        return report, metrics


def _check_trainable(dataset: Dataset, config: ConfigDict) -> None:
    if "validation" not in dataset.sizes and (config.train.patience or config.train.select_by != "accuracy"):
        _log.warning("With no validation split, train.patience and train.select_by do nothing: the last model is kept.")
    if config.data.resize == SCAN:
        check_crops(dataset, config.data.augment)
    elif len(dataset.classes) < 2 or set(dataset.counts.get("train", ())) != set(dataset.classes):
        raise UserError(
            f"Training needs two classes or more, each with training examples. The dataset has {dataset.counts}."
        )


def _fit(config: ConfigDict, dataset: Dataset, run: RunFolder) -> Classifier:
    spec, state = _resume_or_start(config, dataset, run)
    per_epoch = math.ceil(dataset.sizes["train"] * config.data.repeats / config.train.batch_size)
    start, total, mesh = int(state.step), config.train.epochs * per_epoch, devices.data_mesh()
    runtime = training_runtime(spec, config, mesh)
    train_step, state = make_train_step(spec, config, per_epoch, runtime), devices.replicate(state, mesh)
    selection = Selection(Model(spec, devices.local_copy(state.variables)), config, dataset, run, resumed=start > 0)
    _log.info(
        "%s with %s parameters on %d x %s: steps %d to %d",
        *(spec.architecture, f"{models.count_parameters(state.variables):,}", mesh.size),
        *(jax.local_devices()[0].device_kind, start, total),
    )
    with ExitStack() as stack:
        history = stack.enter_context(closing(History(run, start, total, config.train.batch_size)))
        saver = stack.enter_context(closing(checkpoints.Saver(run, spec, config.train.checkpoints_kept)))
        batches = stack.enter_context(_batches(config, dataset, range(start, total), mesh))
        if start < total:
            # Now, while the workers start and make the first batch.
            train_step = train_step.lower(state, batch_shapes(spec, config.train.batch_size, mesh)).compile()
        # Metrics are read a few steps late, so that the device never waits for the host.
        pending: deque[tuple[int, Metrics]] = deque()

        def settle(lag: int) -> None:
            while len(pending) > lag:
                number, metrics = pending.popleft()
                history.add_step(number, _checked(number, metrics, run))

        if total == 0 or (start == 0 and spec.options.get("prompts_per_class")):
            # A head that already works is the model to beat.
            history.add_epoch(0, 0, selection.consider(state, 0, last=total == 0))
        signals = stack.enter_context(_deferred_signals())
        saved_at = time.monotonic()
        for step in range(start + 1, total + 1):
            state, metrics = train_step(state, next(batches))
            pending.append((step, metrics))
            settle(lag=2 if step > start + 1 else 0)  # the first at once, which shows that the run works
            if step % per_epoch == 0:
                settle(lag=0)
                history.add_epoch(step, step // per_epoch, selection.consider(state, step, last=step == total))
                if 0 < config.train.patience * per_epoch <= step - selection.step and "validation" in dataset.sizes:
                    _log.info("Stopping early: the best model is still that of epoch %d.", selection.step // per_epoch)
                    break
            due = time.monotonic() - saved_at >= 60 * config.train.checkpoint_minutes
            stop = max(signals, default=0)
            if jax.process_count() > 1:
                # Every host must stop at the same step, or the others would wait for it for ever.
                if step % per_epoch and step % _STEPS_BETWEEN_HOST_VOTES:
                    continue
                settle(lag=0)
                stop, due = devices.from_all_hosts(np.array([stop, due], np.int32)).max(axis=0).tolist()
            if stop or due or step == total:
                settle(lag=0)
                saver.save(step, state)
                saved_at = time.monotonic()
            if stop:
                _log.info("Stopping after step %d. Run the same command to carry on.", step)
                raise SystemExit(128 + stop)
    if total and not selection.step:
        _log.warning("No epoch did better on validation than the model that the run began with, so that one is kept.")
    return selection.classifier


def _resume_or_start(config: ConfigDict, dataset: Dataset, run: RunFolder) -> tuple[ModelSpec, TrainState]:
    if saved := checkpoints.load_newest(run):
        spec, stored = saved
        spec = dataclasses.replace(spec, code=read_own_code(config))
        return spec, serialization.from_state_dict(initial_state(stored, config.train), {"average": {}} | stored)
    model = starting_model(config, dataset.classes)
    if config.train.freeze_trunk and config.init.weights == "none":
        raise UserError("train.freeze_trunk would freeze random weights. Set init.weights too.")
    if devices.is_primary():
        remove(run.model)  # of an attempt that ended before its first checkpoint
    return model.spec, initial_state(model.variables, config.train)


@contextmanager
def _batches(config: ConfigDict, dataset: Dataset, steps: range, mesh: jax.sharding.Mesh) -> Iterator[Any]:
    """Each batch is copied to the devices while the step before it runs."""
    size, share = config.train.batch_size, Share(jax.process_index(), jax.process_count())
    workers = worker_count(config.data, size // share.count, devices.on_accelerator())
    with (
        closing(
            training_batches(dataset, config.data, size, steps, config.seed, workers, share, config.train.balance)
        ) as host,
        ahead(devices.shard(batch, mesh) for batch in host) as batches,
    ):
        yield batches


def _checked(step: int, on_device: Metrics, run: RunFolder) -> dict[str, float]:
    metrics = {name: float(value) for name, value in jax.device_get(on_device).items()}
    # An overflow is routine while the loss scale can still fall.
    sound_gradient = math.isfinite(metrics["gradient_norm"]) or metrics.get("loss_scale", 0) > 1
    if not (math.isfinite(metrics["loss"]) and sound_gradient):
        raise UserError(
            f"The loss or its gradient is not finite at step {step}, so training stopped. Nothing from this step on "
            f"was saved to {run.checkpoints}. Try a lower train.learning_rate or train.precision=float32, "
            "with a new --workdir."
        )
    return metrics


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes a signal to stop instead of dying, so that the step can end and be saved. A second Ctrl-C quits."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    handled = list(STOP_SIGNALS) if threading.current_thread() is threading.main_thread() else []
    if handled and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        handled.remove(signal.SIGHUP)  # under nohup, a closed terminal must not stop the run
    previous = {number: signal.signal(number, note) for number in handled}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
