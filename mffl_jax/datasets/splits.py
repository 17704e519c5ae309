"""A seeded, stratified split that keeps groups whole."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

PAPER_RATIO = {"train": 7.0, "validation": 1.0, "test": 2.0}


def split_groups(
    names: Sequence[str],
    labels: Sequence[str],
    groups: Sequence[Hashable],
    ratio: Mapping[str, float],
    seed: int = 0,
) -> list[str]:
    """A split for each item. It depends on the names and the seed, not on their order or the machine."""
    members = defaultdict(list)
    for index, group in enumerate(groups):
        members[group].append(index)
    splits = [split for split, share in ratio.items() if share > 0]
    classes, label_ids = np.unique(labels, return_inverse=True)
    shares = np.array([ratio[split] for split in splits]) / sum(ratio.values())
    wanted = np.outer(shares, np.bincount(label_ids))  # [splits, classes]
    held = np.zeros_like(wanted)

    def order(indices: list[int]) -> tuple[int, bytes]:
        # Large groups go first, while there is room; the small ones then even out the counts.
        return -len(indices), hashlib.sha256(f"{seed} {min(names[i] for i in indices)}".encode()).digest()

    ordered = sorted(members.values(), key=order)
    counts = np.array([np.bincount(label_ids[indices], minlength=len(classes)) for indices in ordered])
    groups_left, chosen = (counts > 0).sum(axis=0), [""] * len(names)
    for indices, count in zip(ordered, counts, strict=True):
        # The split that is least full, halfway through adding the group, in the classes that the group has.
        fullness = (held + count / 2) / wanted @ count
        # But a class's last groups go to the splits that would otherwise have none of it.
        lacking = held == 0
        last_chance = (count > 0) & (groups_left <= lacking.sum(axis=0))
        needy = (lacking & last_chance).any(axis=1)
        # The first split, which is for training, has the first claim.
        best = 0 if needy[0] else np.lexsort((fullness, ~needy))[0]
        held[best] += count
        groups_left -= count > 0
        for index in indices:
            chosen[index] = splits[best]
    return chosen
