"""`mffl check`."""

import argparse
import json

from mffl_jax.cli.options import allow_overrides
from mffl_jax.cli.printing import print_table

# Between them, these networks use every form.
_NETWORKS = (("fsvr",), ("fsvr", "--config.model.name=uniformerv2"), ("outdoor_fire",))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="check this config's network, at its sizes (default: the papers' networks)")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each form and job")
    allow_overrides(parser)


def run(args: argparse.Namespace) -> int:
    from mffl_jax.config import load_config
    from mffl_jax.experiments.check import check_forms

    networks = [(args.config,)] if args.config else _NETWORKS
    rows = list(check_forms([load_config(name, [*own, *args.overrides]) for name, *own in networks]))
    if args.json:
        print(*map(json.dumps, rows), sep="\n")
    else:
        figures = {"error": ".1e", "limit": ".1e", "ms": ".1f", "speedup": ".2f"}
        table = [
            [
                row["form"],
                row["job"],
                row["status"],
                *("" if row[n] is None else format(row[n], f) for n, f in figures.items()),
            ]
            for row in rows
        ]
        print_table([[f"{rows[0]['device']}, {rows[0]['precision']}", "job", "status", *figures], *table])
        for row in rows:
            if row["problem"]:
                print(f"{row['form']} ({row['job']}) is set aside, as {row['problem']}.")
    return int(any(row["problem"] and row["was_in_use"] for row in rows))
