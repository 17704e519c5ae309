"""A user's own Flax module, named as FILE.py:Class."""

import dataclasses
import functools
import hashlib
import inspect
import linecache
import sys
import traceback
import types
import typing
from pathlib import Path
from typing import Any

from mffl_jax.errors import UserError

_SIMPLE = (bool, int, float, str, tuple)
# The trainer and Flax fill these.
_GIVEN = ("num_classes", "dtype", "parent", "name")


def is_reference(name: object) -> bool:
    return isinstance(name, str) and ".py" in name


def read_code(reference: str) -> str:
    file, _, name = reference.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise UserError(f"{reference!r} does not name a module of your own. Write FILE.py:Class.")
    try:
        return Path(file).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise UserError(f"{file} cannot be read: {getattr(error, 'strerror', error)}.") from error


def digest(*codes: str) -> str:
    return hashlib.sha256(repr(codes).encode()).hexdigest()[:12]


def load_class(reference: str, code: str) -> Any:
    """Runs `code`, never the file that the reference names: a stored model may name any path."""
    import flax.linen as nn  # a config that names no module needs no Flax

    file, _, name = reference.rpartition(":")
    kind = getattr(_run(Path(file).name, code), name, None)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise UserError(f"{file} defines no flax.linen.Module named {name}.")
    return kind


@functools.cache
def _run(file: str, code: str) -> types.ModuleType:
    module = types.ModuleType(f"mffl_own_{digest(code)}")
    sys.modules[module.__name__] = module  # dataclasses look their module up
    label = f"<own {file}>"
    linecache.cache[label] = (len(code), None, code.splitlines(keepends=True), label)
    try:
        exec(compile(code, label, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise UserError(f"Running {file} gave {explain(error)}") from error
    return module


def explain(error: Exception) -> str:
    """An error in one line, with the last place in the user's code that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith("<own ")]
    place = f" (line {frames[-1].lineno} of {frames[-1].filename[5:-1]})" if frames else ""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}{place}"


def own_fields(kind: Any) -> dict[str, tuple[type, Any]]:
    """The type and default of each field that the user's classes declare, and that a config can hold."""
    annotations: dict[str, Any] = {}
    for owner in reversed(kind.__mro__):
        if not owner.__module__.startswith(("mffl_jax.", "flax.")):
            annotations |= inspect.get_annotations(owner, eval_str=True)
    found = {}
    for field in dataclasses.fields(kind):
        if field.name in annotations and field.name not in _GIVEN:
            default, hint = None if field.default is dataclasses.MISSING else field.default, annotations[field.name]
            optional = typing.get_origin(hint) in (types.UnionType, typing.Union)
            hint = typing.get_args(hint)[0] if optional else hint
            hint = typing.get_origin(hint) or hint
            # `rate: float = 1` must still take 0.5.
            sort = hint if default is None or (hint is float and type(default) is int) else type(default)
            if sort in _SIMPLE:
                found[field.name] = sort, default if default is None else sort(default)
    return found


def field_names(kind: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind)}
