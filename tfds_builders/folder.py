"""Your own images or videos."""

from pathlib import Path

from mffl_jax.datasets import layouts
from mffl_jax.datasets.builder import BuildOptions, FireBuilder
from mffl_jax.datasets.layouts import Example


class Folder(FireBuilder):
    """Images or videos in class/file, split/class/file or class/split/file folders, or in label lists."""

    HOW_TO_GET = "Give a folder with a subfolder for each class, an archive of one, or a list of `path label` rows."

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        tables = [root] if root.is_file() else [root / name for name in options.lists]
        return layouts.from_lists(tables, options.classes) if tables else layouts.from_folders(root, options.classes)
