"""`mffl convert`."""

import argparse
import re
from collections import Counter
from pathlib import Path

from mffl_jax.cli.options import add_trust, comma_list, positive_int
from mffl_jax.files import local_path, refuse_existing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        help="a PyTorch or safetensors file of MFFLNet, UniFormerV2, CLIP, TimeSformer, VideoSwin, MViTv2 or I3D",
    )
    parser.add_argument("--out", type=local_path, required=True, help="a new model folder")
    parser.add_argument("--classes", type=comma_list, default=(), help="keep the head, and name its outputs in order")
    add_trust(parser)
    parser.add_argument(
        "--frames", type=positive_int, help="frames in a clip (default 16, or a divided TimeSformer's own)"
    )


def run(args: argparse.Namespace) -> None:
    from mffl_jax.models import count_parameters
    from mffl_jax.weights.convert import convert
    from mffl_jax.weights.folder import save_model

    refuse_existing(args.out)
    conversion = convert(args.file, args.classes, args.frames, trust_code=args.trust_code)
    save_model(args.out, model := conversion.model)
    print(
        f"{args.file} is {conversion.kind}: {model.spec.architecture}, "
        f"{count_parameters(model.variables):,} parameters."
    )
    for verb, names in (
        ("Loaded", conversion.loaded),
        ("Dropped", conversion.dropped),
        ("Left fresh", conversion.fresh),
    ):
        print(f"{verb}: {len(names)} tensors")
        for group, count in Counter(map(_group, names)).items():
            print(f"  {group} ({count})")
    head = (
        f"the classes {', '.join(model.spec.classes)}"
        if model.spec.classes
        else "no head: train from it with init.weights"
    )
    print(f"Wrote {args.out}, with {head}.")


def _group(name: str) -> str:
    from mffl_jax.weights.torch_names import holds_no_weights

    if holds_no_weights(name):
        return f"*.{name.rpartition('.')[2]}"
    return re.sub(r"\.\d+(\.mffl|\.lmhra\d)?.*", r".N\1", re.sub(r"\.(weight|bias)$", "", name))
