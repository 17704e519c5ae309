"""How a PyTorch library names and shapes a network's variables. A variable is a dotted path without its collection."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_LEAVES = [(r"\.(kernel|scale)$", ".weight"), (r"\.mean$", ".running_mean"), (r"\.variance$", ".running_var")]


@dataclass(frozen=True)
class Naming:
    # Each rule rewrites the path that the rules above it left. Paths that none matches keep their own name.
    rules: Sequence[tuple[str, str]]
    tokens: tuple[str, ...] = ()  # variables that it gives leading axes of one, up to three axes
    flat_patches: bool = False  # its patch convolution has no time axis

    def name(self, variable: str) -> str:
        for pattern, replacement in (*self.rules, *_LEAVES):
            variable = re.sub(pattern, replacement, variable)
        return variable

    def shape(self, variable: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        moved = tuple(shape[axis] for axis in torch_axes(variable, len(shape)))
        if self.flat_patches and variable == "embedding.kernel":
            return moved[:2] + moved[3:]
        return (1, 1, *moved)[-3:] if variable in self.tokens else moved


def torch_axes(variable: str, rank: int) -> tuple[int, ...]:
    """Flax's kernels are (..., in, out) and PyTorch's are (out, in, ...)."""
    is_kernel = variable.rpartition(".")[2] == "kernel" and rank > 1
    return (rank - 1, rank - 2, *range(rank - 2)) if is_kernel else tuple(range(rank))
