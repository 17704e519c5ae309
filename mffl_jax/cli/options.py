"""Flags that several commands share."""

import argparse
import logging

from mffl_jax.labels.names import ALL, SPLITS, split_name


def allow_overrides(parser: argparse.ArgumentParser) -> None:
    """Lets the command take `--config.a.b=value`; `run` finds them in `args.overrides`."""
    parser.set_defaults(overrides=[])
    parser.epilog = "Change any config field with --config.FIELD=VALUE; `mffl config NAME` lists the fields."


def add_host_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts", "Run the same command on each. They must share the --workdir.")
    group.add_argument("--distributed", action="store_true", help="find the hosts from Slurm or the TPU pod")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or: the address of host 0")
    group.add_argument("--hosts", type=positive_int, help="the number of processes")
    group.add_argument("--host-index", type=int, help="this one's number, from 0")


def join_hosts(args: argparse.Namespace) -> bool:
    """Joins the other hosts if the flags ask for it. Returns whether this process should print."""
    from mffl_jax import devices

    if args.distributed or (args.coordinator, args.hosts, args.host_index) != (None, None, None):
        devices.join_hosts(args.coordinator, args.hosts, args.host_index)
    if not devices.is_primary():
        logging.getLogger("mffl_jax").setLevel(logging.ERROR)
    return devices.is_primary()


def add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--split", type=lambda text: split_name(text) or text.lower(), choices=(*SPLITS, ALL), default="test"
    )


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.split(",") if part.strip())


def add_label_names(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--classes",
        type=comma_list,
        default=(),
        help="names for numbered labels or boxes (default: from a names file beside them, else normal,fire,smoke)",
    )


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust-code", action="store_true", help="run the Python code that the model carries, if any")
