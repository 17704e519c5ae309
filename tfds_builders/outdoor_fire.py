"""Outdoor Fire (Ahmed Saied, NASA Space Apps Challenge 2018)."""

from pathlib import Path
from typing import ClassVar

from mffl_jax.datasets import layouts
from mffl_jax.datasets.builder import BuildOptions, FireBuilder
from mffl_jax.datasets.layouts import Example
from mffl_jax.media.finding import media_files

_CLASSES = {"non_fire_images": "normal", "fire_images": "fire"}


class OutdoorFire(FireBuilder):
    """Outdoor Fire: 999 photographs of fires and of nature (Ahmed Saied, NASA Space Apps Challenge 2018)."""

    HOMEPAGE = "https://www.kaggle.com/datasets/phylake1337/fire-dataset"
    CITATION = "@misc{saied2018fire, author={Saied, Ahmed}, title={FIRE Dataset}, year={2018}, publisher={Kaggle}}"
    HOW_TO_GET = (
        "Download it from https://www.kaggle.com/datasets/phylake1337/fire-dataset. "
        "Unpack it in data/outdoor_fire, or pass the archive with --config.data.source=PATH."
    )
    READS_LISTS = False
    PAPER_COUNTS: ClassVar = {"normal": (244,), "fire": (755,)}

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        labelled = [(file, _CLASSES.get(file.parent.name.lower())) for file in media_files(root)]
        examples = [Example(file, label) for file, label in labelled if label]
        if not examples:
            raise layouts.wrong_layout(root, "fire_dataset/fire_images and fire_dataset/non_fire_images")
        return examples
