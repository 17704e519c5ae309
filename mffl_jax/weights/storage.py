"""How model folders and training checkpoints use Orbax."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from mffl_jax.errors import UserError


def context() -> ocp.Context:
    """Every host holds all the weights, so each reads or writes alone and waits for no other."""
    if jax.process_count() > 1:
        # The one step of Orbax's save that ignores `active_processes`, and waits for every host.
        from orbax.checkpoint.experimental.v1._src.saving import execution

        execution._check_directory_consistency = lambda directory: None
    options = ocp.Context()
    options.multiprocessing.primary_host = jax.process_index()
    options.multiprocessing.active_processes = {jax.process_index()}
    options.multiprocessing.barrier_sync_key_prefix = f"host_{jax.process_index()}"
    # Weights barely compress.
    options.array.saving.use_compression = False
    return options


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """TensorStore reports a full disk as a ValueError that is pages long."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise UserError(
            f"Could not write {path}; what was there is kept. Is the disk full? ({summary(error)})"
        ) from error


def checksum(tree: Any) -> int:
    """Of 32-bit arrays. Orbax notices a missing or short file, but not changed bytes."""
    words = (np.ascontiguousarray(leaf).view(np.uint32) for leaf in jax.tree.leaves(tree))
    return sum(int(leaf.sum(dtype=np.uint32)) for leaf in words)


def verify(tree: Any, expected: int) -> None:
    if checksum(tree) != expected:
        raise ValueError("its values differ from those that were saved")


def summary(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0][:200]
