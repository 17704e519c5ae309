"""`mffl cut`."""

import argparse
import re
from pathlib import Path

from mffl_jax.cli.options import add_label_names
from mffl_jax.cli.printing import count_rows, print_table
from mffl_jax.files import local_path
from mffl_jax.labels.names import SPLITS, ordered_classes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, nargs="+", help="CSV files of path,label,start,end and optionally source")
    parser.add_argument("--out", type=local_path, required=True, help="a new folder for the clips")
    parser.add_argument(
        "--ratio", type=_ratio, default="7:1:2", help="train:validation:test (default 7:1:2; FSVR 2:2:6)"
    )
    add_label_names(parser)
    parser.add_argument("--drop-redundant", action="store_true", help="drop clips that look like the last one kept")
    parser.add_argument("--drop-low-quality", action="store_true", help="drop tiny, blank and blurred clips")
    parser.add_argument("--seed", type=int, default=0, help="of the split")


def run(args: argparse.Namespace) -> None:
    from mffl_jax.datasets.cut import CutOptions, cut

    options = CutOptions(args.ratio, args.classes, args.drop_redundant, args.drop_low_quality, args.seed)
    counts, dropped = cut(args.labels, args.out, options)
    print_table(count_rows(counts, ordered_classes(name for split in counts.values() for name in split)))
    print(f"\nDropped: {dropped.total()}")
    for reason, count in dropped.most_common():
        print(f"  {reason}: {count}")


def _ratio(text: str) -> dict[str, float]:
    if not re.fullmatch(r"\d*\.?\d+(:\d*\.?\d+){2}", text) or not float(text.split(":")[0]):
        raise argparse.ArgumentTypeError(f"{text!r} is not three shares like 7:1:2, the first above 0")
    return dict(zip(SPLITS, map(float, text.split(":")), strict=True))
