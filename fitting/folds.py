"""Deals sources into folds, so that each is judged by a head that has seen nothing like it."""

import hashlib
from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

FOLDS = 4
# The photographs name no sources, and some are frames of the videos. CLIP's embeddings tell.
ALIKE = 0.94


def deal(sources: Sequence[str], strata: Sequence[str], embeddings: np.ndarray) -> dict[str, int]:
    """A fold for each source, from one stratum and one unit embedding for each of its pictures."""
    names, index = np.unique(sources, return_inverse=True)
    linked = np.zeros((len(names), len(names)), bool)
    first, second = np.nonzero(embeddings @ embeddings.T > ALIKE)
    linked[index[first], index[second]] = True
    groups = connected_components(linked, directed=False)[1]
    stratum = {group: min(np.array(strata)[groups[index] == group]) for group in set(groups)}
    order = sorted(stratum, key=lambda g: (stratum[g], hashlib.sha256(names[groups == g][0].encode()).digest()))
    fold = {group: place % FOLDS for place, group in enumerate(order)}
    return {str(name): fold[group] for name, group in zip(names, groups, strict=True)}
