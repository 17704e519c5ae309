"""Deals a build's examples into splits, and says what the splits have in common."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from mffl_jax.datasets.build_options import BuildOptions
from mffl_jax.datasets.layouts import Example
from mffl_jax.datasets.splits import explain_gaps, in_fold, split_groups
from mffl_jax.labels.names import printable


class Deal:
    def __init__(
        self,
        examples: Sequence[Example],
        names: Sequence[str],
        groups: Sequence[int],
        options: BuildOptions,
        ratio: Mapping[str, float],
    ) -> None:
        """Examples of one group stay together. A split that an example came with is kept."""
        self._examples, self._names, self._groups = examples, names, groups
        splits, labels = [one.split for one in examples], [one.label for one in examples]
        if tests_a_fold := options.folds and options.fold:
            splits = ["test" if held else None for held in in_fold(names, labels, groups, options.folds, options.fold)]
        given = {*splits, *(["test"] if options.redraws else [])}
        ratio = {split: share for split, share in ratio.items() if split == "train" or split not in given}
        chosen, drawn = list[str](), list[str]()
        if loose := [i for i, split in enumerate(splits) if not split]:
            chosen = split_groups(
                [names[i] for i in loose], [labels[i] for i in loose], [groups[i] for i in loose], ratio
            )
            drawn = [*ratio, *(["test"] if tests_a_fold else [])]
        remaining = iter(chosen)
        self.splits = [split or next(remaining) for split in splits]
        self.notes = explain_gaps(labels, groups, self.splits, drawn)

    def sources(self) -> dict[str, list[str]]:
        """For each split's examples, a name that they share with those that they are not independent of."""
        of_group: dict[int, str] = {}
        sources = defaultdict(list)
        for example, name, split, group in zip(self._examples, self._names, self.splits, self._groups, strict=True):
            sources[split].append(of_group.setdefault(group, printable(example.source or name)))
        return dict(sources)

    def crossing_copies(self) -> list[dict[str, str]]:
        """For each group that spans splits, one of its files from each split."""
        members: dict[int, dict[str, str]] = defaultdict(dict)
        for name, split, group in zip(self._names, self.splits, self._groups, strict=True):
            members[group].setdefault(split, name)
        return [own for own in members.values() if len(own) > 1]
