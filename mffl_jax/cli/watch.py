"""`mffl watch`."""

import argparse
import dataclasses
import json
import re
import signal
import sys
import threading
from pathlib import Path

from mffl_jax.cli import detection
from mffl_jax.errors import UserError, redact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("urls", nargs="*", metavar="URL", help="RTSP or HTTP streams, or snapshot addresses")
    parser.add_argument(
        "--site",
        type=Path,
        metavar="FILE.toml",
        help="or: named cameras, and who is told. The options below are then its cameras' defaults",
    )
    parser.add_argument("--test", action="store_true", help="send a trial alarm to the site's receivers, and stop")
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


def run(args: argparse.Namespace) -> int:
    from mffl_jax.monitoring.site import CameraSettings, Site
    from mffl_jax.monitoring.site_file import read_site

    if bool(args.urls) == bool(args.site) or (args.test and not args.site):
        raise UserError("Give either URLs, or --site FILE.toml. --test needs a site.")
    shared = {field.name: vars(args)[field.name] for field in dataclasses.fields(CameraSettings) if field.name in args}
    shared["ignore"] = tuple(args.ignore)
    defaults = CameraSettings("", **shared)
    if args.site:
        site = read_site(args.site, defaults)
        site = dataclasses.replace(site, evidence=args.snapshots or site.evidence)
    else:
        cameras = (dataclasses.replace(defaults, name=name, url=url) for name, url in _named(args.urls))
        site = Site("", tuple(cameras), evidence=args.snapshots)
    if args.test:
        from mffl_jax.monitoring.notify import send_trial

        if not site.receivers:
            raise UserError(f"{args.site} has no [[notify]] table, so there is nobody to tell.")
        problems = dict(send_trial(site))
        for name, problem in problems.items():
            print(f"{name}: {f'FAILED ({problem})' if problem else 'delivered'}", file=sys.stderr if problem else None)
        return 2 if any(problems.values()) else 0

    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ():
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            # On a thread, since the handler may interrupt this one while it holds the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())

    from mffl_jax.monitoring.watch import watch

    watch(site, lambda event: print(json.dumps(event), flush=True), stop)
    return 0


def _named(urls: list[str]) -> list[tuple[str, str]]:
    for position, url in enumerate(urls, 1):
        if not re.match(r"(rtsps?|https?)://", url):
            # Not shown, as it may be a mistyped URL with its password.
            raise UserError(
                f"URL {position} does not begin with rtsp://, rtsps://, http:// or https://. "
                "For files, use `mffl predict`."
            )
    names = [redact(url) for url in urls]
    # Two URLs may differ only in their credentials.
    return [(f"{name} #{i + 1}" if names.count(name) > 1 else name, urls[i]) for i, name in enumerate(names)]
