"""The flags that `predict`, `watch`, `score` and `calibrate` share."""

import argparse
import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mffl_jax.cli.options import add_trust, positive_int
from mffl_jax.errors import UserError
from mffl_jax.files import local_path

if TYPE_CHECKING:
    from mffl_jax.detection.alarms import Tracker
    from mffl_jax.detection.detector import Detector
    from mffl_jax.detection.footage import Reading


def add_paths(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("paths", type=_local_path, nargs="+", metavar="PATH", help=help)
    parser.add_argument(
        "--sequence",
        action="store_true",
        help="a folder, with its subfolders, is one camera's stills or consecutive segments: one video",
    )
    add_reading_options(parser)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--interval",
        type=positive_number,
        metavar="SECONDS",
        help="take a sequence's stills in name order at this step (default: by the times in their names or EXIF)",
    )
    parser.add_argument(
        "--rate", type=positive_number, help="frames a second of raw streams that record none (default 25)"
    )


def reading(args: argparse.Namespace) -> Reading:
    from mffl_jax.detection.footage import Reading

    return Reading(args.sequence or bool(args.interval), args.interval, args.rate)


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    model = parser.add_mutually_exclusive_group()
    model.add_argument(
        "--model", type=Path, help="a run, a model folder, or lookout for faint smoke (default: the default model)"
    )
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
        metavar="N",
        help="an alarm starts at N loud looks of the last 2N-1, and ends at N quiet ones in a row (default 2)",
    )


def add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threshold", type=_probability, default=0.5, help="the score of a loud look (default 0.5)")


def add_alarm_options(parser: argparse.ArgumentParser) -> None:
    add_threshold(parser)
    parser.add_argument("--snapshots", type=local_path, metavar="DIR", help="save a picture of each alarm here")


def make_detector(args: argparse.Namespace, batch_size: int = 0) -> Detector:
    from mffl_jax.detection.detector import Detector

    return Detector(
        args.model,
        prompts=args.prompts,
        tiles=args.tiles,
        ignore=args.ignore,
        threshold=getattr(args, "threshold", 0.5),
        batch_size=batch_size,
        trust_code=args.trust_code,
    )


def make_tracker(args: argparse.Namespace) -> Tracker:
    from mffl_jax.detection.alarms import Tracker
    from mffl_jax.detection.annotate import save_snapshot

    if not args.snapshots:
        return Tracker(args.threshold, args.persistence)
    args.snapshots.mkdir(parents=True, exist_ok=True)
    return Tracker(args.threshold, args.persistence, partial(save_snapshot, args.snapshots))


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
    return box
