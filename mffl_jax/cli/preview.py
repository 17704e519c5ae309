"""`mffl preview`."""

import argparse

from mffl_jax.cli.options import allow_overrides, positive_int
from mffl_jax.errors import UserError
from mffl_jax.files import local_path, refuse_existing, staged

_MOST_EXAMPLES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", required=True, help="a config file, or a bundled name such as demo or fsvr")
    parser.add_argument("--out", type=local_path, required=True, metavar="FILE.png", help="a new file")
    parser.add_argument("--examples", type=positive_int, default=8, help=f"default 8, at most {_MOST_EXAMPLES}")
    allow_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from mffl_jax.config import load_config
    from mffl_jax.datasets.preview import preview

    if args.out.suffix.lower() != ".png" or args.examples > _MOST_EXAMPLES:
        raise UserError(f"A preview is a .png file of at most {_MOST_EXAMPLES} examples.")
    refuse_existing(args.out)
    picture = preview(load_config(args.config, args.overrides), args.examples)
    with staged(args.out) as partial:
        partial.write_bytes(picture)
    print(f"Wrote {args.out}")
