"""Training crops with boxes, from fixed cameras' stills: real plumes, drawn plumes, and places that are only busy."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from mffl_jax.datasets.dataset import Dataset
from mffl_jax.datasets.nuisances import draw_nuisance, unsteady
from mffl_jax.datasets.plumes import draw_plume, horizon, log_uniform
from mffl_jax.datasets.sequences import Sequences
from mffl_jax.errors import UserError
from mffl_jax.inference.comparison import compare, lags
from mffl_jax.media.preprocessing import resize

MOST_BOXES = 4  # in a crop
_REAL, _DRAWN, _WITH_NUISANCE = 0.15, 0.35, 0.4  # shares of the crops
# Lining a still up costs as much as twenty crops. So each serves several, which are spread over many batches.
_CROPS_A_STILL, _STILLS_AT_HAND = 64, 16
_CELL = 8
_YOUNG_SECONDS = 600


def check_crops(dataset: Dataset, augment: str) -> None:
    if not any(dataset.moments("train")[1]) and augment != "drawn":
        raise UserError("No training still has a box, so there is no plume to learn from. Set data.augment=drawn.")
    if "normal" not in dataset.counts.get("train", ()):
        raise UserError(f"Training needs quiet stills, from before any smoke. The dataset has {dataset.counts}.")


@dataclass(frozen=True)
class _Scene:
    clip: np.ndarray  # uint8 [T, H, W, 3]
    ages: np.ndarray  # [T], in seconds
    boxes: np.ndarray  # [N, 4], in pixels
    busy: np.ndarray  # [H / _CELL, W / _CELL]: the running sum of each cell's chance to be a quiet crop's centre


@dataclass(frozen=True)
class Crops:
    """From a position in the stream of examples to its clip, label and boxes. They depend on it and the seed alone."""

    sequences: Sequences
    size: int
    augment: str
    seed: int

    def __call__(self, position: int) -> dict[str, Any]:
        rng, draws = np.random.default_rng([self.seed, position]), self.augment == "drawn"
        real = (_REAL if draws else 0.5) * self._has_boxes
        is_real = rng.random() < real
        turn = int(position * (real if is_real else 1 - real)) // _CROPS_A_STILL + int(rng.integers(_STILLS_AT_HAND))
        scene = self._scenes(is_real, turn)
        height, width = scene.clip.shape[1:3]
        has_plume = draws and not is_real and rng.random() < _DRAWN / (1 - real)
        if is_real:
            box = scene.boxes[rng.integers(len(scene.boxes))]
            # A grown plume, seen smaller, stands for a young one.
            largest = np.clip(0.8 * self.size / max(box[2:] - box[:2]), 0.45, 1.4)
            zoom, centre = log_uniform(rng, max(largest / 2, 0.45), largest), (box[:2] + box[2:]) / 2
        else:
            zoom = 1.0 if rng.random() < 0.6 else log_uniform(rng, 0.6, 1.8)
            # Quiet crops come from the same places too, or the place alone would tell.
            if has_plume or rng.random() < 0.35:
                column = rng.uniform(0.05, 0.95) * width
                top = horizon(scene.clip[-1], column)
                centre = np.array([column, top + min(rng.exponential(0.1), rng.random()) * (height - top)])
            else:
                row, column = divmod(int(np.searchsorted(scene.busy.ravel(), rng.random())), scene.busy.shape[1])
                centre = (np.array([column, row]) + 0.5) * _CELL
        side = min(round(self.size / zoom), height, width)
        corner = (centre - side * rng.uniform(0.25, 0.75, 2)).clip(0, (width - side, height - side)).astype(int)
        cut, zoom = scene.clip[:, corner[1] : corner[1] + side, corner[0] : corner[0] + side], self.size / side
        clip = np.stack([resize(frame, self.size, self.size, antialias=True) for frame in cut])
        boxes = ((scene.boxes - np.tile(corner, 2)) * zoom).clip(0, self.size)
        boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)][:MOST_BOXES]
        if draws:
            clip, drawn = _drawn_on(clip, scene.ages, (centre - corner) * zoom if has_plume else None, is_real, rng)
            boxes = boxes if drawn is None else drawn[None]
        if self.augment != "none" and rng.random() < 0.5:
            clip, boxes = clip[:, :, ::-1], boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [self.size, 0, self.size, 0]
        padded = np.pad(boxes / self.size, ((0, MOST_BOXES - len(boxes)), (0, 0))).astype(np.float32)
        return {"clips": clip, "labels": np.int32(len(boxes) > 0), "boxes": padded}

    @functools.cached_property
    def _has_boxes(self) -> bool:
        return any(self.sequences.boxes)

    @functools.cached_property
    def _scenes(self) -> Callable[[bool, int], _Scene]:
        return functools.lru_cache(3 * _STILLS_AT_HAND)(self._scene)

    @functools.cached_property
    def _chances(self) -> dict[bool, np.ndarray]:
        """Of each still, to be drawn as a boxed one and as a quiet one. Smoke with no box is neither."""
        since = np.array([moment.since_ignition for moment in self.sequences.moments])
        boxed = np.array([bool(boxes) for boxes in self.sequences.boxes])
        return {True: boxed / np.maximum(since, _YOUNG_SECONDS), False: 1.0 * (since < 0)}

    def _scene(self, boxed: bool, turn: int) -> _Scene:
        rng, chances = np.random.default_rng([self.seed, turn, 1 + boxed]), self._chances[boxed]
        index, draws = int(rng.choice(len(chances), p=chances / chances.sum())), self.augment == "drawn"
        exposure = rng.uniform(0, 0.3) * (draws and rng.random() < 0.25)
        shake = rng.uniform(0, 3) * (draws and rng.random() < 0.2)

        def change(other: int, frame: np.ndarray) -> np.ndarray:
            # The boxes belong to the newest still, so that one stays in place.
            return unsteady(frame, exposure, shake * (other != index), rng)

        now, *history = self.sequences.stills(index, change)
        if draws and rng.random() < 0.2:  # a camera that sends fewer stills, or that has only just begun
            step = rng.integers(1, 5)
            history = history[step - 1 :: step][: rng.integers(3, 9)]
        wanted = lags(self.sequences.num_frames)
        if comparison := compare(now, history, wanted):
            clip, ages = comparison.clip(), [now.time - still.time for still, _ in comparison.earlier]
        else:
            clip, ages = np.stack([now.pixels] * (len(wanted) + 1)), wanted
        cells = max(clip.shape[1] // _CELL, 1), max(clip.shape[2] // _CELL, 1)
        first, last = (resize(frame, *cells, antialias=True).mean(axis=-1) for frame in (clip[0], clip[-1]))
        busy = abs((changed := last - first) - cv2.blur(changed, (7, 7))).clip(0, 6) ** 2 + 0.1
        # Clouds are the busiest, but it is on land that things pass for smoke.
        busy[: int(horizon(clip[-1], clip.shape[2] / 2)) // _CELL] /= 4
        busy = busy.cumsum()
        boxes = np.reshape(self.sequences.boxes[index], (-1, 4)) * np.tile(clip.shape[2:0:-1], 2)
        return _Scene(clip, np.array([*ages, 0.0]), boxes, (busy / busy[-1]).reshape(cells))


def _drawn_on(
    cut: np.ndarray, ages: np.ndarray, source: np.ndarray | None, is_real: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """The clip as another camera might give it, perhaps with a nuisance, and with a plume if it has a `source`."""
    clip, box = cut.astype(np.float32), None
    if not is_real and rng.random() < 0.35:
        # Real shadows and clouds are scarce too. This makes those that there are stronger, or runs them backwards.
        changes = np.stack([cv2.blur(frame - clip[-1], (3, 3)) for frame in clip])
        clip += np.float32(rng.choice([-1, 1]) * rng.uniform(1, 2.5) - 1) * changes
    if rng.random() < _WITH_NUISANCE / (3 if is_real else 1):
        draw_nuisance(clip, ages, rng)
    for _ in range(3):
        if source is not None and box is None:
            box = draw_plume(clip, ages, source, rng)
    saturation, contrast = (0.0 if rng.random() < 0.08 else rng.uniform(0.6, 1.3)), log_uniform(rng, 0.7, 1.3)
    tint = contrast * (1 + rng.normal(0, 0.05, (3, 1)) * (saturation > 0))
    colours = np.c_[tint * (saturation * np.eye(3) + (1 - saturation) / 3), [rng.normal(100 - 100 * contrast, 12)] * 3]
    strip = cv2.transform(clip.reshape(-1, *clip.shape[2:]), colours)
    if rng.random() < 0.2:
        strip = strip + rng.uniform(0, 4) * rng.standard_normal((*strip.shape[:2], 1), np.float32)
    strip = (strip + 0.5).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.5:  # or only real smoke would have JPEG's marks
        encoded = cv2.imencode(".jpg", strip, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))])[1]
        strip = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return strip.reshape(cut.shape), box
