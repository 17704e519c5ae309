"""`mffl watch`."""

import argparse
import json
import re
from contextlib import closing
from pathlib import Path

from mffl_jax.cli import detection
from mffl_jax.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("urls", nargs="+", metavar="URL", help="RTSP or HTTP streams")
    detection.add_detector_options(parser)
    detection.add_alarm_options(parser)
    parser.add_argument(
        "--timeout",
        type=detection.positive_number,
        default=10.0,
        help="seconds with no picture that mean offline (default 10)",
    )
    parser.add_argument(
        "--certificate", type=Path, metavar="FILE", help="trust this PEM file: a camera's own certificate"
    )
    parser.add_argument("--transport", choices=("tcp", "udp"), default="tcp", help="RTSP's (default tcp)")


def run(args: argparse.Namespace) -> None:
    from mffl_jax.detection.alarms import require_normal_class
    from mffl_jax.monitoring.stream import watch

    for position, url in enumerate(args.urls, 1):
        if not re.match(r"(rtsps?|https?)://", url):
            # Not shown, as it may be a mistyped URL with its password.
            raise UserError(
                f"URL {position} does not begin with rtsp://, rtsps://, http:// or https://. "
                "For files, use `mffl predict`."
            )
    detector = detection.make_detector(args)
    require_normal_class(detector.spec.classes)
    with closing(watch(detector, args.urls, lambda: detection.make_tracker(args), args.timeout)) as events:
        for event in events:
            print(json.dumps(event), flush=True)
