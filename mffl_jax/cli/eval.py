"""`mffl eval`."""

import argparse
import re
import sys
from pathlib import Path

from mffl_jax.cli.options import add_split, add_trust, allow_overrides
from mffl_jax.cli.printing import print_report
from mffl_jax.errors import UserError
from mffl_jax.files import local_path, refuse_existing
from mffl_jax.labels.names import ALL
from mffl_jax.run_folder import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a run or a model folder")
    parser.add_argument("--config", help="names the dataset (default: the run's own config)")
    add_trust(parser)
    add_split(parser)
    parser.add_argument("--out", type=local_path, help="a new folder for the report (default: MODEL/report/<split>)")
    allow_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from mffl_jax.config import load_config, load_stored_config
    from mffl_jax.datasets.dataset import format_one_digest, open_dataset
    from mffl_jax.evaluation.evaluate import classifier_for, predict_split
    from mffl_jax.evaluation.report import read_metrics, report_folder, write_report
    from mffl_jax.evaluation.seen import check_unseen
    from mffl_jax.weights.folder import find_model, load_model

    for override in args.overrides:
        if re.match(r"--config\.(model\.(?!plain)|data\.(num_frames|size|resize|test_views))", override):
            raise UserError(f"{override} would have no effect: a model keeps its own architecture and preprocessing.")
    if args.out:
        refuse_existing(args.out)
    parent = RunFolder(find_model(args.model).absolute().parent)
    home = parent if parent.is_run else RunFolder(args.model)
    if not args.config and not home.is_run:
        raise UserError(f"{args.model} is not part of a run, so name the dataset with --config.")
    config = load_config(args.config, args.overrides) if args.config else load_stored_config(home, args.overrides)
    model = load_model(args.model, args.trust_code)
    dataset = open_dataset(config.data, format_one_digest(model.provenance))
    warnings = check_unseen(args.model, model.provenance, dataset, args.split)
    if args.split == ALL and not dataset.originals and set(dataset.sizes) != {"test"}:
        warnings.append(
            "A build keeps only recompressed frames outside its test split. Its source would score exactly."
        )
    predictions = predict_split(classifier_for(model, config), dataset, args.split, model.spec.preprocessing.test_views)
    folder = args.out or report_folder(home, args.split, dataset)
    write_report(folder, predictions, dataset, home, warnings)
    print_report(folder, metrics := read_metrics(folder))
    if (count := metrics["count"]) < (total := metrics["dataset"]["count"]):
        print(
            f"Scored the {args.split} split alone: {count} of the dataset's {total} examples. --split all scores all."
        )
    for warning in metrics["warnings"]:
        if warning not in dataset.notes:  # those were logged when it was opened
            print(warning, file=sys.stderr)
