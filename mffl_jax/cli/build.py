"""`mffl build`."""

import argparse

from mffl_jax.cli.options import add_label_names, comma_list, positive_int
from mffl_jax.cli.printing import count_rows, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", help="fsvr, lfvr, bowfire, outdoor_fire, fire_smoke, figlib, or folder for your own data"
    )
    parser.add_argument("source", help="the dataset's folder, archive or label list")
    add_label_names(parser)
    parser.add_argument("--lists", type=comma_list, default=(), help="label lists in the source: train.csv,test.csv")
    parser.add_argument("--folds", type=positive_int, default=0, help="deal the sources into this many folds")
    parser.add_argument("--fold", type=positive_int, default=1, help="the fold to test on, or one of LFVR's splits")
    parser.add_argument("--skip-unreadable", action="store_true", help="leave out files that cannot be read")


def run(args: argparse.Namespace) -> None:
    from mffl_jax.datasets.builder import BuildOptions
    from mffl_jax.datasets.dataset import build_dataset

    options = BuildOptions(args.classes, args.lists, args.fold, args.skip_unreadable, folds=args.folds)
    dataset = build_dataset(args.name, args.source, options)
    rows = count_rows(dataset.counts, dataset.classes)
    if paper := dataset.paper_counts:
        paper = {"all": [sum(column) for column in zip(*paper.values(), strict=True)], **paper}
        rows[0] += ["paper", ""]
        for row in rows[1:]:
            published = paper.get(str(row[0]), [])
            ours = row[-1:] if len(published) == 1 else row[1:-1]
            row += [" / ".join(map(str, published)), "differs" if published and published != ours else ""]
    print_table(rows)
    if dataset.skipped:
        print(f"\nUnreadable files left out: {len(dataset.skipped)}")
    print(f"\nSets of copies or near copies that cross splits: {len(dataset.crossing_copies)}")
    for copies in dataset.crossing_copies:
        print("  " + ", ".join(f"{name} ({split})" for split, name in copies.items()))
    print(f"Built in {dataset.folder}")
