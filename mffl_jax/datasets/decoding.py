"""A build's one pass over its files: checks each, hashes it, and reduces its frames for training."""

import hashlib
import logging
import pickle
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mffl_jax.datasets.copies import Appearance
from mffl_jax.datasets.layouts import Example
from mffl_jax.datasets.looks import Looks
from mffl_jax.errors import UserError
from mffl_jax.media.preprocessing import resize_short_side
from mffl_jax.media.reading import MediaError, read_frames
from mffl_jax.media.writing import encode_jpeg
from mffl_jax.parallel import thread_map

_log = logging.getLogger(__name__)
MAX_FRAMES = 9000
MAX_FILE_BYTES = 2**30
_SIZE_SAMPLES = 16
_BOX_SLACK = 0.02  # people drag a box a little past the edge
_CUT_ADVICE = "Cut it into clips with `mffl cut`."


@dataclass(frozen=True, slots=True)
class Decoded:
    example: Example
    num_frames: int
    digest: bytes  # of the file's bytes
    appearance: Appearance
    spool: Path  # holds the reduced frames until the example's split is known and its record is written
    stored_bytes: int
    boxes: list[list[float]]  # the example's, in shares of the frame

    def reduced_frames(self) -> list[bytes]:
        return pickle.loads(self.spool.read_bytes())


def decode_all(
    examples: Sequence[Example], side: int, spool: Path, skip_unreadable: bool
) -> tuple[list[Decoded], list[str]]:
    """The readable examples, and a message for each of the others, which are an error unless skipped."""

    def decode(index: int) -> Decoded | str:
        try:
            return _decode(examples[index], side, spool / str(index))
        except MediaError as error:
            return str(error)

    # An even sample goes first, and tells how much disk the rest needs.
    sample = range(0, len(examples), max(len(examples) // _SIZE_SAMPLES, 1))
    order = [*sample, *(index for index in range(len(examples)) if index not in sample)]
    results: dict[int, Decoded | str] = {}
    progress = tqdm(thread_map(decode, order), "Decoding", len(order), unit="file", disable=None, leave=False)
    for index, result in zip(order, progress, strict=True):
        results[index] = result
        if len(results) == len(sample):
            stored = sum(item.stored_bytes for item in results.values() if isinstance(item, Decoded))
            _check_disk(spool, stored * len(examples) // len(sample))
    ordered = [results[index] for index in range(len(examples))]
    problems = [item for item in ordered if isinstance(item, str)]
    if problems:
        listing = f"{len(problems)} of {len(examples)} files cannot be used:\n" + "".join(f"  {p}\n" for p in problems)
        if not skip_unreadable or len(problems) == len(examples):
            raise UserError(
                f"{listing}Mend or remove them, or leave them out with --config.data.skip_unreadable "
                "(for `mffl build`, --skip-unreadable)."
            )
        _log.warning("%sLeaving them out, as asked.", listing)
    return [item for item in ordered if isinstance(item, Decoded)], problems


def _decode(example: Example, side: int, spool: Path) -> Decoded:
    path, reduced, count, looks = example.path, [], 0, Looks()
    size = path.stat().st_size if path.exists() else 0
    if size > MAX_FILE_BYTES:
        raise MediaError(f"{path} is past the limit of {MAX_FILE_BYTES >> 30} GiB for an example. {_CUT_ADVICE}")
    for count, frame in enumerate(read_frames(path, threads=1), 1):
        if count > MAX_FRAMES:
            raise MediaError(f"{path} is past the limit of {MAX_FRAMES:,} frames for an example. {_CUT_ADVICE}")
        looks.add(pixels := frame.pixels() if example.boxes else frame.pixels(side), frame.time)
        if count == 1:
            first = pixels
        elif example.split == "test":
            continue
        if example.moment and min(pixels.shape[:2]) <= side and path.suffix.lower() in (".jpg", ".jpeg"):
            reduced.append(path.read_bytes())  # faint smoke is no stronger than the marks of a second compression
            continue
        if min(pixels.shape[:2]) > side:
            # Each as its paper resizes it: video without antialiasing, images with.
            pixels = resize_short_side(pixels, side, antialias=frame.time is None)
        reduced.append(encode_jpeg(pixels))
    spool.write_bytes(pickle.dumps(reduced))
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    stored = {"test": size, None: max(size, sum(map(len, reduced)))}.get(example.split, sum(map(len, reduced)))
    return Decoded(example, count, digest, Appearance.of(first, looks), spool, stored, _shares(example, first))


def _shares(example: Example, frame: np.ndarray) -> list[list[float]]:
    height, width = frame.shape[:2]
    boxes = np.reshape(example.boxes, (-1, 4)) / (width, height, width, height)
    if not ((abs(boxes - 0.5) < 0.5 + _BOX_SLACK).all() and (boxes[:, 2:] * (width, height) > 1).all()):
        raise UserError(
            f"{example.path} is {width}x{height}, but has the boxes {[list(box) for box in example.boxes]}. "
            "They must be left, top, right, bottom, in this picture's pixels."
        )
    return boxes.clip(0, 1).round(5).tolist()


def _check_disk(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"The dataset needs about {needed // 10**6:,} MB, but {free // 10**6:,} MB are free in {folder.parent}. "
            "Make room, or set TFDS_DATA_DIR to a folder on a larger disk."
        )
