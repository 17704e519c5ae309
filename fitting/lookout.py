"""Trains the lookout that comes in the package, on every site: python -m fitting.lookout DATA"""

import argparse
import logging
from pathlib import Path

from mffl_jax.config import load_config
from mffl_jax.inference.shipped import LOOKOUT, ship
from mffl_jax.media.process import configure_opencv
from mffl_jax.training.loop import train
from mffl_jax.weights.folder import load_model

HELP = "a folder of FIgLib's sequences, with a frames.csv of boxes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help=HELP)
    parser.add_argument("--workdir", type=Path, default=Path("runs/lookout-shipped"))
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mffl_jax").setLevel(logging.INFO)
    configure_opencv()
    train(load_config("lookout", [f"--config.data.source={args.data}", "--config.data.fold=0"]), args.workdir)
    ship(load_model(args.workdir))
    print(f"Wrote {LOOKOUT}")


if __name__ == "__main__":
    main()
