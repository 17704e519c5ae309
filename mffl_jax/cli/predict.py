"""`mffl predict`."""

import argparse
import itertools
import json
import sys
from typing import TYPE_CHECKING

from mffl_jax.cli import detection
from mffl_jax.cli.options import positive_int
from mffl_jax.files import local_path

if TYPE_CHECKING:
    from mffl_jax.detection.alarms import Event, Gap
    from mffl_jax.detection.results import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    detection.add_paths(parser, "images, videos, or folders of them")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print a JSON line for each image and each 2 s window")
    output.add_argument("--events", action="store_true", help="print a JSON line for each alarm")
    detection.add_detector_options(parser)
    detection.add_alarm_options(parser)
    parser.add_argument("--annotate", type=local_path, metavar="DIR", help="write labelled copies with outlines here")
    parser.add_argument("--batch", type=positive_int, default=0, help="clips at a time (default: from the device)")


def run(args: argparse.Namespace) -> int:
    from mffl_jax.detection.alarms import Event, Gap, require_normal_class, timeline
    from mffl_jax.detection.annotate import write_annotated
    from mffl_jax.detection.footage import find_footage
    from mffl_jax.detection.results import Failure

    if args.annotate:
        args.annotate.mkdir(parents=True, exist_ok=True)
    tracker, detector = detection.make_tracker(args), detection.make_detector(args, args.batch)
    if args.events or args.snapshots:
        require_normal_class(detector.spec.classes)
    scanned, failures = detector.scan(find_footage(dict.fromkeys(args.paths), detection.reading(args))), 0
    for footage, outcomes in itertools.groupby(scanned, lambda pair: pair[0]):
        printer, results, errors = _Printer(args), [], []
        for item in timeline((outcome for _, outcome in outcomes), tracker):
            match item:
                case Failure():
                    errors.append(item.error)
                case Gap():
                    printer.gap(item)
                case Event():
                    printer.event(item)
                case _:
                    printer.result(item)
                    if args.annotate:
                        results.append(item.without_pictures())
        printer.finish(whole=not errors or footage.path.is_dir())
        failures += len(errors)
        for error in errors:
            print(f"mffl: {error}", file=sys.stderr)
        if results:
            print(f"Wrote {write_annotated(footage, results, args.annotate)}", file=sys.stderr)
    return 2 if failures else 0


class _Printer:
    """One source's output: JSON lines, or a timeline that joins neighbouring windows of one label."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._timeline = args, not (args.json or args.events)
        self._stretch: tuple[float, float, Result] | None = None
        self._alarms: list[Event] = []
        self._end: float | None = None

    def result(self, result: Result) -> None:
        if self._args.json:
            print(json.dumps(result.to_json()), flush=True)
        if not self._timeline:
            return
        start, peak = result.start, result
        if start is None or result.end is None:
            print(f"{result.source}: {_caption(result)}", flush=True)
            return
        if self._end is None:
            print(result.source)
        if self._stretch and self._stretch[2].label == result.label:
            start, peak = self._stretch[0], max(self._stretch[2], result, key=_shown)
        else:
            self._flush()
        self._stretch, self._end = (start, result.end, peak), result.end

    def gap(self, gap: Gap) -> None:
        if self._timeline:
            self._flush()
            print(f"  {_clock(gap.start)} - {_clock(gap.end)}  (no frames)")
        else:
            print(f"{gap.source} has no frames from {_clock(gap.start)} to {_clock(gap.end)}.", file=sys.stderr)

    def event(self, event: Event) -> None:
        if event.kind == "end" and self._args.events:
            print(json.dumps(event.to_json() | {"event": "alarm"}), flush=True)
        elif event.kind == "end":
            self._alarms.append(event)

    def finish(self, whole: bool) -> None:
        if self._end is None:
            return
        self._flush()
        if not whole:
            print(f"  {_clock(self._end)} - ?       (could not be read)")
        for alarm in self._alarms:
            picture = f", {alarm.snapshot}" if alarm.snapshot else ""
            picture += ", then the picture went blank" if alarm.ended_by == "unseen" else ""
            print(
                f"  ALARM: {alarm.label} from {_clock(alarm.start)} to {_clock(alarm.end)}, "
                f"peak {alarm.peak:.0%}{picture}"
            )

    def _flush(self) -> None:
        if self._stretch:
            start, end, peak = self._stretch
            print(f"  {_clock(start)} - {_clock(end)}  {_caption(peak)}", flush=True)
        self._stretch = None


def _shown(result: Result) -> float:
    return result.probabilities[result.label] if result.score is None else result.score


def _caption(result: Result) -> str:
    from mffl_jax.detection.annotate import caption

    return caption(result)


def _clock(seconds: float | None) -> str:
    minutes, tenths = divmod(round(10 * (seconds or 0)), 600)
    return (
        f"{minutes}:{tenths / 10:04.1f}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"
    )
