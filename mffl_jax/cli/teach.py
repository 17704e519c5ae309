"""`mffl teach`."""

import argparse
from pathlib import Path

from mffl_jax.cli import detection
from mffl_jax.cli.printing import print_table
from mffl_jax.errors import UserError
from mffl_jax.files import local_path, refuse_existing

_CLASSES = {"normal": "what falsely alarms here", "fire": "real fires", "smoke": "real smoke"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=local_path, required=True, help="a new model folder")
    for label, text in _CLASSES.items():
        parser.add_argument(
            f"--{label}",
            type=Path,
            nargs="+",
            action="extend",
            metavar="PATH",
            help=f"short videos or images of {text}",
        )
    detection.add_detector_options(parser)


def run(args: argparse.Namespace) -> None:
    from mffl_jax.detection.lessons import read_lessons, teachable_model
    from mffl_jax.detection.teaching import flagged, stored_fires, teach
    from mffl_jax.weights.folder import save_model

    refuse_existing(args.out)
    if not (paths := {label: own for label in _CLASSES if (own := getattr(args, label))}):
        raise UserError("Give some examples, with --normal, --fire or --smoke.")
    model = teachable_model(args.model, args.prompts, list(paths))
    lessons, fires = read_lessons(model, paths, args.tiles, args.ignore), stored_fires()
    save_model(args.out, taught := teach(model, lessons, fires), {"prompts": "and taught examples"})
    groups = {**{f"your {label} examples": own for label, own in lessons.items()}, "stored fire and smoke": fires}
    rows = [
        [name, own.picture[-1] + 1, *(flagged(one, own).sum() for one in (model, taught))]
        for name, own in groups.items()
    ]
    print_table([["pictures", "count", "flagged before", "flagged after"], *rows])
    print(f"\nWrote {args.out}. Try it on other footage with `mffl score --model {args.out}`.")
