"""How far bfloat16 moves results from float32's, here and in PyTorch: python -m benchmarks.agreement DATA"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import torch
from ml_collections import ConfigDict

from benchmarks import footage, torch_baseline
from mffl_jax import devices
from mffl_jax.cli.printing import print_table
from mffl_jax.config import load_config
from mffl_jax.experiments.benchmark import random_model
from mffl_jax.inference.classifier import Classifier
from mffl_jax.media.preprocessing import Preprocessing, gather, view_indices
from mffl_jax.media.reading import read_frames
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.comparison import relative_error
from mffl_jax.training.step import training_runtime
from mffl_jax.weights.folder import Model
from mffl_jax.weights.pretrained import load_pretrained

# From clips and labels to the logits in training, the gradients, and the probabilities in inference.
Side = Callable[[np.ndarray, np.ndarray], tuple[Any, Any, Any]]


def in_jax(model: Model, config: ConfigDict, precision: str) -> Side:
    config.train.precision, mesh = precision, devices.data_mesh(jax.devices()[:1])
    runtime, classifier = training_runtime(model.spec, config, mesh), Classifier(model, precision=precision)
    network = model.spec.network(runtime.dtype).clone(dropout=0)

    def results(variables: Any, batch: Any) -> tuple[Any, Any]:
        def loss(params: Any) -> tuple[jax.Array, jax.Array]:
            logits, _ = switch.apply(
                runtime, network, variables | {"params": params}, batch[0], True, training=True, mutable=["batch_stats"]
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean(), logits

        return jax.grad(loss, has_aux=True)(variables["params"])

    compiled = devices.compile_sharded(results, mesh, devices.REPLICATED)

    def run(clips: np.ndarray, labels: np.ndarray) -> tuple[Any, Any, Any]:
        gradients, logits = jax.device_get(compiled(model.variables, (clips, labels)))
        return logits, gradients, classifier(clips)

    return run


def in_pytorch(model: Model, _: ConfigDict, precision: str) -> Side:
    """As in the timed baseline: autocast in training, and cast weights in inference."""
    torch.backends.cudnn.allow_tf32 = False
    network: Any = torch_baseline.load(model).train()
    network.cls_head.dropout.eval()
    frozen = torch_baseline.load(model).eval().to(getattr(torch, precision)).requires_grad_(False)

    def run(clips: np.ndarray, labels: np.ndarray) -> tuple[Any, Any, Any]:
        inputs, targets = (torch.tensor(array, device=torch_baseline.DEVICE) for array in (clips, labels))
        with torch.autocast(torch_baseline.DEVICE, torch.bfloat16, enabled=precision != "float32"):
            logits = network(inputs).float()
        gradients = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, targets), list(network.parameters()))
        results = logits, list(gradients), frozen(inputs).float().softmax(-1)
        return jax.tree.map(lambda tensor: tensor.detach().cpu().numpy(), results)

    return run


def read_clip(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    frames = list(read_frames(path))
    (indices,) = view_indices(len(frames), preprocessing.num_frames, 1)
    return gather(indices, lambda index: preprocessing.fit(frames[index].pixels()))


def main() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=footage.HELP)
    parser.add_argument("--weights", default="clip", help="the trunk's, as in init.weights; the rest are random")
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--batches", type=int, default=16, help="of 4 clips each")
    args = parser.parse_args()
    model = random_model(config := load_config("fsvr", [f"--config.data.num_frames={args.frames}"]))
    if args.weights != "none":
        model.variables["params"].update(load_pretrained(args.weights).variables["params"])
    examples = footage.sample(args.data, 4 * args.batches)
    clips = np.stack([read_clip(example.path, model.spec.preprocessing) for example in examples])
    labels = np.array([model.spec.classes.index(example.label) for example in examples])
    rows = [["relative error: mean, median", "logits in training", "gradients", "probabilities in inference"]]
    for name, side in (("JAX", in_jax), ("PyTorch", in_pytorch)):
        narrow, wide = (side(model, config, precision) for precision in ("bfloat16", "float32"))
        batches = ((clips[first :: args.batches], labels[first :: args.batches]) for first in range(args.batches))
        errors = np.array([list(map(relative_error, narrow(*batch), wide(*batch), strict=True)) for batch in batches])
        rows.append([name, *(f"{column.mean():.4f}, {np.median(column):.4f}" for column in errors.T)])
    print_table(rows)


if __name__ == "__main__":
    main()
