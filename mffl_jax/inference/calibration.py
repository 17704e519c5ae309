"""Whether probabilities mean what they say."""

import numpy as np

_BINS = 10


def calibration_error(scores: np.ndarray, truth: np.ndarray) -> float | None:
    """The mean distance between a score and how often such scores are right, in ten bins of equal width."""
    if not len(scores):
        return None
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    return float(abs(np.bincount(bins, scores - truth)).sum() / len(scores))
