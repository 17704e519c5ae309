"""`mffl config`."""

import argparse

from mffl_jax.cli.options import allow_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a bundled name such as fsvr")
    allow_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from mffl_jax.config import flatten, load_config

    for field, value in flatten(load_config(args.config, args.overrides)).items():
        print(f"{field} = {value!r}")
