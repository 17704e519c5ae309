"""Recognises a frame again after it was resized, recompressed, mirrored, turned, or cut into another clip."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from mffl_jax.media.preprocessing import resize

# A look has two bits for each of a frame's 16x16 lowest spatial frequencies: its sign, and whether it is strong.
LOOK = np.dtype([("signs", "<u8", 4), ("strong", "<u8", 4), ("key", "?")])
# Shares of the strong frequencies whose signs differ. Recompression changes under 2%, and unrelated pictures half.
SAME, ALIKE = 0.02, 0.08
_STRONG = 4.0  # in grey levels; noise stays below it
_FEWEST_STRONG = 24  # a plainer frame, such as a black one, is like too many others
_KEY_SECONDS = 0.5
_MOST_NEIGHBOURS = 64  # bounds the work where thousands of frames come from one fixed camera

_ROWS, _COLUMNS = np.divmod(np.arange(256), 16)
_ORDER = np.argsort(np.maximum(_ROWS, _COLUMNS), kind="stable")  # so that the first word holds the lowest 8x8


class Looks:
    """Gathers a clip's looks: one whenever the picture has changed, of which two a second are `key`."""

    def __init__(self) -> None:
        self._looks: list[np.ndarray] = []
        self._key_time = -np.inf

    def add(self, frame: np.ndarray, time: float | None) -> None:
        frequencies = cv2.dct(_thumbnail(frame).astype(np.float32))[:16, :16].ravel()[_ORDER]
        look = np.zeros(1, LOOK)
        look["signs"], look["strong"] = _packed(frequencies > 0), _packed(abs(frequencies) > _STRONG)
        if _count(look["strong"])[0] < _FEWEST_STRONG or (self._looks and _unlike(look, self._looks[-1]) < SAME / 2):
            return
        if (time or 0) - self._key_time >= _KEY_SECONDS:
            look["key"], self._key_time = True, time or 0
        self._looks.append(look)

    def array(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, LOOK), *self._looks])


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    """32x32 and grey. Halving averages too, several times faster than OpenCV's averaging by any other ratio."""
    grey = resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), 256, 256, antialias=min(frame.shape[:2]) > 512)
    for side in (128, 64, 32):
        grey = resize(grey, side, side)
    return grey


def joined(looks: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Several examples' looks in one array, and the example that each belongs to."""
    return np.concatenate([np.zeros(0, LOOK), *looks]), np.repeat(np.arange(len(looks)), list(map(len, looks)))


def matches(wanted: np.ndarray, among: np.ndarray, limit: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Index pairs of looks that differ by at most `limit`, in any of the eight orientations."""
    if not (len(wanted) and len(among)):
        return
    turned = _orientations(wanted)
    # Copies all but agree in some third of their first word, so only such looks are compared.
    for shift in (1, 22, 43):
        ours, theirs = ((looks["signs"][:, 0] >> shift).astype(np.int64) % 2**21 for looks in (turned, among))
        order = np.argsort(theirs, kind="stable")
        starts = np.bincount(theirs + 1, minlength=2**21 + 1).cumsum()
        for flip in (0, *(1 << bit for bit in range(21))):
            left, right, ends = np.arange(len(turned)), starts[ours ^ flip], starts[(ours ^ flip) + 1]
            steps = (ends - right) // _MOST_NEIGHBOURS + 1
            while (more := right < ends).any():
                left, right, ends, steps = left[more], right[more], ends[more], steps[more]
                if (near := _unlike(turned[left], among[order[right]]) <= limit).any():
                    yield left[near] % len(wanted), order[right[near]]
                right += steps


def _orientations(looks: np.ndarray) -> np.ndarray:
    """Mirroring a picture negates its odd frequencies, and transposing it transposes them."""
    rows, columns, turned = _ROWS[_ORDER], _COLUMNS[_ORDER], []
    for order in (np.arange(256), np.argsort(_ORDER)[16 * columns + rows]):
        for negated in (0 * rows, columns, rows, rows + columns):
            turned.append(copy := looks.copy())
            for field in ("signs", "strong"):
                bits = np.unpackbits(looks[field].copy().view(np.uint8), axis=-1, bitorder="little")
                copy[field] = _packed(bits[:, order])
            copy["signs"] ^= _packed(negated % 2)
    return np.concatenate(turned)


def _unlike(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    strong = a["strong"] | b["strong"]
    return _count((a["signs"] ^ b["signs"]) & strong) / _count(strong)


def _packed(bits: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.packbits(bits, axis=-1, bitorder="little")).view("<u8")


def _count(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(axis=-1)
