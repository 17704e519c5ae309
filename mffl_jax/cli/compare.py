"""`mffl compare`."""

import argparse
from pathlib import Path

from mffl_jax.cli.options import add_split
from mffl_jax.cli.printing import print_table
from mffl_jax.files import local_path, refuse_existing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", type=Path, nargs=2, metavar="RUN", help="a run with a report on the split")
    add_split(parser)
    parser.add_argument("--out", type=local_path, help="also write an HTML page that shows the examples")


def run(args: argparse.Namespace) -> None:
    from mffl_jax.evaluation.compare import compare, write_comparison

    if args.out:
        refuse_existing(args.out)
    comparison = compare(args.runs[0], args.runs[1], args.split)
    rows = [[side.run, f"{side.predictions.accuracy:.2%}", side.only_right.sum()] for side in comparison.sides]
    print_table([["run", "accuracy", "only this run is right"], *rows])
    print(f"\nMcNemar's exact test: p = {comparison.p_value:.3g}")
    if comparison.p_by_source is not None:
        print(f"Clips of one source are not independent. Counting each source once: p = {comparison.p_by_source:.3g}")
    for side in comparison.sides:
        names = [name for name, right in zip(side.predictions.names, side.only_right, strict=True) if right]
        print(f"\nOnly {side.run} is right on:", *names or ["nothing"], sep="\n  ")
    if args.out:
        write_comparison(args.out, comparison)
