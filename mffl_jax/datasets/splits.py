"""A seeded, stratified split that keeps groups whole."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from mffl_jax.errors import UserError
from mffl_jax.labels.names import SPLITS, ordered_classes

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


def in_fold(
    names: Sequence[str], labels: Sequence[str], groups: Sequence[Hashable], folds: int, fold: int
) -> list[bool]:
    """Whether each item is in `fold`, from 1, when the groups are dealt into `folds` parts of like size and classes."""
    dealt = split_groups(names, labels, groups, {str(number): 1.0 for number in range(1, folds + 1)})
    if len(set(dealt)) < folds:
        raise UserError(
            f"data.folds is {folds}, but the examples form only {len(set(groups))} group(s), since files of one source "
            f"or site stay together, and they fill {len(set(dealt))} fold(s). Lower it, or add other sources."
        )
    return [part == str(fold) for part in dealt]


def explain_gaps(
    labels: Sequence[str], groups: Sequence[Hashable], splits: Sequence[str], drawn: Collection[str]
) -> list[str]:
    """Why a split is empty or lacks a class. `drawn` are the splits that were drawn, rather than given."""
    present, notes = set(zip(labels, splits, strict=True)), []
    cause = "since files of one source, and those that look alike, stay in one split. Add footage from other sources"
    if empty := [split for split in drawn if split not in splits]:
        notes.append(
            f"There is no {' or '.join(empty)} split: the {len(labels)} examples form only {len(set(groups))} "
            f"group(s), {cause}, or sort the files into train/, val/ and test/ yourself."
        )
    for name in ordered_classes(labels):
        lacking = [split for split in SPLITS if split in splits and (name, split) not in present]
        if unlucky := [split for split in lacking if split in drawn]:
            own = [group for label, group in zip(labels, groups, strict=True) if label == name]
            notes.append(
                f"The {' and '.join(unlucky)} split has no {name}, so it says nothing about that class: its "
                f"{len(own)} example(s) form only {len(set(own))} group(s), {cause}."
            )
        if given := [split for split in lacking if split not in drawn]:
            notes.append(f"The dataset's own {' and '.join(given)} split has no {name}.")
    return notes
