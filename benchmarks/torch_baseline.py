"""Loads one of this project's models into PyTorch, and makes its training and inference steps."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from benchmarks import torch_models
from mffl_jax.weights.export import export_pytorch
from mffl_jax.weights.folder import Model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Up to this many frames a step is bound by kernel launches, and CUDA graphs pay.
_FRAMES_FOR_GRAPHS = 64


def load(model: Model) -> nn.Module:
    options, size, classes = model.spec.options, model.spec.preprocessing.size, len(model.spec.classes)
    if model.spec.architecture == "bcfsnet":
        network: Any = torch_models.BCFSNet(size, classes, options["threshold"])
    else:
        shape = (options[name] for name in ("width", "depth", "heads", "patch_size", "mffl_blocks"))
        head = torch_models.named(dropout=nn.Dropout(options["dropout"]), fc_cls=nn.Linear(options["width"], classes))
        network = torch_models.named(backbone=torch_models.Backbone(size, *shape), cls_head=head)
    with tempfile.TemporaryDirectory() as folder:
        export_pytorch(model, file := Path(folder, "model.safetensors"))
        network.load_state_dict(safetensors.torch.load_file(file), strict=True)
    if model.spec.architecture == "bcfsnet":
        network = network.to(memory_format=torch.channels_last)
    return network.to(DEVICE)


def make_step(model: Model, batch: dict[str, np.ndarray], job: str, mode: str, clip_norm: float) -> Callable[[], Any]:
    """`mode` is "float32", "bf16" or "compiled". Training uses autocast; inference casts the weights."""
    torch.backends.cudnn.benchmark = True
    network = load(model).train(job == "train")
    clips, labels = (
        torch.tensor(batch["clips"], device=DEVICE),
        torch.tensor(batch["labels"], device=DEVICE).long(),
    )
    if job == "infer" and mode != "float32":
        network = network.bfloat16()
    forward: Any = network
    if mode == "compiled":
        graphs = DEVICE == "cuda" and clips.shape[0] * clips.shape[1] <= _FRAMES_FOR_GRAPHS
        forward = torch.compile(network, mode="reduce-overhead" if graphs else None)
    optimizer = torch.optim.AdamW(network.parameters(), 2e-5, weight_decay=0.01, fused=True)

    def infer() -> Any:
        with torch.no_grad():
            return forward(clips).softmax(-1)

    def train() -> Any:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=mode != "float32"):
            loss = nn.functional.cross_entropy(forward(clips), labels)
        loss.backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(network.parameters(), clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return infer if job == "infer" else train


def wait(result: Any) -> None:
    result.cpu()


def peak_memory() -> int:
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0
