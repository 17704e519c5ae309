"""`mffl export`."""

import argparse
from pathlib import Path

from mffl_jax.cli.options import add_trust
from mffl_jax.errors import UserError
from mffl_jax.files import local_path, refuse_existing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a run or a model folder")
    parser.add_argument(
        "--format",
        required=True,
        choices=("pytorch", "stablehlo"),
        help="safetensors, or a jax.export artifact",
    )
    add_trust(parser)
    parser.add_argument("--out", type=local_path, required=True, help="a new file")


def run(args: argparse.Namespace) -> None:
    from mffl_jax.weights.export import export_pytorch, export_stablehlo
    from mffl_jax.weights.folder import load_model

    refuse_existing(args.out)
    model = load_model(args.model, args.trust_code)
    if args.format == "stablehlo" and not model.spec.classes:
        raise UserError(f"{args.model} is a trunk with no head, so it has no probabilities to export.")
    (export_pytorch if args.format == "pytorch" else export_stablehlo)(model, args.out)
    shape = model.spec.preprocessing
    print(
        f"Wrote {args.out}: clips of {shape.num_frames} frames of {shape.size}x{shape.size} "
        f"-> {', '.join(model.spec.classes)}"
    )
