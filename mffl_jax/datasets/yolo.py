"""Reads a detection dataset in YOLO's layout, as Roboflow exports it, and takes each image's class from its boxes."""

import functools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import yaml

from mffl_jax.datasets.class_folders import split_in, without_outputs
from mffl_jax.errors import UserError
from mffl_jax.labels.boxes import class_of, label_file, read_boxes
from mffl_jax.labels.names import STANDARD_CLASSES, class_name, split_name
from mffl_jax.labels.numbering import names_in
from mffl_jax.labels.text import read_lines, read_text
from mffl_jax.media.finding import find_files, is_media

_log = logging.getLogger(__name__)
_ADVICE = "Say what each box is, in their order, with data.classes (--classes), as in: --classes fire,other,smoke"
_FIRE, _SMOKE = re.compile("(wild|forest)?fires?|flames?"), re.compile("smokes?")
_NO_HAZARD = re.compile(r"extinguisher|hydrant|truck|engine|fighter|fireman|detector|exit|like|fake|false")


def read(root: Path, classes: Sequence[str]) -> list[tuple[Path, str, str | None]]:
    """Each image, its class and its split. Nothing, if `root` is laid out otherwise."""
    found = find_files(root)
    files = without_outputs(root, [file for file in found if is_media(file)])
    labels = {file: label_file(file) for file in files if "images" in map(str.lower, file.parent.parts)}
    in_paths = {
        class_name(part) for folder in {file.parent for file in files} for part in folder.relative_to(root).parts
    }
    if not any(map(Path.is_file, labels.values())) or len(in_paths.intersection(STANDARD_CLASSES)) > 1:
        return []
    _check_unlabelled(labels, found)
    if outside := [file for file in files if file not in labels]:
        _log.warning("Passing over %d files that are in no images folder, such as %s.", len(outside), outside[0])

    names_of = functools.cache(lambda folder: dict(names_in([folder])))

    @functools.cache
    def meanings(folder: Path) -> dict[int, tuple[str, str]]:
        # Merged datasets each have their own names, and the source may be one split of a dataset.
        nearby = [path for path in (folder, *folder.parents) if path.is_relative_to(root.parent) and path.is_dir()]
        return _meanings(
            folder, dict(enumerate(map(class_name, classes))) or next(filter(None, map(names_of, nearby)), {})
        )

    counts, examples = Counter[tuple[str, str]](), {}
    for image, file in labels.items():
        known = list(meanings(file.parent).values())
        counts.update(dict.fromkeys(known, 0))
        names = [box.name for box in read_boxes(file, [name for name, _ in known])]
        counts.update((name, dict(known)[name]) for name in names)
        examples[image] = class_of(dict(known)[name] for name in names)
    _log.info(
        "An image is fire if any of its boxes is, else smoke, else normal. The boxes count as: %s.",
        ", ".join(f"{name} -> {meaning} ({count})" for (name, meaning), count in counts.items()),
    )
    splits = _splits(root, list(examples))
    return [(image, label, splits.get(image)) for image, label in examples.items()]


def _meanings(folder: Path, names: dict[int, str]) -> dict[int, tuple[str, str]]:
    if list(names) != list(range(len(names))) or not names:
        raise UserError(f"No data.yaml or classes.txt names the boxes in {folder} from 0. {_ADVICE}")
    meanings = {number: (name, _box_class(name)) for number, name in names.items()}
    if all(meaning == "normal" for _, meaning in meanings.values()):
        raise UserError(f"None of the boxes' names ({', '.join(names.values())}) is fire or smoke. {_ADVICE}")
    return meanings


def _box_class(name: str) -> str:
    """`black smoke` is smoke and `fire truck` is normal, but `smoke_2` and `fire-smoke` could be anything."""
    if name == "normal" or _NO_HAZARD.search(name) or not (_FIRE.search(name) or _SMOKE.search(name)):
        return "normal"
    *before, last = re.findall(r"[^\W_]+", name)
    if not any(_FIRE.search(word) or _SMOKE.search(word) or word in ("no", "non", "not") for word in before):
        for meaning, words in (("fire", _FIRE), ("smoke", _SMOKE)):
            if words.fullmatch(last):
                return meaning
    raise UserError(f"A box named {name!r} may be fire, smoke or neither. {_ADVICE}")


def _check_unlabelled(labels: dict[Path, Path], found: Sequence[Path]) -> None:
    """No label file means no boxes, unless the labels were withheld or are named otherwise."""
    by_folder = defaultdict(list)
    for image, file in labels.items():
        by_folder[image.parent].append(file.is_file())
    for folder, labelled in by_folder.items():
        if not any(labelled) and class_name(folder.name) != "normal":
            raise UserError(
                f"No image in {folder} has a label file, so their classes are unknown. If they are all normal, give "
                "one an empty label file; otherwise move the folder away."
            )
    spare = {str(file).lower(): file for file in set(found) - set(labels.values())}
    unlabelled = [image for image, file in labels.items() if not file.is_file()]
    for image in unlabelled:
        for guess in (labels[image], labels[image].with_name(f"{image.name}.txt")):
            if stray := spare.get(str(guess).lower()):
                raise UserError(f"{stray} seems to hold the boxes of {image.name}. Name it {labels[image].name}.")
    if unlabelled:
        _log.warning("%d images have no label file and count as normal, such as %s.", len(unlabelled), unlabelled[0])


def _splits(root: Path, images: Sequence[Path]) -> dict[Path, str | None]:
    """From the folders' names, else from data.yaml. A set that is all for training is left to be split."""
    splits = {image: split_in(image.relative_to(root).parts[:-1]) for image in images}
    if not all(splits.values()):
        declared = _declared_splits(root, images)
        splits = {image: split or declared.get(image) for image, split in splits.items()}
    return {} if set(splits.values()) == {"train"} else splits


def _declared_splits(root: Path, images: Sequence[Path]) -> dict[Path, str]:
    """data.yaml gives each split folders, or files that list images."""
    declared: dict[Path, str] = {}
    homes = {parent for folder in {image.parent for image in images} for parent in folder.parents}
    for file in sorted(file for home in homes if home.is_relative_to(root) for file in home.glob("[!.]*.y*ml")):
        try:
            content = dict(yaml.load(read_text(file)[0], yaml.BaseLoader))
        except yaml.YAMLError, TypeError, ValueError:
            continue  # some other tool's file; `names_in` refuses a broken one that has names
        for key, value in content.items():
            for entry in (value if isinstance(value, list) else [value]) if (split := split_name(key)) else ():
                place = _find(file.parent, str(entry))
                paths = [place]
                if place and place.is_file():
                    paths = [_find(place.parent, line.strip()) for line in read_lines(place)]
                for found in (one for one in paths if one):
                    # Many give one folder for every split, which leaves nothing to test on.
                    declared[found] = "train" if declared.get(found, split) != split else str(split)
    return {image: declared[path] for image in images for path in (*image.parents[::-1], image) if path in declared}


def _find(home: Path, written: str) -> Path | None:
    """The paths are often those of the maker's machine, so their longest ending that exists counts."""
    parts = [part for part in PurePosixPath(written.replace("\\", "/")).parts if part not in ("/", "..")]
    return next(filter(Path.exists, (home.joinpath(*parts[i:]) for i in range(len(parts)))), None)
