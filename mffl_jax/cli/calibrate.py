"""`mffl calibrate`."""

import argparse
import dataclasses
import json

from mffl_jax.cli import detection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    detection.add_paths(
        parser, "videos with no fire or smoke, or folders; a folder's files are one camera's stills or segments"
    )
    parser.add_argument(
        "--per-day",
        type=detection.positive_number,
        default=1.0,
        help="the budget of false alarms a day (default 1)",
    )
    detection.add_detector_options(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON line")


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from mffl_jax.detection.alarms import require_normal_class
    from mffl_jax.detection.calibrate import calibrate
    from mffl_jax.detection.footage import by_folder, find_footage

    detector = detection.make_detector(args)
    require_normal_class(detector.spec.classes)
    footage = by_folder(find_footage(args.paths, detection.reading(args)), args.paths)
    results = tqdm(detector.results(footage), unit="look", disable=None, leave=False)
    found = calibrate(results, args.per_day, args.persistence)
    if args.json:
        print(json.dumps(dataclasses.asdict(found)))
        return
    print(f"--threshold {found.threshold}")
    print(f"At this threshold, {found.hours:.3g} hours of footage raise {found.false_alarms} false alarms.")
    print(f"That much footage shows only that the rate is below {found.per_day_at_most:.3g} a day (95% confidence).")
    if found.per_day_at_most > args.per_day:
        print(f"To show {args.per_day:g} a day takes at least {found.hours_needed:.3g} hours with no alarm.")
    print("It says nothing about missed fires: try the threshold on footage with a fire too.")
