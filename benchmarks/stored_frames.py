"""How often the default model labels a clip's stored frames unlike its file: python -m benchmarks.stored_frames DATA"""

import argparse
import logging
import tempfile
from pathlib import Path

from benchmarks import footage
from mffl_jax.cli.printing import print_table
from mffl_jax.datasets.dataset import Dataset, builder_class
from mffl_jax.datasets.layouts import from_folders
from mffl_jax.detection.detector import Detector
from mffl_jax.evaluation.evaluate import predict_split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=footage.HELP)
    args, classifier = parser.parse_args(), Detector().classifier
    logging.getLogger("absl").disabled = True
    with tempfile.TemporaryDirectory() as scratch:
        footage.link_dataset(from_folders(args.data.absolute()), links := Path(scratch, "links"))
        dataset = Dataset(builder_class("folder")(links, data_dir=f"{scratch}/built").prepare())
        views = classifier.spec.preprocessing.test_views
        stored, source = (predict_split(classifier, dataset, split, views) for split in ("train", "test"))
    change = abs(stored.probabilities - source.probabilities).max(axis=1)
    print_table(
        [
            ["clips", len(change)],
            ["labels that differ", (stored.predicted != source.predicted).sum()],
            ["mean and largest change of a probability", f"{change.mean():.3f}, {change.max():.3f}"],
            ["accuracy: stored, source", f"{stored.accuracy:.1%}, {source.accuracy:.1%}"],
        ]
    )


if __name__ == "__main__":
    main()
