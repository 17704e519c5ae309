"""The import paths that the manual, the builders and the sweeps of release 0.1.0 showed, and where they lead now."""

import importlib
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "mffl_jax.data": (),
    "mffl_jax.data.builder": ("datasets.builder",),
    "mffl_jax.data.layouts": ("datasets.layouts",),
    "mffl_jax.data.manifest": ("datasets.layouts", "labels.names"),
    "mffl_jax.experiments.table": ("experiments.sweep_definition",),
    "mffl_jax.inference.predict": ("detection.detector",),
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self, is_package=True) if fullname in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for home in _MOVED[module.__name__]:
            names = vars(importlib.import_module(f"mffl_jax.{home}"))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("_")})
