"""The one place where fast forms are switched in: it runs a literal network, and answers some of its calls."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from mffl_jax.models.fast.fingerprint import fingerprint
from mffl_jax.models.fast.forms import CALLED_BY_TRUNK, FORMS, Form
from mffl_jax.models.fast.runtime import Call, Runtime

_log = logging.getLogger(__name__)


def apply(
    runtime: Runtime, network: nn.Module, variables: Any, *args: Any, training: bool = False, **kwargs: Any
) -> Any:
    """`network.apply(variables, *args, **kwargs)`. `training` says that a gradient will be taken."""
    # Accelerators round float32 products to 10 or 7 bits unless told not to.
    rounds = runtime.dtype == jnp.float32 and runtime.mesh and not runtime.on_cpu
    precision = "highest" if rounds else jax.config.values["jax_default_matmul_precision"]
    with nn.intercept_methods(_Switch(runtime, training)), jax.default_matmul_precision(precision):
        return network.apply(variables, *args, **kwargs)


def stands_in(form: Form, module: nn.Module) -> bool:
    """Only for the exact class and the exact code that the form was written for."""
    kind = type(module)
    if kind not in form.literals:
        for literal, written_for in form.literals.items():
            if written_for and isinstance(module, literal):
                _say_once(f"{kind.__name__} is a subclass of {literal.__name__}, so it runs as written.")
        return False
    if form.literals[kind] not in (None, current_fingerprint(form, kind)):
        _say_once(f"{kind.__name__}, or code that it uses, has been edited, so it runs as written.")
        return False
    return form.takes(module)


def current_fingerprint(form: Form, kind: type[nn.Module]) -> str | None:
    return form.literals[kind] and fingerprint(kind, CALLED_BY_TRUNK if form.name == "trunk" else ())


@functools.cache
def _say_once(message: str) -> None:
    _log.warning(message)


class _Switch:
    """A Flax interceptor."""

    def __init__(self, runtime: Runtime, training: bool) -> None:
        self._runtime, self._training, self._recomputing = runtime, training, False
        self._forms = [form for form in FORMS if form.function and form.name in runtime.forms]
        self._overrides: dict[Any, Callable[..., Any]] = {}

    def __call__(self, as_written: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
        module = context.module
        if context.method_name != "__call__" or module.scope is None:
            return as_written(*args, **kwargs)
        if self._runtime.remat and len(module.path) == 1 and not self._recomputing:
            return self._recompute(module, args, kwargs)
        function = self._overrides.get((type(module), module.path)) or next(
            (form.function for form in self._forms if stands_in(form, module)), None
        )
        if not function:
            return as_written(*args, **kwargs)
        return function(Call(module, as_written, self._runtime, self._training, self._overrides), *args, **kwargs)

    def _recompute(self, module: nn.Module, args: tuple, kwargs: dict) -> Any:
        static = tuple(i for i, value in enumerate(args, 1) if not isinstance(value, jax.Array))
        self._recomputing = True
        try:
            return nn.remat(lambda inner, *values: inner(*values, **kwargs), static_argnums=static)(module, *args)
        finally:
            self._recomputing = False
