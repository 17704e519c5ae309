"""LFVR, the second dataset of the MFFLNet paper. Its layout is inferred from the authors' configs."""

from pathlib import Path
from typing import ClassVar

import tensorflow_datasets as tfds

from mffl_jax.datasets import layouts
from mffl_jax.datasets.builder import BuildOptions, FireBuilder
from mffl_jax.datasets.layouts import Example
from mffl_jax.media.finding import find_files


class Lfvr(FireBuilder):
    """LFVR: 11,560 clips of fire and non-fire, with three train/test splits."""

    HOMEPAGE = "https://github.com/yunyi9/LFVR"
    CITATION = "@misc{lfvr, title={LFVR}, year={2024}, url={https://github.com/yunyi9/LFVR}}"
    HOW_TO_GET = (
        "LFVR needs a signed non-commercial licence: see https://github.com/yunyi9/LFVR. "
        "Put it in data/lfvr, or pass --config.data.source=PATH."
    )
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=f"fold{fold}") for fold in (1, 2, 3)]
    PAPER_COUNTS: ClassVar = {"all": (11560,)}

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        tables = [root / name for name in options.lists] or [
            file
            for file in find_files(root)
            if file.parent.name.lower() == f"group{options.fold}" and file.name.lower() in ("train.csv", "test.csv")
        ]
        if not options.lists and len(tables) != 2:
            expected = f"group{options.fold}/train.csv and test.csv (or name the lists with data.lists)"
            raise layouts.wrong_layout(root, expected)
        return layouts.from_lists(tables, options.classes, default=("normal", "fire"))
