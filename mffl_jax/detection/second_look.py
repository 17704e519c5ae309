"""Asks CLIP whether a close-up shows smoke."""

import dataclasses
import hashlib
import math
from pathlib import Path

import cv2
import numpy as np

from mffl_jax.files import cache_folder, made_once
from mffl_jax.inference.classifier import Classifier
from mffl_jax.weights.folder import Model
from mffl_jax.weights.prompt_model import embed_texts

_PROMPTS = {
    "normal": (
        *("clouds", "hills", "hazy mountains", "fog", "a tower", "a car", "trees", "a cable", "a building", "the sun"),
        *("cloud shadows on hills", "a water drop on the lens", "a town in a valley"),
    ),
    "smoke": ("smoke", "a plume of smoke rising", "wildfire smoke in the distance", "smoke rising from a hill"),
}


class SecondLook:
    def __init__(self, default: Classifier) -> None:
        """It runs the default model's own arrays under other prompts, so CLIP is in memory once."""
        options = {"prompts_per_class": tuple(map(len, _PROMPTS.values())), "finder_block": None}
        spec = dataclasses.replace(default.spec, options=default.spec.options | options, classes=tuple(_PROMPTS))
        params = default.variables["params"]
        head = {"projection": params["head"]["projection"], "prompts": _embedded_prompts()}
        self._classifier = Classifier(Model(spec, {"params": params | {"head": head}}), batch_size=1)

    def __call__(self, close_up: np.ndarray) -> float:
        """The log-odds of smoke."""
        size = self._classifier.spec.preprocessing.size
        enlarged = cv2.resize(close_up, (size, size), interpolation=cv2.INTER_CUBIC)
        normal, smoke = self._classifier(enlarged[None, None])[0].clip(1e-30)
        return math.log(smoke) - math.log(normal)


def _embedded_prompts() -> np.ndarray:
    texts = [f"a photo of {text}" for own in _PROMPTS.values() for text in own]

    def make(path: Path) -> None:
        np.save(path, embed_texts(texts))

    key = hashlib.sha256(repr(texts).encode()).hexdigest()[:12]
    return np.load(made_once(cache_folder() / "models" / f"texts-1-{key}.npy", make))
