"""`mffl export`."""

import argparse
from pathlib import Path

from mffl_jax.cli.options import add_trust
from mffl_jax.errors import UserError
from mffl_jax.files import local_path, refuse_existing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a run, a model folder, default or lookout")
    parser.add_argument(
        "--format",
        required=True,
        choices=("pytorch", "stablehlo", "onnx"),
        help="safetensors, a jax.export artifact, or an ONNX file",
    )
    add_trust(parser)
    parser.add_argument("--out", type=local_path, required=True, help="a new file")


def run(args: argparse.Namespace) -> None:
    from mffl_jax.inference.shipped import open_model
    from mffl_jax.weights.export import export_onnx, export_pytorch, export_stablehlo

    refuse_existing(args.out)
    model = open_model(args.model, args.trust_code)
    if args.format != "pytorch" and not model.spec.classes:
        raise UserError(f"{args.model} is a trunk with no head, so it has no probabilities to export.")
    {"pytorch": export_pytorch, "stablehlo": export_stablehlo, "onnx": export_onnx}[args.format](model, args.out)
    shape = model.spec.preprocessing
    print(
        f"Wrote {args.out}: clips of {shape.num_frames} frames of {shape.size}x{shape.size} "
        f"-> {', '.join(model.spec.classes)}"
    )
