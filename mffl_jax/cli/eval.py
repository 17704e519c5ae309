"""`mffl eval`."""

import argparse
import re
import sys
from pathlib import Path

from mffl_jax.cli.options import add_split, add_trust, allow_overrides
from mffl_jax.cli.printing import print_report
from mffl_jax.errors import UserError
from mffl_jax.files import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a run or a model folder")
    parser.add_argument("--config", help="names the dataset (default: the run's own config)")
    add_trust(parser)
    add_split(parser)
    parser.add_argument("--out", type=local_path, help="a new folder for the report (default: MODEL/report/<split>)")
    allow_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from mffl_jax.config import load_config
    from mffl_jax.evaluation.report import read_metrics
    from mffl_jax.evaluation.stored_model import own_config, report_on

    for override in args.overrides:
        if re.match(r"--config\.(model\.(?!plain)|data\.(num_frames|size|resize|test_views))", override):
            raise UserError(f"{override} would have no effect: a model keeps its own architecture and preprocessing.")
    config = load_config(args.config, args.overrides) if args.config else own_config(args.model, args.overrides)
    folder, dataset = report_on(args.model, config, args.split, args.out, args.trust_code)
    print_report(folder, metrics := read_metrics(folder))
    if (count := metrics["count"]) < (total := metrics["dataset"]["count"]):
        print(
            f"Scored the {args.split} split alone: {count} of the dataset's {total} examples. --split all scores all."
        )
    for warning in metrics["warnings"]:
        if warning not in dataset.notes:  # those were logged when it was opened
            print(warning, file=sys.stderr)
