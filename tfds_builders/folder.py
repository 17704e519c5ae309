"""Your own images or videos."""

from pathlib import Path

from mffl_jax.datasets import format_one, layouts
from mffl_jax.datasets.builder import BuildOptions, FireBuilder
from mffl_jax.datasets.layouts import Example
from mffl_jax.errors import UserError


class Folder(FireBuilder):
    """Images or videos in a folder for each class, in YOLO's layout, or in label lists."""

    HOW_TO_GET = "Give a folder with a subfolder for each class, an archive of one, or a list of `path label` rows."

    @classmethod
    def list_examples(cls, root: Path, options: BuildOptions) -> list[Example]:
        if root.is_file() and options.lists:
            raise UserError(f"data.lists names lists inside a folder, but the source {root} is a file.")
        if root.is_file() and root.suffix.lower() in (".yaml", ".yml"):
            root = root.parent
        tables = [root] if root.is_file() else [root / name for name in options.lists]
        return layouts.from_lists(tables, options.classes) if tables else layouts.from_folders(root, options.classes)

    @classmethod
    def list_format_one(cls, root: Path, options: BuildOptions) -> list[Example]:
        return format_one.list_examples(root, options.lists, options.classes)
