"""Weights and clips from a formula, so that a test can repeat what another library computed on them."""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np


def _noise(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """From -0.5 to 0.5."""
    n = np.arange(math.prod(shape), dtype=np.int64) + seed % 10007
    return ((31 * n * n + 7 * n) % 10007 / 10007 - 0.5).reshape(shape)


def weight(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """It depends on the whole name, so a tensor in the wrong place changes the outputs."""
    values = _noise(shape, zlib.crc32(name.encode()))
    if name.endswith("weight") and len(shape) > 1:
        values *= 3 / math.sqrt(math.prod(shape[1:]))
    elif name.endswith(("weight", "running_var", "gamma")):
        values += 1
    return values.astype(np.float32)


def clips(frames: int, size: int) -> np.ndarray:
    """Two clips. Their frames differ in contrast, so that their order shows."""
    contrast = np.linspace(0.2, 1, 2 * frames).reshape(2, frames, 1, 1, 1)
    return (255 * contrast * (_noise((2, frames, size, size, 3), 0) + 0.5)).astype(np.uint8)


def layout(tensors: Mapping[str, Any]) -> str:
    """A checksum of the tensors' names and shapes."""
    return f"{zlib.crc32(repr(sorted((name, tuple(value.shape)) for name, value in tensors.items())).encode()):08x}"
