"""Where the project's files live, and how to write them so that a crash leaves the old ones whole."""

import csv
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from mffl_jax.errors import UserError


def cache_folder() -> Path:
    """Holds what can be made again: converted weights, compiled programs, the demo's clips."""
    return local_path(os.environ.get("MFFL_CACHE_DIR") or "~/.cache/mffl-jax", "MFFL_CACHE_DIR").absolute()


def datasets_folder() -> Path:
    return local_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets", "TFDS_DATA_DIR").absolute()


def check_homes() -> None:
    """Refuses a URL in the environment now, and not after some work is done."""
    cache_folder()
    datasets_folder()


def local_path(path: str | Path, what: str = "The path") -> Path:
    """Refuses a URL, which Path would take for a folder named like `gs:`."""
    # One slash is enough, since Path has merged the two.
    if url := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/+(.*)", str(path)):
        raise UserError(
            f"{what} {url[1]}://{url[2]} is a URL, but only local paths work. "
            "Mount the bucket, as with gcsfuse, and give the folder that it is mounted on."
        )
    return Path(path).expanduser()


def bundled_folder(name: str) -> Path:
    """`configs` or `tfds_builders`. They lie beside the package, but a wheel has `configs` inside it."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def find_file(name: str | Path, bundle: str) -> Path:
    """The file `name`, or else the bundled one that `fsvr`, `fsvr.py` and `configs/fsvr.py` all mean."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    bundled = {file.stem: file for file in sorted(bundled_folder(bundle).glob("[!_]*.py"))}
    if path.parent in (Path(), Path(bundle)) and path.stem in bundled:
        return bundled[path.stem]
    raise UserError(f"{name}: no such file, and not one of {', '.join(bundled)}.")


def refuse_existing(path: Path) -> None:
    """An empty folder may be filled; anything else is the user's."""
    if (path := local_path(path)).exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path} already exists, and is left as it is. Remove it, or choose another path.")


@contextmanager
def staged(target: Path, replace: bool = True) -> Iterator[Path]:
    """Yields a path beside `target` for a new file or folder, which becomes `target` only once it is whole."""
    target = local_path(target).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial, retired = target.with_name(f".partial-{target.name}"), retired_path(target)
    # The lock shows that anything under these names was left by a killed process.
    with _lock(target.with_name(f".lock-{target.name}")):
        try:
            remove(partial)
            if not replace:
                refuse_existing(target)
            yield partial
            if not replace:
                refuse_existing(target)  # it may have appeared meanwhile
            if target.is_dir():
                # A rename cannot replace a folder that has contents.
                remove(retired)
                target.rename(retired)
            partial.replace(target)
        finally:
            if retired.exists() and not target.exists():
                retired.rename(target)
            remove(partial)
            remove(retired)


def made_once(target: Path, make: Callable[[Path], object]) -> Path:
    """`target`, which `make` first creates at the path it is given, unless this or another process has."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with _lock(target.with_name(f".making-{target.name}")):
            if not target.exists():
                with staged(target) as partial:
                    make(partial)
    return target


def retired_path(folder: Path) -> Path:
    """Where the old folder is for the instant between `staged`'s two renames."""
    return folder.with_name(f".retired-{folder.name}")


@contextmanager
def _lock(path: Path) -> Iterator[None]:
    with FileLock(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def read_json(path: Path, newest_format: int | None = None, keys: Iterable[str] = ()) -> dict[str, Any]:
    """A JSON object that this project wrote, in a `format_version` that it knows, and with all of `keys`."""
    try:
        stored = dict(json.loads(path.read_text(encoding="utf-8")))
        too_new = newest_format is not None and stored["format_version"] > newest_format
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is damaged, or was not written by mffl-jax ({error!r}).") from error
    if too_new:
        raise UserError(f"{path} has format {stored['format_version']}, which needs a newer mffl-jax.")
    if missing := [key for key in keys if key not in stored]:
        raise UserError(f"{path} is damaged, or was not written by mffl-jax (it has no {missing[0]!r}).")
    return stored


def with_tuples(value: Any) -> Any:
    """JSON has only lists, where configs and Flax modules have tuples."""
    if isinstance(value, dict):
        return {key: with_tuples(inner) for key, inner in value.items()}
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Writes rows so that a spreadsheet shows every string as text and runs none as a formula."""
    with staged(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([_inert(cell) for cell in row] for row in rows)


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
