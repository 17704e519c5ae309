"""BoWFire (Chino et al., SIBGRAPI 2015)."""

import re
from pathlib import Path
from typing import ClassVar

from mffl_jax.datasets import layouts
from mffl_jax.datasets.builder import BuildOptions, FireBuilder
from mffl_jax.datasets.layouts import Example
from mffl_jax.media.finding import media_files


class Bowfire(FireBuilder):
    """BoWFire: 226 photographs with and without fire (Chino et al., SIBGRAPI 2015)."""

    HOMEPAGE = "https://bitbucket.org/gbdi/bowfire-dataset"
    CITATION = (
        "@inproceedings{chino2015bowfire, author={Chino and others}, booktitle={SIBGRAPI}, year={2015}, "
        "title={BoWFire: Detection of Fire in Still Images by Integrating Pixel Color and Texture Analysis}}"
    )
    HOW_TO_GET = (
        "Download BoWFireDataset.zip from https://bitbucket.org/gbdi/bowfire-dataset/downloads/. "
        "Unpack it in data/bowfire, or pass the archive with --config.data.source=PATH."
    )
    READS_LISTS = False
    PAPER_COUNTS: ClassVar = {"normal": (107,), "fire": (119,)}

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        # gt/ holds masks and train/ holds 50x50 patches; neither are examples.
        examples = [
            Example(file, "normal" if match[1] else "fire")
            for file in media_files(root)
            if file.parent.name.lower() == "img" and (match := re.fullmatch(r"(not_)?fire\d+", file.stem.lower()))
        ]
        if not examples:
            raise layouts.wrong_layout(root, "dataset/img/fire000.png and not_fire000.png")
        return examples
