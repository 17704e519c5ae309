"""`mffl sweep`."""

import argparse
from pathlib import Path

from mffl_jax.cli.options import add_host_options, allow_overrides, join_hosts, positive_int
from mffl_jax.files import bundled_folder, local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(sorted(path.stem for path in bundled_folder("configs/sweeps").glob("*.py")))
    parser.add_argument("name", help=f"a sweep file, or one of: {names}")
    parser.add_argument(
        "--workdir", type=local_path, default=Path("runs/sweeps"), help="sweeps that share it share runs"
    )
    parser.add_argument("--seeds", type=positive_int, help="runs of each row (default: the sweep's own number)")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the rows whose label has this text")
    parser.add_argument("--dry-run", action="store_true", help="list the runs and stop")
    add_host_options(parser)
    allow_overrides(parser)


def run(args: argparse.Namespace) -> int:
    from mffl_jax.experiments.sweep import plan, run_all
    from mffl_jax.experiments.sweep_report import write_tables

    primary = join_hosts(args)
    planned = plan(args.name, args.workdir, args.overrides, args.seeds, args.only)
    if args.dry_run:
        for row, runs in planned.runs:
            for one in runs:
                print(f"{row.label}\t{one.label}\t{one.state}\t{one.folder.path}")
        return 0
    failures = run_all(planned)
    if primary:
        print(write_tables(planned, failures))
    return 2 if failures else 0
