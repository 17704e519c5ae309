"""`mffl predict`."""

import argparse
import itertools
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mffl_jax.cli import detection
from mffl_jax.cli.options import positive_int

if TYPE_CHECKING:
    from mffl_jax.detection.alarms import Event, Gap
    from mffl_jax.detection.detector import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    detection.add_paths(parser, "images, videos, or folders of them")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print a JSON line for each image and each 2 s window")
    output.add_argument("--events", action="store_true", help="print a JSON line for each alarm")
    detection.add_detector_options(parser)
    detection.add_alarm_options(parser)
    parser.add_argument("--annotate", type=Path, metavar="DIR", help="write labelled copies with heat maps here")
    parser.add_argument("--batch", type=positive_int, default=0, help="clips at a time (default: from the device)")


def run(args: argparse.Namespace) -> int:
    from mffl_jax.detection.alarms import Event, Gap, require_normal_class, timeline
    from mffl_jax.detection.annotate import Mark, write_annotated
    from mffl_jax.detection.detector import Failure
    from mffl_jax.detection.saliency import heat_mapper

    if args.annotate:
        args.annotate.mkdir(parents=True, exist_ok=True)
    tracker, detector = detection.make_tracker(args), detection.make_detector(args, args.batch)
    if args.events or args.snapshots:
        require_normal_class(detector.spec.classes)
    heat, failures = heat_mapper(detector), 0
    for source, outcomes in itertools.groupby(detector.scan(dict.fromkeys(args.paths)), lambda outcome: outcome.source):
        printer, marks, failure = _Printer(args), [], None
        for item in timeline(outcomes, tracker):
            match item:
                case Failure():
                    failure = item
                case Gap():
                    printer.gap(item)
                case Event():
                    printer.event(item)
                case _:
                    printer.result(item)
                    if args.annotate:
                        evidence = None if item.label == "normal" else heat(item)
                        marks.append(Mark(item.start, item.label, item.probabilities[item.label], item.box, evidence))
        printer.finish(whole=failure is None)
        if failure:
            failures += 1
            print(f"mffl: {failure.error}", file=sys.stderr)
        if marks:
            print(f"Wrote {write_annotated(Path(source), marks, args.annotate)}", file=sys.stderr)
    return 2 if failures else 0


class _Printer:
    """One source's output: JSON lines, or a timeline that joins neighbouring windows of one label."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._timeline = args, not (args.json or args.events)
        self._stretch: tuple[float, float, str, float] | None = None
        self._alarms: list[Event] = []
        self._end: float | None = None

    def result(self, result: "Result") -> None:
        if self._args.json:
            print(json.dumps(result.to_json()), flush=True)
        if not self._timeline:
            return
        start, peak = result.start, result.probabilities[result.label]
        if start is None or result.end is None:
            # The likeliest class may be normal while fire and smoke together are likelier.
            doubt = result.label == "normal" and result.alarm >= self._args.threshold
            alarm = f", but ALARM: {result.alarm:.0%} that it is not" if doubt else ""
            print(f"{result.source}: {result.label} {peak:.0%}{alarm}", flush=True)
            return
        if self._end is None:
            print(result.source)
        if self._stretch and self._stretch[2] == result.label:
            start, peak = self._stretch[0], max(self._stretch[3], peak)
        else:
            self._flush()
        self._stretch, self._end = (start, result.end, result.label, peak), result.end

    def gap(self, gap: "Gap") -> None:
        if self._timeline:
            self._flush()
            print(f"  {_clock(gap.start)} - {_clock(gap.end)}  (no frames)")
        else:
            print(f"{gap.source} has no frames from {_clock(gap.start)} to {_clock(gap.end)}.", file=sys.stderr)

    def event(self, event: "Event") -> None:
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
            print(
                f"  ALARM: {alarm.label} from {_clock(alarm.start)} to {_clock(alarm.end)}, "
                f"peak {alarm.peak:.0%}{picture}"
            )

    def _flush(self) -> None:
        if self._stretch:
            start, end, label, peak = self._stretch
            print(f"  {_clock(start)} - {_clock(end)}  {label:6} {peak:4.0%}", flush=True)
        self._stretch = None


def _clock(seconds: float | None) -> str:
    minutes, tenths = divmod(round(10 * (seconds or 0)), 600)
    return (
        f"{minutes}:{tenths / 10:04.1f}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"
    )
