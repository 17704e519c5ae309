"""One spelling for each class, split and source."""

import re
import unicodedata
from collections.abc import Iterable

STANDARD_CLASSES = ("normal", "fire", "smoke")
SPLITS = ("train", "validation", "test")
ALL = "all"  # in place of a split

# These match a name's letters and digits alone.
_HAZARD, _NO = "((wild|forest)?fire|flame|smoke|smoking)s?", "(no|non|not|without|neither)"
_MEDIA = "(images?|imgs?|pictures?|pics?|photos?|frames?|videos?|clips?|samples?)?"
_SPELLINGS = {
    "normal": re.compile(
        rf"({_NO}{_HAZARD}((and|n?or)?{_NO}?{_HAZARD})?|{_HAZARD}(free|less)"
        rf"|normals?|default|neutral|neg|negatives?|backgrounds?|none|nothing|neither){_MEDIA}"
    ),
    "fire": re.compile(f"fires?{_MEDIA}"),
    "smoke": re.compile(f"smokes?{_MEDIA}"),
}
_SPLIT_SYNONYMS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def class_name(text: str) -> str:
    """One spelling for a class, whatever its letter case or the dataset's word for "normal"."""
    name = plain_name(text)
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name)))
    return next((known for known, spellings in _SPELLINGS.items() if spellings.fullmatch(letters)), name)


def plain_name(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(printable(text).split())).lower()


def source_key(text: str) -> str:
    """The same for `North Cam`, `north_cam` and `NORTH-CAM`."""
    return re.sub(r"[-_ ]+", " ", plain_name(text).casefold())


def split_name(text: str) -> str | None:
    return _SPLIT_SYNONYMS.get(text.strip().lower())


def ordered_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Normal, fire and smoke first, as in both papers; then any others by name."""
    present = set(names)
    return (*(name for name in STANDARD_CLASSES if name in present), *sorted(present - set(STANDARD_CLASSES)))


def printable(name: str) -> str:
    """A file name whose bytes are not UTF-8, made fit for text files."""
    # Under an ASCII locale, even the bytes of a name in UTF-8 arrive escaped.
    name = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return name.encode(errors="backslashreplace").decode()
