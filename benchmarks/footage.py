"""Takes the benchmarks' clips from a folder of short videos for each class."""

from collections.abc import Sequence
from pathlib import Path

from mffl_jax.datasets.layouts import Example, from_folders

HELP = "a folder of short videos for each class, such as FSVR"


def sample(source: Path, count: int) -> list[Example]:
    """Spread evenly over the source, and repeated if it has too few."""
    examples = from_folders(source.absolute())
    return [examples[index * len(examples) // count] for index in range(count)]


def link_dataset(examples: Sequence[Example], folder: Path) -> None:
    """A dataset with the same files in its training split, which stores reduced frames, and its test split."""
    for split in ("train", "test"):
        for index, example in enumerate(examples):
            link = folder / split / example.label / f"{index}{example.path.suffix}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(example.path)
