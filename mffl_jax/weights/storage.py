"""How model folders and training checkpoints use Orbax."""

import functools
import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import v1

from mffl_jax.errors import UserError

_ITEM = "state"
# How TensorStore's messages begin for a file that is missing, short or garbled.
_DAMAGE = ("NOT_FOUND", "OUT_OF_RANGE", "DATA_LOSS")


class DamageError(Exception):
    """The stored bytes are not those that were saved, so trying again cannot help."""


def _alone() -> dict[str, Any]:
    """Every host holds all the weights, so each reads or writes alone and waits for no other."""
    host = jax.process_index()
    return {"primary_host": host, "active_processes": {host}, "barrier_sync_key_prefix": f"host_{host}"}


def _reader() -> tuple[Any, Any]:
    """A context in which this host reads alone, and the function that loads a tree."""
    if not hasattr(v1, "load"):  # Orbax 0.11, which the extra [onnx] brings
        context = v1.Context(multiprocessing_options=v1.options.MultiprocessingOptions(**_alone()))
        return context, functools.partial(v1.load_pytree, checkpointable_name=_ITEM)
    context = v1.Context()
    for option, value in _alone().items():
        setattr(context.multiprocessing, option, value)
    return context, v1.load


def _handlers() -> tuple[Any, Any]:
    """Saves go through Orbax's first API, since those of `v1` wait for every host whatever its options say."""
    alone, registry = ocp.options.MultiprocessingOptions(**_alone()), ocp.handlers.DefaultCheckpointHandlerRegistry()
    # Weights barely compress.
    arrays = ocp.PyTreeCheckpointHandler(use_zarr3=True, use_compression=False, multiprocessing_options=alone)
    registry.add(_ITEM, ocp.args.PyTreeSave, arrays)
    return alone, registry


def manager(folder: Path, kept: int) -> ocp.CheckpointManager:
    """Saves numbered checkpoints in the background. `folder` must exist."""
    alone, registry = _handlers()
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(kept),
        multiprocessing_options=alone,
        create=False,
        cleanup_tmp_directories=True,
        save_root_metadata=False,
    )
    return ocp.CheckpointManager(folder, options=options, handler_registry=registry)


def arguments(tree: Any) -> Any:
    return ocp.args.Composite(**{_ITEM: ocp.args.PyTreeSave(tree)})


def save(folder: Path, tree: Any) -> None:
    alone, registry = _handlers()
    handler = ocp.CompositeCheckpointHandler(
        composite_options=ocp.CompositeOptions(multiprocessing_options=alone), handler_registry=registry
    )
    with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        checkpointer.save(folder, args=arguments(tree))


def load(folder: Path, expected: int | str | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
    """A tree, and the notes saved with it. They hold its checksum, unless that is `expected`."""
    context, load_tree = _reader()
    try:
        with context:
            notes: Any = v1.checkpointables_metadata(folder).custom_metadata or {}
            tree = dict(load_tree(folder))
        expected = notes.get("checksum") if expected is None else expected
        if expected != (_word_sum(tree) if isinstance(expected, int) else checksum(tree)):
            raise DamageError("its values differ from those that were saved")
    except Exception as error:
        signs = (DamageError, FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, v1.errors.InvalidLayoutError)
        if not (isinstance(error, signs) or str(error).startswith(_DAMAGE)):
            raise UserError(f"Could not read {folder}, which is left as it is: {summary(error)}") from error
        # Orbax takes a file that it cannot read for one that is missing. This raises the true error.
        for parent, _, names in os.walk(folder, onerror=_unless_missing):
            for name in names:
                with Path(parent, name).open("rb") as file:
                    hashlib.file_digest(file, "sha1")
        raise DamageError(summary(error)) from error
    return tree, notes


def _unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """TensorStore reports a full disk as a ValueError that is pages long."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise UserError(
            f"Could not write {path}; what was there is kept. Is the disk full? ({summary(error)})"
        ) from error


def checksum(tree: Any) -> str:
    """Of the arrays' names and bytes, in order. Orbax notices a missing or short file, but not changed bytes."""
    value = 0
    for path, leaf in jax.tree.leaves_with_path(tree):
        value = zlib.crc32(jax.tree_util.keystr(path).encode(), value)
        value = zlib.crc32(np.ascontiguousarray(leaf).view(np.uint8).data, value)
    return f"crc32:{value:08x}"


def _word_sum(tree: Any) -> int:
    """The checksum of format 1."""
    words = (np.ascontiguousarray(leaf).view(np.uint32) for leaf in jax.tree.leaves(tree))
    return sum(int(leaf.sum(dtype=np.uint32)) for leaf in words)


def summary(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0][:200]
