"""Turns the network's outputs for a look's tiles into one label, score and box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mffl_jax.detection.looking import Look
from mffl_jax.detection.results import Result
from mffl_jax.detection.tiles import box_of_evidence, enclosing
from mffl_jax.inference.classifier import Output
from mffl_jax.labels.boxes import Box


@dataclass(frozen=True)
class Judge:
    classes: tuple[str, ...]
    flagged_from: float  # the lowest score that is not called normal
    saliency: Callable[[np.ndarray, int], np.ndarray]

    def __call__(self, look: Look, output: Output) -> Result:
        classes = self.classes
        by_tile = output.probabilities.reshape(len(look.boxes), -1, len(classes)).mean(axis=1).astype(float)
        if "normal" not in classes:
            chosen = by_tile.mean(axis=0)
            return Result(
                look.source, *look.times, classes[chosen.argmax()], self._named(chosen), None, None, look.frame
            )
        normal = classes.index("normal")
        scores, hazards = 1 - by_tile[:, normal], np.where(np.arange(len(classes)) == normal, 0, by_tile)
        kinds, score = hazards.argmax(axis=1), round(float(scores.max()), 6)
        flagged = np.flatnonzero(scores.round(6) >= self.flagged_from).tolist()
        # The loudest tile gives the score, but fire in one tile outranks smoke in another, however sure.
        best = max(
            flagged or range(len(scores)), key=lambda i: (bool(flagged) and classes[kinds[i]] == "fire", scores[i])
        )
        chosen = hazards[best] * score / max(hazards[best].sum(), 1e-30)
        chosen[normal] = 1 - score
        label, box = "unseen" if look.blank else "normal", None
        if flagged:
            alike = [best, *(i for i in flagged if i != best and kinds[i] == kinds[best])]
            label, box = classes[kinds[best]], self.locate(look, output, alike, int(kinds[best]))
        return Result(look.source, *look.times, label, self._named(chosen), score, box, look.frame)

    def _named(self, probabilities: np.ndarray) -> dict[str, float]:
        return dict(zip(self.classes, probabilities.round(6).tolist(), strict=True))

    def locate(self, look: Look, output: Output, tiles: Sequence[int], label: int) -> Box:
        """From the model's own map if it makes one, or else from its gradient in the first few of the tiles."""
        if output.evidence.size:
            maps = output.evidence.reshape(len(look.boxes), -1, *output.evidence.shape[1:]).max(axis=1)[..., label]
        else:
            tiles = tiles[:2]
            maps = {i: self.saliency(look.clips[i, 0], label) for i in tiles}
        found = [box for i in tiles if (box := box_of_evidence(maps[i], look.boxes[i]))]
        return enclosing(found or [look.boxes[i] for i in tiles])
