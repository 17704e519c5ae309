"""`mffl train`."""

import argparse
from pathlib import Path

from mffl_jax.cli.options import add_host_options, allow_overrides, join_hosts
from mffl_jax.cli.printing import print_report
from mffl_jax.files import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", required=True, help="a config file, or a bundled name such as demo or fsvr")
    parser.add_argument("--workdir", type=local_path, help="the run's folder (default: runs/<config name>)")
    add_host_options(parser)
    allow_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from mffl_jax.config import load_config

    config = load_config(args.config, args.overrides)
    primary = join_hosts(args)

    from mffl_jax.training.loop import train

    report = train(config, args.workdir or Path("runs", Path(args.config).stem))
    if primary:
        print_report(*report)
