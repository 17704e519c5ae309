"""One spelling for each class and split."""

import unicodedata
from collections.abc import Iterable

STANDARD_CLASSES = ("normal", "fire", "smoke")
SPLITS = ("train", "validation", "test")

_NORMAL_NAMES = (
    "nofiresmoke",
    "nofire",
    "nonfire",
    "notfire",
    "nonfireimages",
    "default",
    "neutral",
    "negative",
)
_CLASS_SYNONYMS = {**dict.fromkeys(_NORMAL_NAMES, "normal"), "fireimages": "fire"}
_SPLIT_SYNONYMS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def class_name(text: str) -> str:
    """One spelling for a class, whatever its letter case or the dataset's word for "normal"."""
    name = unicodedata.normalize("NFC", " ".join(printable(text).split())).lower()
    return _CLASS_SYNONYMS.get("".join(filter(str.isalnum, name)), name)


def split_name(text: str) -> str | None:
    return _SPLIT_SYNONYMS.get(text.strip().lower())


def ordered_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Normal, fire and smoke first, as in both papers; then any others by name."""
    present = set(names)
    return (*(name for name in STANDARD_CLASSES if name in present), *sorted(present - set(STANDARD_CLASSES)))


def printable(name: str) -> str:
    """A file name whose bytes are not UTF-8, made fit for text files."""
    return name.encode(errors="backslashreplace").decode()
