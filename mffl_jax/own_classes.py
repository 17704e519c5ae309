"""Writes a module's class, as from a notebook, to a file of its own, since a model folder must keep its code."""

import ast
import hashlib
import inspect
import linecache
import symtable
import textwrap
from types import FunctionType, ModuleType
from typing import Any

from mffl_jax.errors import UserError
from mffl_jax.files import cache_folder, write_text


def reference_to(kind: type) -> str:
    """FILE.py:Class, for a file with the class and all that it uses from its own module."""
    statements: dict[str, str] = {}
    _collect(kind.__name__, kind, kind.__module__, statements)
    code = "\n\n".join(statements.values()) + "\n"
    path = cache_folder() / "modules" / hashlib.sha256(code.encode()).hexdigest()[:12] / f"{kind.__name__}.py"
    write_text(path, code)
    return f"{path}:{kind.__name__}"


def _collect(name: str, value: Any, home: str, statements: dict[str, str]) -> None:
    """Adds a statement that gives `name` its value, after those that it needs."""
    if name in statements:
        return
    if isinstance(value, ModuleType):
        statements[name] = f"import {value.__name__} as {name}"
    elif not (callable(value) and hasattr(value, "__qualname__")):
        statements[name] = f"{name} = {_literal(name, value)}"
    elif value.__module__ != home:
        statements[name] = f"from {value.__module__} import {value.__name__} as {name}"
    else:
        statements[name] = ""  # in case it uses itself
        source, scope = _definition(value)
        for used in sorted(_globals_in(symtable.symtable(source, "", "exec"))):
            if used in scope:
                _collect(used, scope[used], home, statements)
        del statements[name]
        statements[name] = source + f"\n{name} = {value.__name__}" * (name != value.__name__)


def _literal(name: str, value: Any) -> str:
    try:
        ast.literal_eval(text := repr(value))
    except ValueError, SyntaxError:
        raise UserError(
            f"Your module uses the variable {name}, a {type(value).__name__}, which cannot be written to its file. "
            "Make it inside the module, or put the module in a file and name it as FILE.py:Class."
        ) from None
    return text


def _globals_in(table: symtable.SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(_globals_in, table.get_children()))


def _definition(value: Any) -> tuple[str, dict[str, Any]]:
    """Its source, and the names that it sees. `inspect` cannot find a class in a notebook, but can its methods."""
    members = vars(value).values() if isinstance(value, type) else [value]
    for function in map(inspect.unwrap, members):
        if isinstance(function, FunctionType):
            text, line = "".join(linecache.getlines(function.__code__.co_filename)), function.__code__.co_firstlineno
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
                    first = min(part.lineno for part in (node, *node.decorator_list))
                    if first <= line <= (node.end_lineno or 0):
                        source = textwrap.dedent("\n".join(text.splitlines()[first - 1 : node.end_lineno]))
                        return source, function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    raise UserError(f"Python has no source for {value.__name__}. Put it in a file, and name it as FILE.py:Class.")
