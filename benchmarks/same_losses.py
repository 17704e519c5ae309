"""Trains here and in PyTorch from the same weights and batches: python -m benchmarks.same_losses DATA"""

import argparse
import math
from collections.abc import Iterable, Iterator
from contextlib import closing

import jax
import numpy as np
import torch
from ml_collections import ConfigDict

from benchmarks import footage, torch_baseline
from mffl_jax import devices
from mffl_jax.config import load_config
from mffl_jax.datasets.dataset import open_dataset
from mffl_jax.datasets.pipeline import Batch, training_batches
from mffl_jax.training.start import starting_model
from mffl_jax.training.step import initial_state, make_train_step, training_runtime
from mffl_jax.weights.folder import Model


def both_trainers(model: Model, config: ConfigDict, batches: Iterable[Batch], per_epoch: int) -> Iterator[np.ndarray]:
    """For each step, [[our loss, our gradient's norm], [PyTorch's loss, its norm]]."""
    train, mesh, network = config.train, devices.data_mesh(), torch_baseline.load(model).train()
    step = make_train_step(model.spec, config, per_epoch, training_runtime(model.spec, config, mesh))
    state = devices.replicate(jax.tree.map(np.array, initial_state(model.variables, train)), mesh)

    # MMAction2's optimiser, from PyTorch's own parts: no decay on norms or on tensors named `bias`.
    groups = [
        {
            "params": [value],
            "weight_decay": 0 if value.ndim == 1 and name.endswith((".bias", ".weight")) else train.weight_decay,
        }
        for name, value in network.named_parameters()
    ]
    optimizer, total = torch.optim.AdamW(groups, train.learning_rate), train.epochs * per_epoch
    warmup = round(train.warmup_epochs * per_epoch) if train.warmup_epochs < train.epochs else total // 6
    schedules = torch.optim.lr_scheduler
    rising = schedules.LinearLR(optimizer, train.rate_floor, total_iters=warmup - 1)
    falling = schedules.CosineAnnealingLR(optimizer, total - warmup, train.rate_floor * train.learning_rate)
    schedule = schedules.SequentialLR(optimizer, [rising, falling], [warmup])

    for batch in batches:
        state, metrics = jax.block_until_ready(step(state, devices.shard(batch, mesh)))
        clips, labels = (torch.tensor(batch[name], device=torch_baseline.DEVICE) for name in ("clips", "labels"))
        loss = torch.nn.functional.cross_entropy(network(clips), labels.long())
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), train.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        yield np.array([[metrics["loss"], metrics["gradient_norm"]], [loss.item(), norm.item()]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="It also takes overrides: --config.a.b=v")
    parser.add_argument("data", help=footage.HELP)
    parser.add_argument("--steps", type=int, default=20)
    args, overrides = parser.parse_known_args()
    fixed = (f"data.source={args.data}", "init.weights=clip", "model.dropout=0", "train.precision=float32")
    config = load_config("fsvr", [*(f"--config.{setting}" for setting in fixed), *overrides])
    torch.backends.cudnn.allow_tf32 = False
    dataset, size = open_dataset(config.data), config.train.batch_size
    model, per_epoch = starting_model(config, dataset.classes), math.ceil(dataset.sizes["train"] / size)
    print("step  loss: JAX  PyTorch  gradient norm: JAX  PyTorch")
    with closing(training_batches(dataset, config.data, size, range(args.steps), config.seed)) as batches:
        for number, (ours, theirs) in enumerate(both_trainers(model, config, batches, per_epoch), 1):
            print(f"{number:4} {ours[0]:10.5f} {theirs[0]:8.5f} {ours[1]:19.3f} {theirs[1]:8.3f}", flush=True)


if __name__ == "__main__":
    main()
