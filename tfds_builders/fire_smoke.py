"""Fire Smoke (Kaggle, ashutosh69/fire-and-smoke-dataset)."""

from pathlib import Path
from typing import ClassVar

from mffl_jax.datasets import layouts
from mffl_jax.datasets.builder import BuildOptions, FireBuilder
from mffl_jax.datasets.layouts import Example
from mffl_jax.labels.names import STANDARD_CLASSES, class_name, split_name
from mffl_jax.media.finding import media_files


class FireSmoke(FireBuilder):
    """Fire Smoke: video frames of fire, smoke and neither (Kaggle, ashutosh69/fire-and-smoke-dataset)."""

    HOMEPAGE = "https://www.kaggle.com/datasets/ashutosh69/fire-and-smoke-dataset"
    CITATION = "@misc{firesmoke, author={ashutosh69}, title={Fire and Smoke Dataset}, publisher={Kaggle}}"
    HOW_TO_GET = (
        "Download it from https://www.kaggle.com/datasets/ashutosh69/fire-and-smoke-dataset. "
        "Unpack it in data/fire_smoke, or pass the archive with --config.data.source=PATH."
    )
    READS_LISTS = False
    PAPER_COUNTS: ClassVar = {"normal": (161,), "fire": (430,), "smoke": (457,)}

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        # The archive may hold the tree twice, so a file counts once for its split, class and name.
        examples = {}
        for file in media_files(root):
            split, label = split_name(file.parent.parent.name), class_name(file.parent.name)
            if split and label in STANDARD_CLASSES:
                # As in the paper, train/ is split further: it yields the validation set, and the test set if none came.
                examples[split, label, file.name] = Example(file, label, None if split == "train" else split)
        if not examples:
            raise layouts.wrong_layout(root, "img_data/train/{default,fire,smoke}")
        return [examples[key] for key in sorted(examples)]
