"""How far bfloat16 moves logits and gradients from float32, here and in PyTorch: python -m benchmarks.agreement"""

import argparse
import os
from typing import Any

import jax
import numpy as np
import optax
import torch

from benchmarks import torch_baseline
from mffl_jax import devices
from mffl_jax.cli.printing import print_table
from mffl_jax.config import load_config
from mffl_jax.experiments.benchmark import random_batch, random_model
from mffl_jax.models import Runtime
from mffl_jax.weights.folder import Model
from mffl_jax.weights.pretrained import load_pretrained


def in_jax(model: Model, batch: dict[str, np.ndarray], precision: str) -> tuple[Any, Any]:
    network = model.spec.network(Runtime(**devices.runtime_settings(precision), fold_norms=True))

    def results(variables: Any, batch: Any) -> tuple[Any, Any]:
        def loss(params: Any) -> tuple[jax.Array, jax.Array]:
            logits, _ = network.apply(variables | {"params": params}, batch["clips"], True, mutable=["batch_stats"])
            return optax.softmax_cross_entropy_with_integer_labels(logits, batch["labels"]).mean(), logits

        return jax.grad(loss, has_aux=True)(variables["params"])[::-1]

    compiled = devices.compile_sharded(results, devices.data_mesh(jax.devices()[:1]), devices.REPLICATED)
    with jax.default_matmul_precision("highest" if precision == "float32" else None):
        return jax.device_get(compiled(model.variables, batch))


def in_pytorch(model: Model, batch: dict[str, np.ndarray], precision: str) -> tuple[Any, Any]:
    torch.backends.cudnn.allow_tf32 = False
    network: Any = torch_baseline.load(model).train()
    network.cls_head.dropout.eval()
    clips, labels = (torch.tensor(batch[name], device=torch_baseline.DEVICE) for name in ("clips", "labels"))
    with torch.autocast(torch_baseline.DEVICE, torch.bfloat16, enabled=precision != "float32"):
        logits = network(clips).float()
    torch.nn.functional.cross_entropy(logits, labels.long()).backward()
    return logits.detach().cpu().numpy(), [weight.grad.cpu().numpy() for weight in network.parameters()]


def relative_error(actual: Any, expected: Any) -> float:
    pairs = list(zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True))
    return float(sum(np.square(a - b).sum() for a, b in pairs) / sum(np.square(b).sum() for _, b in pairs)) ** 0.5


def main() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="clip", help="the trunk's, as in init.weights; the rest are random")
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--batch", type=int, default=8)
    args = parser.parse_args()
    model = random_model(load_config("fsvr", [f"--config.data.num_frames={args.frames}"]))
    if args.weights != "none":
        model.variables["params"].update(load_pretrained(args.weights).variables["params"])
    batch, rows = random_batch(model.spec, args.batch), [["relative error of bfloat16", "logits", "gradients"]]
    for name, compute in (("JAX", in_jax), ("PyTorch, autocast", in_pytorch)):
        narrow, wide = (compute(model, batch, precision) for precision in ("bfloat16", "float32"))
        rows.append([name, *(f"{relative_error(a, b):.4f}" for a, b in zip(narrow, wide, strict=True))])
    print_table(rows)


if __name__ == "__main__":
    main()
