"""How builds of format 1 listed a user's own data. A run that began on such a build needs it again, faults included.

Nothing is checked here, since the caller uses the result only if its digest is the one that the run recorded.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from mffl_jax.datasets.class_folders import split_in, without_outputs
from mffl_jax.datasets.layouts import Example, source_by_name, split_of_list
from mffl_jax.errors import UserError
from mffl_jax.labels.lists import locate, read_cells
from mffl_jax.labels.names import STANDARD_CLASSES, plain_name, split_name
from mffl_jax.labels.text import read_text
from mffl_jax.media.finding import find_files, is_media

_NUMBER = re.compile(r"[-+]?\d{1,9}([.,]0*)?")
_NORMAL = ("nofiresmoke", "nofire", "nonfire", "notfire", "nonfireimages", "default", "neutral", "negative")
_SYNONYMS = {**dict.fromkeys(_NORMAL, "normal"), "fireimages": "fire"}


def list_examples(root: Path, lists: Sequence[str], classes: Sequence[str]) -> list[Example]:
    tables = [root] if root.is_file() else [root / name for name in lists]
    try:
        if tables:
            return _with_sources([example for table in tables for example in _from_list(table, classes)], ())
        return _from_folders(root, classes)
    except (LookupError, ValueError, StopIteration) as error:
        raise UserError(f"{root} had no build of format 1.") from error


def _class(written: str, classes: Sequence[str] = ()) -> str:
    name = plain_name(classes[int(re.split("[.,]", written)[0])] if classes and _NUMBER.fullmatch(written) else written)
    return _SYNONYMS.get("".join(filter(str.isalnum, name)), name)


def _from_folders(root: Path, classes: Sequence[str]) -> list[Example]:
    files = without_outputs(root, list(filter(is_media, find_files(root))))
    paths = [file.relative_to(root).parts[:-1] for file in files]
    folders = [tuple(part for part in parts if not split_name(part)) for parts in paths]
    while folders and all(len(parts) > 1 and parts[0] == folders[0][0] for parts in folders):
        folders = [parts[1:] for parts in folders]
    examples, subfolders = [], []
    for file, path, parts in zip(files, paths, folders, strict=True):
        depth = next((i for i, part in enumerate(parts) if _class(part) in STANDARD_CLASSES), 0)
        examples.append(Example(file, _class(parts[depth], classes), split_in(path)))
        subfolders.append("/".join(parts[depth + 1 :]).lower() or None)
    return _with_sources(examples, subfolders)


def _from_list(table: Path, classes: Sequence[str]) -> list[Example]:
    examples = {}
    for cells in read_cells(table, read_text(table)[0], ("path", "label")).values():
        path = next(filter(None, (locate(home, cells["path"]) for home in table.absolute().parents[:3])))
        label, split = _class(cells["label"], classes or STANDARD_CLASSES), split_name(cells.get("split", ""))
        examples[path] = Example(path, label, split or split_of_list(table), cells.get("source") or None)
    return list(examples.values())


def _with_sources(examples: list[Example], subfolders: Sequence[str | None]) -> list[Example]:
    if any(example.source or example.split for example in examples):
        return examples
    names = [source_by_name(example.path) for example in examples]
    for guesses in ([folder or name for folder, name in zip_longest(subfolders, names)], names):
        sources = defaultdict(set)
        for example, guess in zip(examples, guesses, strict=True):
            sources[example.label].add(guess or example.path)
        if min(map(len, sources.values())) >= 3:
            return [replace(example, source=guess) for example, guess in zip(examples, guesses, strict=True)]
    return examples
