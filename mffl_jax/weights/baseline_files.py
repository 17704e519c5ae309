"""Tells a video baseline's checkpoint by its keys, and its sizes by its shapes."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from mffl_jax import models
from mffl_jax.errors import UserError
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.weights.baseline_names import LANDMARKS, MMACTION, NAMINGS
from mffl_jax.weights.naming import Naming
from mffl_jax.weights.spec import ModelSpec
from mffl_jax.weights.torch_names import Tensors, shape_in


@dataclass(frozen=True)
class BaselineFile:
    source: str
    tensors: Tensors
    architecture: str
    library: str

    @classmethod
    def recognise(cls, source: str, tensors: Tensors) -> BaselineFile | None:
        files = (cls(source, tensors, name, library) for name, namings in NAMINGS.items() for library in namings)
        return next((file for file in files if file._has(LANDMARKS[file.architecture])), None)

    @property
    def naming(self) -> Naming:
        return NAMINGS[self.architecture][self.library]

    def spec(self, classes: tuple[str, ...]) -> ModelSpec:
        """No file records its input scaling. Each takes the one that its library's published weights had."""
        readers = {"videoswin": self._videoswin, "mvitv2": self._mvitv2, "i3d": self._i3d}
        settings = {"frames": 16, "size": 224} | readers.get(self.architecture, self._timesformer)()
        preprocessing = Preprocessing(settings["frames"], settings["size"], resize="crop", test_views=2)
        return ModelSpec(self.architecture, models.options_of(self.architecture, settings), classes, preprocessing)

    def _timesformer(self) -> dict[str, Any]:
        divided = self.architecture == "timesformer_divided"
        if self._has("frame_positions") and not divided:
            raise UserError(
                f"{self.source} is TimeSformer with joint attention. Only space-only and divided are built."
            )
        width, _, _, patch_size = self._shape("embedding.kernel", 4)
        return {
            "width": width,
            "depth": self._count("attention_{}.qkv.kernel"),
            "heads": max(width // 64, 1),  # in no file, but so in every published model
            "patch_size": patch_size,
            "input_scaling": "symmetric" if self.library == MMACTION else "kinetics",
            "size": max(math.isqrt(self._shape("embedding.positions", 3)[1] - 1), 1) * patch_size,
            "frames": self._shape("frame_positions", 3)[1] if divided else 16,
        }

    def _videoswin(self) -> dict[str, Any]:
        channels, heads = self._shape("stem.kernel", 5)[0], self._shape("block_0_0.offsets", 2)[1]
        sizes = {"channels": channels, "stages": self._stages("qkv.kernel"), "head_width": max(channels // heads, 1)}
        return sizes | {"input_scaling": "imagenet"}

    def _mvitv2(self) -> dict[str, Any]:
        depth = self._count("block_{}.qkv.kernel")
        openings = [0, *(i for i in range(1, depth) if self._has(f"block_{i}.shortcut.kernel")), depth]
        frames, side = ((self._shape(f"block_0.offsets_{axis}", 2)[0] + 1) // 2 for axis in "th")
        return {
            "channels": self._shape("stem.kernel", 5)[0],
            "stages": tuple(end - start for start, end in itertools.pairwise(openings)),
            "head_width": self._shape("block_0.offsets_t", 2)[1],
            "table_size": (frames, side),
            "input_scaling": "kinetics",
            "size": 4 * side,
        }

    def _i3d(self) -> dict[str, Any]:
        channels = self._shape("stem.conv.kernel", 5)[0]
        return {"channels": channels, "stages": self._stages("time.conv.kernel"), "input_scaling": "imagenet"}

    def _has(self, variable: str) -> bool:
        return self.naming.name(variable) in self.tensors

    def _shape(self, variable: str, rank: int) -> tuple[int, ...]:
        return shape_in(self.tensors, self.naming.name(variable), rank, self.source)

    def _count(self, variable: str) -> int:
        return next(i for i in itertools.count() if not self._has(variable.format(i)))

    def _stages(self, variable: str) -> tuple[int, ...]:
        return tuple(itertools.takewhile(bool, (self._count(f"block_{stage}_{{}}.{variable}") for stage in range(4))))
