"""`mffl benchmark`."""

import argparse
import json

from mffl_jax.cli.options import allow_overrides, positive_int
from mffl_jax.cli.printing import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", default="fsvr", help="the network and input to time (default: fsvr)")
    parser.add_argument(
        "--job",
        choices=("train", "infer", "data", "costs"),
        default="train",
        help="a training step, a forward pass, the input pipeline (needs the dataset), or the papers' cost tables",
    )
    parser.add_argument("--batch", type=positive_int, help="examples over all devices (default: train.batch_size)")
    parser.add_argument("--json", action="store_true", help="print JSON lines")
    allow_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from mffl_jax.config import load_config
    from mffl_jax.experiments import benchmark, costs

    overrides = [*args.overrides, *([f"--config.train.batch_size={args.batch}"] if args.batch else [])]
    if args.job == "costs":
        for header, *rows in costs.cost_tables(overrides):
            print(json.dumps({"columns": header, "rows": rows})) if args.json else print_table(
                [header, *rows, [""] * len(header)]
            )
        return
    config = load_config(args.config, overrides)
    result = benchmark.measure_data(config) if args.job == "data" else benchmark.measure_step(config, args.job)
    if args.json:
        print(json.dumps(result))
    else:
        print_table([[name, f"{value:.4g}" if isinstance(value, float) else value] for name, value in result.items()])
