"""Stores the features of the fires that `mffl teach` must not forget: python -m fitting.fires DATA"""

import argparse
from pathlib import Path

import numpy as np
import safetensors.numpy

from fitting import examples, footage
from mffl_jax.detection.teaching import STORED_FIRES, judge
from mffl_jax.inference.tower import tower_features
from mffl_jax.weights.prompt_model import FINDER_BLOCK, prompt_model, read_prompts

# At 3 kB each, they stay under 1 MB.
_COUNTS = {("camera", "fire"): 90, ("camera", "smoke"): 27, ("photo", "fire"): 150, ("photo", "smoke"): 40}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=footage.HELP)
    burning = [picture for picture in footage.pictures(parser.parse_args().data) if picture.label != "normal"]
    tiles, chosen = [tile for picture in burning for tile in examples.plain_tiles(picture)], []
    for group, count in _COUNTS.items():
        own = [tile for tile in tiles if (tile.kind, tile.label) == group]
        chosen += [own[i] for i in np.unique(np.linspace(0, len(own) - 1, count).astype(int))]
    model = prompt_model(read_prompts())
    features, patches = map(
        np.array, zip(*tower_features(model, FINDER_BLOCK, (t.pixels for t in chosen)), strict=True)
    )
    hottest = judge(model, features, patches).by_patch[..., 0].argmax(axis=1)
    stored = {"features": features, "patches": patches[np.arange(len(patches)), hottest][:, None]}
    safetensors.numpy.save_file({name: value.astype(np.float16) for name, value in stored.items()}, STORED_FIRES)
    print(f"{STORED_FIRES}: {len(chosen)} pictures")


if __name__ == "__main__":
    main()
