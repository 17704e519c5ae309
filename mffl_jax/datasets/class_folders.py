"""Takes each file's class and split from the folders that it lies in, and refuses a tree that can be read two ways."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from mffl_jax.errors import UserError
from mffl_jax.files import cache_folder, datasets_folder
from mffl_jax.labels.lists import Row
from mffl_jax.labels.names import STANDARD_CLASSES, class_name, printable, split_name
from mffl_jax.labels.numbering import NUMBER, label_of, names_in
from mffl_jax.media.finding import find_files, is_clutter, media_files
from mffl_jax.run_folder import is_output

_log = logging.getLogger(__name__)
_NOT_REAL = re.compile(
    r"(?i)false.?(alarm|alert|pos|detect)|fake|look.?alike|(fire|smoke).?like|hard.?neg|distractor|^(false|fps?)$"
)
_NOT_CLASSES = ("images", "jpegimages", "labels", "masks", "annotations", "segmentationclass")


def read(root: Path, classes: Sequence[str]) -> Iterator[tuple[Path, str, str | None, str | None]]:
    """Each file, its class, its split and its subfolder of the class. Nothing, if no file lies in a class folder."""
    files = without_outputs(root, media_files(root))
    tree = {parent for folder in {file.parent for file in files} for parent in _below(root, folder)}
    paths = {file.parent: file.relative_to(root).parts[:-1] for file in files}
    folders = {folder: tuple(part for part in parts if not split_name(part)) for folder, parts in paths.items()}
    while folders and _is_wrapped(list(folders.values()), classes):
        folders = {folder: parts[1:] for folder, parts in folders.items()}
    if not any(folders.values()):
        return
    depths = _class_depths(root, folders)
    written = {folder: parts[depths[folder]] for folder, parts in folders.items()}
    names = dict(enumerate(classes))
    if not names and all(map(NUMBER.fullmatch, written.values())):
        names = dict(names_in([*_below(root, Path(os.path.commonpath(list(folders)))), root]))
    labels = {folder: _label(folder, name, names) for folder, name in written.items()}
    _check_empty_folders(root, tree, set(labels.values()), set(written.values()))
    for file in files:
        folder = file.parent
        subfolder = "/".join(folders[folder][depths[folder] + 1 :]).lower()
        yield file, labels[folder], split_in(paths[folder]), subfolder or None


def split_in(parts: Sequence[str]) -> str | None:
    return next(filter(None, map(split_name, reversed(parts))), None)


def without_outputs(root: Path, files: Sequence[Path]) -> list[Path]:
    """Leaves out what this program wrote inside the dataset, such as a run's plots."""
    ours = (cache_folder(), datasets_folder())
    kept = {
        folder
        for folder in {file.parent for file in files}
        if not any(is_output(parent) or parent in ours for parent in _below(root, folder))
    }
    return [file for file in files if file.parent in kept]


def _below(root: Path, folder: Path) -> list[Path]:
    """`folder` and its parents, as far as they lie inside `root`."""
    return [folder, *folder.parents][: len(folder.relative_to(root).parts)]


def _is_standard(part: str) -> bool:
    return class_name(part) in STANDARD_CLASSES


def _is_wrapped(folders: Sequence[tuple[str, ...]], classes: Sequence[str]) -> bool:
    """Whether all lie in one folder that is no class. In fire/north and fire/south, fire is the class."""
    if not all(len(parts) > 1 and parts[0] == folders[0][0] for parts in folders):
        return False
    inner = {class_name(part) for parts in folders for part in parts[1:]}
    return not _is_standard(folders[0][0]) or any(
        name in (*STANDARD_CLASSES, *map(class_name, classes)) or name == "0" for name in inner
    )


def _class_depths(root: Path, folders: dict[Path, tuple[str, ...]]) -> dict[Path, int]:
    """Which part of each path is the class. In site/fire/file it is not the first."""
    depths = {
        folder: next((i for i, part in enumerate(parts) if _is_standard(part)), None)
        for folder, parts in folders.items()
    }
    nested, on_top = any(depths.values()), 0 in depths.values()
    with_normal = {parts[0] for parts in folders.values() if "normal" in map(class_name, parts)}
    for folder, parts in folders.items():
        if not parts:
            raise UserError(f"{folder} has files that are in no class folder. Move them into one, or out of {root}.")
        if (depth := depths[folder]) is None:
            if nested:
                raise UserError(
                    f"{folder} is in no normal, fire or smoke folder, while other files are, below the top level. "
                    "Put the class folders at the top."
                )
            continue
        label = class_name(parts[depth])
        rivals = [part for part in parts if _is_standard(part) and class_name(part) != label]
        rivals += [part for part in parts if label != "normal" and _NOT_REAL.search(part)]
        # Beside class folders, a folder is a class as well, unless it holds a whole dataset.
        rivals += [parts[0]] if depth and on_top and parts[0] not in with_normal else []
        if rivals:
            raise UserError(
                f"The files in {folder} could be {parts[depth]!r} or {rivals[0]!r}. "
                "Move them into the one class folder that fits, or rename a folder."
            )
    return {folder: depth or 0 for folder, depth in depths.items()}


def _label(folder: Path, written: str, names: dict[int, str]) -> str:
    if "\\udc" in printable(written):
        raise UserError(
            f"The name of the class folder {printable(written)} is not UTF-8, and its encoding cannot be told for "
            "sure. Rename it. If it is in an archive, unpack that with a tool that knows the encoding."
        )
    if not names and written.lower() in _NOT_CLASSES:
        raise UserError(
            f"{folder}: {written!r} is no class. Put the files in a folder for each class, or list them. Boxes are "
            "read in YOLO's layout: images/NAME.jpg, labels/NAME.txt and a data.yaml."
        )
    return label_of(Row(str(folder), folder, {"label": written}), names) if names else class_name(written)


def _check_empty_folders(root: Path, tree: Collection[Path], labels: set[str], written: set[str]) -> None:
    """A class with no files would vanish, and its neighbours' subfolders could pass for the classes."""
    for parent in sorted({root, *tree}):
        # Inside a class folder there are only sources.
        in_class = not written.isdisjoint(parent.relative_to(root).parts)
        with os.scandir(parent) as entries:
            bare = [Path(entry) for entry in entries if not entry.is_file() and Path(entry) not in tree]
        for path in sorted(path for path in bare if not is_clutter(path)):
            if not path.exists() and not path.suffix:
                raise UserError(
                    f"{path} is a link to {path.readlink()}, which is missing. Mount it, or remove the link."
                )
            if in_class or not path.is_dir() or split_name(path.name) or class_name(path.name) in labels:
                continue
            empty = not find_files(path) and not any(map(is_output, path.rglob("")))
            if class_name(path.name) == "normal" or (empty and labels.isdisjoint(STANDARD_CLASSES)):
                raise UserError(f"{path} looks like a class, but has no images or videos. Fill it, or remove it.")
            if empty or _is_standard(path.name):
                _log.warning("%s has no images or videos, so it is no class.", path)
