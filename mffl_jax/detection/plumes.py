"""Finds the likeliest young plume in a still that has been lined up with earlier ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from mffl_jax.detection.tiles import WHOLE, around, box_of_evidence, enclosing, region
from mffl_jax.inference.classifier import Classifier
from mffl_jax.inference.comparison import SIDE, Comparison
from mffl_jax.labels.boxes import Box

# These four are log-odds.
_EVEN = 0.5  # makes the default threshold the one that `fitting.lookout_judge` chooses from all the folds
_WORTH_A_SECOND_LOOK = -3.0
_SECOND_LOOK_RANGE = (-1.0, 4.0)  # CLIP cannot see the faintest plumes, so its no counts for less than its yes
_OUTLINE = -5.5  # where a plume's box ends
_FINER = 1.5  # a still that is this many times the network's usual size is also scanned at its own
_CLOSE_UP_PIXELS = 96


@dataclass(frozen=True)
class Plume:
    by_network: float  # log-odds
    box: Box
    close_up: Box  # around its hottest cell
    clip: np.ndarray  # in which it was found

    def score(self, by_second_look: float | None) -> float:
        odds = self.by_network - _EVEN
        if by_second_look is not None:
            odds += float(np.clip(by_second_look, *_SECOND_LOOK_RANGE))
        return round(1 / (1 + math.exp(-odds)), 6)

    def ask(self, second_look: Callable[[np.ndarray], float]) -> float:
        """Most stills have nothing that is worth its cost."""
        worth = self.by_network >= _WORTH_A_SECOND_LOOK
        return second_look(region(self.clip[-1], self.close_up)) if worth else -math.inf


def likeliest_plume(network: Classifier, comparison: Comparison, ignored: Sequence[Box]) -> tuple[Plume, np.ndarray]:
    """It, and the clip at the network's usual size."""
    clips = [comparison.clip()]
    if min(comparison.now.full.shape[:2]) >= _FINER * SIDE:
        clips.append(comparison.clip(full=True))
    # More cells are more chances of a false alarm, so each must be that much surer.
    found = [_scan(network, clip, ignored, math.log(clip.size / clips[0].size)) for clip in clips]
    return max(found, key=lambda plume: plume.by_network), clips[0]


def _scan(network: Classifier, clip: np.ndarray, ignored: Sequence[Box], handicap: float) -> Plume:
    cells = next(network.outputs([(None, clip[None])]))[1].evidence[0].clip(1e-30)
    odds = np.log(cells[..., 1:].sum(axis=-1)) - np.log(cells[..., 0]) - handicap
    for box in ignored:
        region(odds, box)[:] = -70
    row, column = peak = np.unravel_index(odds.argmax(), odds.shape)
    parts = cv2.connectedComponents((odds >= min(odds[peak] - 1, _OUTLINE)).view(np.uint8))[1]
    box = enclosing([box_of_evidence(1.0 * (parts == parts[peak]), WHOLE) or WHOLE])
    centre = ((column + 0.5) / odds.shape[1], (row + 0.5) / odds.shape[0])
    return Plume(float(odds[peak]), box, around(centre, _CLOSE_UP_PIXELS, clip[-1]), clip)
