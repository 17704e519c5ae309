"""`mffl score`."""

import argparse
import json
import sys
from pathlib import Path

from mffl_jax.cli import detection
from mffl_jax.cli.options import add_label_names
from mffl_jax.cli.printing import print_table
from mffl_jax.files import local_path, refuse_existing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "labels",
        type=Path,
        nargs="+",
        help="CSV files of path,label,start,end and optionally source; a path may be a folder of one camera's stills",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--out", type=local_path, help="a new file for the page (default: runs/scores/<labels>.html)")
    add_label_names(parser)
    detection.add_reading_options(parser)
    detection.add_detector_options(parser)
    detection.add_threshold(parser)


def run(args: argparse.Namespace) -> int:
    from mffl_jax.detection import score_report
    from mffl_jax.detection.alarms import require_normal_class
    from mffl_jax.detection.footage import Reading
    from mffl_jax.detection.survey import survey
    from mffl_jax.labels.spans import read_spans

    if args.out:
        refuse_existing(args.out)
    spans, sources = read_spans(args.labels, args.classes, folders=True)
    detector = detection.make_detector(args)
    require_normal_class(detector.spec.classes)
    found = survey(detector, spans, sources, Reading(True, args.interval, args.rate))
    for failure in found.failures:
        print(f"mffl: {failure.error}", file=sys.stderr)
    result = score_report.scores(found, args.threshold, args.persistence)
    if args.json:
        print(json.dumps(result))
    else:
        print_table(score_report.table(result))
        print("", *score_report.notes(result), sep="\n")
    page = args.out or Path("runs", "scores", f"{args.labels[0].stem}.html")
    score_report.write_score_page(page, f"Alarms on {', '.join(map(str, args.labels))}", found, result)
    print(f"Page: {page}", file=sys.stderr)
    return 2 if found.failures else 0
