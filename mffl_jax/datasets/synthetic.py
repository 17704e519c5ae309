"""The demo's synthetic clips: flames, smoke, and look-alikes that are the same frames in shuffled order."""

import itertools
import logging
from pathlib import Path

import cv2
import numpy as np

from mffl_jax.files import cache_folder, made_once
from mffl_jax.media.writing import write_video
from mffl_jax.parallel import thread_map

_log = logging.getLogger(__name__)
VERSION = 1  # names the cached folder: raise it when the clips change
SIZE, FRAMES, RATE = 48, 16, 8
CLIPS_PER_CLASS = {"train": 160, "val": 20, "test": 40}
_NORMAL_KINDS = ("shuffled_fire", "shuffled_smoke", "shuffled_fire", "shuffled_smoke", "empty")


def demo_folder() -> Path:
    """The set as split/class/clip.mp4, rendered on first use."""
    return made_once(cache_folder() / f"demo-{VERSION}", _render)


def _render(folder: Path) -> None:
    def write(job: tuple[int, tuple[Path, str]]) -> None:
        seed, (path, kind) = job
        write_video(path, ((i / RATE, frame) for i, frame in enumerate(render_clip(kind, seed))), quality=12)

    _log.info("Rendering the demo's synthetic clips")
    clips = [
        (folder / split / label / f"{kind}_{index:03}.mp4", kind)
        for split, count in CLIPS_PER_CLASS.items()
        for index, normal in zip(range(count), itertools.cycle(_NORMAL_KINDS))
        for label, kind in (("normal", normal), ("fire", "fire"), ("smoke", "smoke"))
    ]
    list(thread_map(write, enumerate(clips)))


def render_clip(kind: str, seed: int, size: int = SIZE, frames: int = FRAMES) -> np.ndarray:
    """uint8 [frames, size, size, 3]. `kind` is "fire", "smoke", "empty", "shuffled_fire" or "shuffled_smoke"."""
    rng = np.random.default_rng(seed)
    scene = rng.uniform(0, 30, 3) + 130 * _noise(rng, size, size, 8)[..., None] * rng.uniform(0.5, 1, 3)
    clip = np.repeat(scene[None], frames, axis=0)
    if kind != "empty":
        y, x = np.mgrid[1 : 0 : size * 1j, 0 : 1 : size * 1j]  # y is the height above the ground
        centre, breadth, lean = rng.uniform(0.3, 0.7), rng.uniform(0.16, 0.26), rng.uniform(-0.2, 0.2)
        turbulence = _noise(rng, 2 * size, size, 8)
        for index, progress in enumerate(np.linspace(0, 1, frames)):
            # The plume grows, and its texture rises.
            swirl = turbulence[round(progress * size / 2) :][:size]
            body = 1 - ((x - centre - lean * y) / breadth) ** 2 / 2 - y / (0.25 + 1.1 * progress)
            density = np.clip(2.2 * body + swirl - 0.5, 0, 1)[..., None]
            colour = 255 * np.dstack([density**0, 0.3 + 0.6 * density**3, 0.3 * density**8]) if "fire" in kind else 200
            clip[index] += density * (colour - clip[index])
    if kind.startswith("shuffled"):
        rng.shuffle(clip)
    return clip.round().astype(np.uint8)


def _noise(rng: np.random.Generator, height: int, width: int, cells: int) -> np.ndarray:
    coarse = rng.random((cells * height // width, cells))
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 1)
