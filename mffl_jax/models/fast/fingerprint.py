"""Tells whether a module's code is still the code that a fast form was written for."""

import ast
import functools
import hashlib
import inspect
import linecache
import textwrap
from collections.abc import Callable, Collection, Iterator
from typing import Any

_OURS = "mffl_jax.models."


def fingerprint(module: type, apart: Collection[type] = ()) -> str:
    """Of `module.__call__` and all of this package that it names, except the classes `apart`.

    It follows the live objects, so it also sees what a notebook has replaced. Comments and layout do not count.
    """
    seen: set[int] = {id(other) for other in apart if other is not module}

    def describe(value: Any) -> Iterator[str]:
        if isinstance(value, int | float | str | tuple | dict):
            yield repr(value)
        elif id(value) not in seen:
            seen.add(id(value))
            if inspect.isclass(value) and value.__module__.startswith(_OURS):
                for method in _methods(value):
                    yield from describe_function(method)
            elif inspect.isfunction(value) and value.__module__.startswith(_OURS) and not value.__closure__:
                yield from describe_function(value)

    def describe_function(function: Callable[..., Any]) -> Iterator[str]:
        text, names = _parse(function.__code__)
        yield text
        for name in names:
            if name in function.__globals__:
                yield from describe(function.__globals__[name])

    return hashlib.sha256("\n".join(describe(module)).encode()).hexdigest()[:8]


def _methods(kind: type) -> Iterator[Callable[..., Any]]:
    """Those that people wrote, not Flax or `dataclass`. A field's default, such as an initializer, is JAX's code."""
    fields = getattr(kind, "__dataclass_fields__", ())
    for owner in kind.__mro__:
        for name, member in sorted(vars(owner).items()) if owner.__module__.startswith(_OURS) else ():
            member = getattr(member, "__func__", member)
            while inspect.isfunction(member) and member.__globals__["__name__"].startswith("flax."):
                member = getattr(member, "__wrapped__", None)
            if inspect.isfunction(member) and name not in fields and (name == "__call__" or not name.startswith("_")):
                yield member


@functools.cache
def _parse(code: Any) -> tuple[str, list[str]]:
    """A function's source in a standard form, and the names in it."""
    # inspect.getsource would first search every loaded module for the file.
    lines = inspect.getblock(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :])
    try:
        function: Any = ast.parse(textwrap.dedent("".join(lines))).body[0]
    except IndexError, SyntaxError:
        return "no source", []
    if isinstance(function, ast.FunctionDef) and ast.get_docstring(function):
        del function.body[0]
    return ast.unparse(function), sorted({node.id for node in ast.walk(function) if isinstance(node, ast.Name)})
