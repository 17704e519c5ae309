"""HPWREN's Fire Ignition image Library (Dewangan et al., 2022), or your own fixed cameras' stills."""

from pathlib import Path

from mffl_jax.datasets import cameras
from mffl_jax.datasets.builder import BuildOptions
from mffl_jax.datasets.camera_builder import CameraBuilder
from mffl_jax.datasets.layouts import Example


class Figlib(CameraBuilder):
    """Stills from fixed cameras, with their times and any boxes around smoke, split by site."""

    HOMEPAGE = "https://www.hpwren.ucsd.edu/FIgLib/"
    CITATION = (
        "@article{dewangan2022figlib, author={Dewangan and others}, journal={Remote Sensing}, year={2022}, "
        "title={FIgLib \\& SmokeyNet: Dataset and Deep Learning Model for Real-Time Wildland Fire Smoke Detection}}"
    )
    HOW_TO_GET = (
        "Download sequences from https://www.hpwren.ucsd.edu/FIgLib/ and unpack them in data/figlib, or pass "
        "--config.data.source=PATH with a folder of stills for each camera."
    )

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        return cameras.read(root)
