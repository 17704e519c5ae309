"""Fire and smoke recognition in JAX. These names are the public API; each is imported on first use."""

import importlib
import sys
from typing import Any

from mffl_jax.moved import MovedModules

_HOMES = {
    "Classifier": "inference.classifier",
    "Detector": "detection.detector",
    "UserError": "errors",
    "evaluate": "api",
    "load_config": "config",
    "load_model": "weights.folder",
    "train": "api",
}
__all__ = list(_HOMES)

# First, so that a folder of stale bytecode under an old name is not taken for the package.
sys.meta_path.insert(0, MovedModules())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mffl_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mffl_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
