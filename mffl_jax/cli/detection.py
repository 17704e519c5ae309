"""The flags that `predict`, `watch` and `calibrate` share."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from mffl_jax.cli.options import add_trust, positive_int
from mffl_jax.errors import UserError

if TYPE_CHECKING:
    from mffl_jax.detection.alarms import Tracker
    from mffl_jax.detection.detector import Detector


def add_paths(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("paths", type=_local_path, nargs="+", metavar="PATH", help=help)


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--model", type=Path, help="a run or a model folder (default: CLIP with text prompts)")
    model.add_argument("--prompts", default="default", metavar="FILE", help="your own prompts for the default model")
    add_trust(parser)
    parser.add_argument(
        "--tiles",
        type=int,
        choices=range(7),
        default=1,
        metavar="N",
        help="1: square tiles over the frame (default); 2 to 6: also N rows of finer ones, for small and distant "
        "fires; 0: the squeezed frame alone, the fastest",
    )
    parser.add_argument(
        "--ignore",
        type=_box,
        action="append",
        default=[],
        metavar="LEFT,TOP,RIGHT,BOTTOM",
        help="a region to mask out, in shares of the frame from 0 to 1; may be repeated",
    )
    parser.add_argument(
        "--persistence",
        type=positive_int,
        default=2,
        help="2 s windows that start or end an alarm (default 2)",
    )


def add_alarm_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold", type=_probability, default=0.5, help="of not being normal, for an alarm (default 0.5)"
    )
    parser.add_argument("--snapshots", type=Path, metavar="DIR", help="save a picture of each alarm here")


def make_detector(args: argparse.Namespace, batch_size: int = 0) -> "Detector":
    from mffl_jax.detection.detector import Detector

    return Detector(
        args.model,
        prompts=args.prompts,
        tiles=args.tiles,
        ignore=args.ignore,
        batch_size=batch_size,
        trust_code=args.trust_code,
    )


def make_tracker(args: argparse.Namespace) -> "Tracker":
    from mffl_jax.detection.alarms import Tracker

    if args.snapshots:
        args.snapshots.mkdir(parents=True, exist_ok=True)
    return Tracker(args.threshold, args.persistence, args.snapshots)


def positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not above 0")
    return float(text)


def _probability(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def _local_path(text: str) -> Path:
    if "://" in text:
        raise UserError("This command reads files and folders. For a stream, use `mffl watch URL`.")
    return Path(text)


def _box(text: str) -> tuple[float, ...]:
    box = tuple(map(float, text.split(",")))
    if len(box) != 4 or not (0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1):
        raise argparse.ArgumentTypeError(f"{text} is not left,top,right,bottom from 0 to 1, such as 0.8,0,1,0.25")
    if box == (0, 0, 1, 1):
        raise argparse.ArgumentTypeError("that would hide the whole frame")
    return box
