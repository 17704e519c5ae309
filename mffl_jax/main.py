"""The `mffl` program: arguments to a command, and errors to a message and an exit code."""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from mffl_jax.errors import UserError, redact
from mffl_jax.media.process import configure_opencv, restart_with_huge_pages, trim_overheads

# Each is a module of mffl_jax.cli with add_arguments(parser) and run(args).
COMMANDS = {
    "predict": "Find fire and smoke in images, videos and folders",
    "watch": "Turn live streams into alarm events",
    "score": "Count the alarms found, missed, late and false on labelled footage",
    "calibrate": "Choose an alarm threshold from quiet footage",
    "teach": "Teach the default model a few examples of what falsely alarms, or of real fires",
    "train": "Build the data if needed, train or resume, test and report",
    "eval": "Report on a model's results on a split",
    "compare": "Compare two runs on their shared test set",
    "sweep": "Run one of the papers' tables",
    "config": "Print every field of a config",
    "preview": "Draw what the network is fed, after sampling and augmentation",
    "build": "Build a TFDS dataset and print its statistics",
    "cut": "Cut long labelled videos into 2 s clips, split by source",
    "convert": "Convert a PyTorch or safetensors checkpoint to a model folder",
    "export": "Export a model folder for another runtime",
    "check": "Compare every fast form with the model as written, on this device",
    "benchmark": "Measure speed and memory on this machine",
}
_USER_ERROR, _INTERRUPTED = 2, 130


def program() -> int:
    """`main`, in a process of its own."""
    if sys.argv[1:2] != ["watch"]:  # it runs for months, and small pages are given back sooner
        restart_with_huge_pages()
    trim_overheads()
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    _log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that the terminal's encoding lacks
    try:
        args = _parse(arguments)
        configure_opencv()
        return args.run(args) or 0
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, OSError) as error:
        print(f"mffl: {redact(str(error))}", file=sys.stderr)
        return _USER_ERROR
    except KeyboardInterrupt:
        print("mffl: interrupted.", file=sys.stderr)
        return _INTERRUPTED


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))


def _parse(arguments: list[str]) -> argparse.Namespace:
    if arguments and arguments[0].startswith("-") and arguments[0] not in ("-h", "--help"):
        arguments = ["train", *arguments]
    arguments, overrides = _split_overrides(arguments)
    parser = _Parser(prog="mffl", description="Fire and smoke recognition in JAX.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.")
        if arguments[:1] == [name]:
            module = importlib.import_module(f"mffl_jax.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(arguments or ["--help"])
    if overrides and "overrides" not in args:
        parser.error(f"{arguments[0]} takes no config overrides, but got {overrides[0]}")
    args.overrides = overrides
    return args


def _split_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Takes out `--config.a.b=v` and `--config.a.b v`, whose values argparse misreads if they have spaces."""
    rest: list[str] = []
    overrides: list[str] = []
    awaits_value = False
    for argument in arguments:
        if argument.startswith("--config."):
            overrides.append(argument)
        elif awaits_value and not argument.startswith("--"):
            overrides[-1] += f"={argument}"
        else:
            rest.append(argument)
        awaits_value = argument.startswith("--config.") and "=" not in argument
    return rest, overrides


def _log_to_stderr() -> None:
    logger = logging.getLogger("mffl_jax")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    # TFDS and Orbax narrate their ordinary work as warnings, and log failures that they also raise.
    for library in ("absl", "asyncio"):
        logging.getLogger(library).disabled = True
    # After a failed read or write, each of Orbax's abandoned ones would print a traceback.
    sys.unraisablehook = lambda event: "Event loop is closed" in str(event.exc_value) or sys.__unraisablehook__(event)


if __name__ == "__main__":
    sys.exit(program())
