"""A real MFFLNet with weights set by hand: it calls red fire and green smoke, so tests know what it must say."""

import jax
import numpy as np

from mffl_jax.weights.folder import Model
from tests.support import spec_of

RED, GREEN = (255, 0, 0), (0, 255, 0)


def colour_model():
    spec = spec_of(frames=2, size=32, width=6, depth=1, heads=1, patch_size=8, mffl_blocks=())
    variables = jax.tree.map_with_path(
        lambda path, leaf: np.full(leaf.shape, path[-1].key == "scale", np.float32), spec.shapes()
    )
    params = variables["params"]
    # Each patch becomes (redness, -redness, greenness, -greenness, 1, -1), and uniform attention averages them.
    params["embedding"]["kernel"][..., :4] = np.array([[1, -1, 0, 0], [0, 0, 1, -1], [-1, 1, -1, 1]]) / 64
    params["embedding"]["positions"][:, 4:] = 1, -1
    params["attention_0"]["qkv"]["kernel"][:, 12:] = params["attention_0"]["out"]["kernel"][:] = np.eye(6)
    params["head"]["kernel"][[0, 2], [1, 2]] = 100
    params["head"]["bias"][0] = 4
    return Model(spec, variables)


def scene(colour=None, box=(0, 0, 1, 1), height=36, width=64):
    """Grey stripes, so that it is not blank, with `colour` in the box (left, top, right, bottom)."""
    frame = np.full((height, width, 3), 100, np.uint8)
    frame[np.arange(height) * 12 // height % 2 == 1] = 130
    if colour:
        frame[round(box[1] * height) : round(box[3] * height), round(box[0] * width) : round(box[2] * width)] = colour
    return frame
