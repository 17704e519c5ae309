"""FSVR, the MFFLNet paper's own dataset."""

from pathlib import Path
from typing import ClassVar

from mffl_jax.datasets import layouts
from mffl_jax.datasets.builder import BuildOptions, FireBuilder
from mffl_jax.datasets.layouts import Example
from mffl_jax.labels.names import STANDARD_CLASSES


class Fsvr(FireBuilder):
    """FSVR: 30,000 two-second clips of fire, smoke and normal scenes, from the MFFLNet authors."""

    HOMEPAGE = "https://github.com/GNNUCV/MFFLNet"
    CITATION = "@article{mfflnet, title={MFFLNet: Multi-Scale Fire Feature Learning for Fire Video Recognition}}"
    HOW_TO_GET = (
        "FSVR needs a signed licence: ask its authors as https://github.com/GNNUCV/MFFLNet describes. Put it in "
        "data/fsvr, as {no_fire_smoke,fire,smoke}/{train,val,test}/<clips>, or pass --config.data.source=PATH. "
        "To try the project with no data, run: python -m mffl_jax.main --config configs/demo.py"
    )
    READS_LISTS = False
    PAPER_COUNTS: ClassVar = {
        "normal": (2012, 2012, 6036),
        "fire": (1980, 1980, 5940),
        "smoke": (2008, 2008, 6024),
    }

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        # The label lists' ids are unpublished, so the class comes from the folder.
        examples = layouts.from_folders(root)
        if not all(example.split and example.label in STANDARD_CLASSES for example in examples):
            raise layouts.wrong_layout(root, "{no_fire_smoke,fire,smoke}/{train,val,test}/<clips>")
        return examples
