"""Turns the files that a user gives `teach` into tiles, few enough to look at in half a minute."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from mffl_jax.detection.footage import Footage, Reading, find_footage
from mffl_jax.detection.teaching import Examples
from mffl_jax.detection.tiles import cut_tiles, tile_boxes
from mffl_jax.errors import UserError
from mffl_jax.inference.tower import tower_features
from mffl_jax.labels.boxes import Box
from mffl_jax.media.reading import Frame, MediaError
from mffl_jax.weights.folder import Model, describe_model, load_model, model_in
from mffl_jax.weights.prompt_model import prompt_model, read_prompts

_MOST_TILES = 176
_MOST_FILES = 500
_CLOSEST_SECONDS = 0.2


def teachable_model(folder: Path | None, prompts: str, labels: Sequence[str]) -> Model:
    """The stored fires are CLIP's own features, and so can vouch only for a model with CLIP's unchanged weights."""
    if not folder:
        model = prompt_model(read_prompts(prompts))
    elif not model_in(folder) or "prompts" not in describe_model(folder)["notes"]:
        raise UserError(
            f"{folder} is neither the default model nor one that `teach` made, so no check could show that it still "
            "finds fire. To adapt a trained model, train on from it with --config.init.weights."
        )
    elif (model := load_model(folder)).spec.options["finder_block"] is None:
        raise UserError(f"{folder} is the default model of an earlier release. Leave out --model.")
    if unknown := [label for label in labels if label not in model.spec.classes]:
        raise UserError(f"The model has no class {unknown[0]}, only {', '.join(model.spec.classes)}.")
    return model


def read_lessons(
    model: Model, paths: Mapping[str, Sequence[Path]], tiles: int, ignore: Sequence[Box]
) -> dict[str, Examples]:
    """`paths` is by class. Every file gives at least one picture, and a video gives pictures from all along it."""
    footage = {label: list(find_footage(own, Reading())) for label, own in paths.items()}
    if (count := sum(map(len, footage.values()))) > _MOST_FILES:
        raise UserError(f"{count} files are past teach's limit of {_MOST_FILES}. For more, use `--config finetune`.")
    cut = {
        label: [picture for one in own for picture in _pictures(one, model, tiles, ignore, _MOST_TILES // count)]
        for label, own in footage.items()
    }
    every = (tile for pictures in cut.values() for picture in pictures for tile in picture)
    outputs, lessons = tower_features(model, model.spec.options["finder_block"], every), {}
    for label, pictures in cut.items():
        numbers = np.repeat(np.arange(len(pictures)), [len(picture) for picture in pictures])
        features, patches = zip(*(next(outputs) for _ in numbers), strict=True)
        lessons[label] = Examples(np.array(features), np.array(patches), numbers)
    return lessons


def _pictures(footage: Footage, model: Model, level: int, ignore: Sequence[Box], budget: int) -> list[np.ndarray]:
    """Each as its tiles. The length is not known in advance, so the step doubles whenever too many are held."""
    held: list[np.ndarray] = []
    step, due = _CLOSEST_SECONDS, 0.0
    for frame in _frames(footage):
        if (frame.time or 0) >= due:
            pixels = frame.pixels()
            boxes = tile_boxes(pixels.shape[0], pixels.shape[1], level)
            held.append(cut_tiles(pixels, boxes, ignore, model.spec.preprocessing))
            if len(held) * len(boxes) > 2 * budget and len(held) > 2:
                held, step = held[::2], 2 * step
            due = (frame.time or 0) + step
    count = min(max(budget // len(held[0]), 1), len(held))
    return [held[int((i + 0.5) * len(held) / count)] for i in range(count)]


def _frames(footage: Footage) -> Iterator[Frame]:
    def refuse(error: MediaError) -> NoReturn:
        raise error

    return footage.frames(refuse)
