"""What a look at a picture, or at a window of a video, gives."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mffl_jax.labels.boxes import Box
from mffl_jax.media.reading import MediaError


@dataclass(frozen=True, slots=True)
class Result:
    source: str
    start: float | None  # None for a lone image
    end: float | None
    time: float | None  # when it could be judged: a window's end, or a still's own time
    label: str  # a class, or "unseen" where "normal" would be a guess
    probabilities: dict[str, float]
    score: float | None  # the probability that it is not normal; None if the model has no such class
    box: Box | None  # where the fire or smoke is
    frame: np.ndarray | None = field(repr=False)  # a whole frame, for a snapshot
    before: np.ndarray | None = field(default=None, repr=False)  # a lookout's: the same view some minutes earlier
    repeat: bool = False  # it comes too soon after another look to confirm it or to answer it
    partly_seen: bool = False  # a lookout's: if unseen, then only for faint smoke, and none was suspected

    @property
    def hazard(self) -> str:
        """The likeliest class other than normal."""
        return max((name for name in self.probabilities if name != "normal"), key=self.probabilities.__getitem__)

    def without_pictures(self) -> Result:
        return replace(self, frame=None, before=None)

    def to_json(self) -> dict[str, Any]:
        names = ("source", "start", "end", "label", "probabilities", "score", "box")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Failure:
    """A file that could not be read, or not to its end."""

    source: str
    error: MediaError
