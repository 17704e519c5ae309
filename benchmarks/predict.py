"""Times the default model beside another checkout, or else beside ONNX Runtime: python -m benchmarks.predict"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from mffl_jax.cli.printing import print_table
from mffl_jax.inference.classifier import Classifier
from mffl_jax.inference.shipped import open_model
from mffl_jax.parallel import core_count
from mffl_jax.weights.export import export_onnx


def in_turns(sides: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each side's median seconds. They alternate, so that a machine whose speed drifts treats them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, run in sides.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(own) for name, own in seconds.items()}


def whole_command(file: Path, checkouts: Mapping[str, Path], rounds: int) -> dict[str, float]:
    command = [sys.executable, "-m", "mffl_jax.main", "predict", str(file.absolute())]
    run = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    return in_turns({name: partial(run, cwd=folder) for name, folder in checkouts.items()}, rounds)


def forward_passes(rounds: int) -> dict[str, dict[str, float]]:
    import onnxruntime

    model, options = open_model("default"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it would slow the other side
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(model, path := Path(folder, "default.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    clips = np.random.default_rng(0).integers(0, 256, model.spec.clips(4).shape, np.uint8)
    ours = {"in float32": Classifier(model), "as predict runs them": Classifier(model, round_weights=True)}
    other = partial(session.run, None, {"clips": clips})
    return {
        f"8 frames {name}": in_turns({"this": partial(classifier, clips), "other": other}, rounds)
        for name, classifier in ours.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="images or videos")
    parser.add_argument("--against", type=Path, help="a checkout of another release")
    parser.add_argument("--rounds", type=int, default=3, help="the first fills the caches, so take at least 3")
    args = parser.parse_args()
    if args.files and not args.against:
        parser.error("files need --against")
    checkouts = {"this": Path(__file__).parents[1], "other": args.against}
    timed = {file.name: whole_command(file, checkouts, args.rounds) for file in args.files}
    timed = timed or forward_passes(3 * args.rounds)
    rows = (
        [name, f"{s['this']:.2f}", f"{s['other']:.2f}", f"{s['other'] / s['this']:.2f}"] for name, s in timed.items()
    )
    print_table([["seconds", "this", "the other", "ratio"], *rows])


if __name__ == "__main__":
    main()
