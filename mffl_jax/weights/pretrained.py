"""Weights by name or path. Named ones are downloaded, checked and converted once."""

import functools
import hashlib
import logging
import re
from pathlib import Path

import requests
from tqdm import tqdm

from mffl_jax.errors import UserError
from mffl_jax.files import cache_folder, made_once
from mffl_jax.weights.convert import convert, exported_provenance
from mffl_jax.weights.folder import (
    Model,
    Provenance,
    describe_model,
    load_model,
    load_weights,
    provenance_in,
    save_model,
)
from mffl_jax.weights.timm_vits import OPEN_CLIP_WEIGHTS, timm_trunk

_log = logging.getLogger(__name__)
CLIP_REPOSITORY = "timm/vit_base_patch16_clip_224.openai"
CLIP_REVISION = "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d"
CLIP_WEIGHTS = OPEN_CLIP_WEIGHTS
_ZOO = "https://download.openmmlab.com/mmaction/v1.0/recognition"
_K710 = "uniformerv2-base-p16-res224_clip-pre_u8_kinetics710-rgb"
_K400 = "uniformerv2-base-p16-res224_clip_8xb32-u8_kinetics400-rgb"
_TIMESFORMER = "timesformer_{}_8xb8-8x32x1-15e_kinetics400-rgb"
_SWIN = "swin-base-p244-w877_in1k-pre_8xb8-amp-32x2x1-30e_kinetics400-rgb"
_I3D = "i3d_imagenet-pretrained-r50_8xb8-32x2x1-100e_kinetics400-rgb"


def _in_zoo(method: str, recipe: str, stamp: str) -> str:
    return f"{_ZOO}/{method}/{recipe}/{recipe}_{stamp}.pth"


# The last eight digits of each name begin the file's SHA-256.
URLS = {
    "k710": _in_zoo("uniformerv2", _K710, "20230612-63cdbad9"),
    "k400": _in_zoo("uniformerv2", _K400, "20230313-e29fc968"),
    # What "k400" means for the networks that have a file of their own.
    "k400_timesformer": _in_zoo("timesformer", _TIMESFORMER.format("spaceOnly"), "20220815-78f05367"),
    "k400_timesformer_divided": _in_zoo("timesformer", _TIMESFORMER.format("divST"), "20220815-a4d0d01f"),
    "k400_videoswin": _in_zoo("swin", _SWIN, "20220930-182ec6cc"),
    "k400_mvitv2": f"{_ZOO}/mvit/converted/mvit-base-p244_32x3x1_kinetics400-rgb_20221021-f392cd2d.pth",
    "k400_i3d": _in_zoo("i3d", _I3D, "20220812-e213c223"),
}
_HUB_NAME = re.compile(r"(?:hf[-_]hub:)?(timm/\w[\w.-]*)")
_TIMEOUT_SECONDS = 30


def weights_for(architecture: str, name: str) -> str:
    """The network's own file of that name, where it has one."""
    return f"{name}_{architecture}" if f"{name}_{architecture}" in URLS else name


def names_a_vit(name: str) -> bool:
    """Known without a download."""
    return name in ("clip", "k710", "k400") or bool(_hub_repository(name))


def load_pretrained(name: str) -> Model:
    """`name` is "clip", one of `URLS`, a timm ViT's hub name, a checkpoint file, a model folder or a run."""
    if name in URLS or names_a_vit(name):
        name = _hub_repository(name) or name
        cached = cache_folder() / "models" / name.replace("/", "--")
        return load_model(made_once(cached, lambda folder: _fetch(name, folder)))
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(
            f"init.weights is {name!r}, which is not k710, k400, clip, none, a hub name that begins with timm/, "
            "or a path that exists."
        )
    return convert(path, trunk_only=True).model if path.is_file() else load_weights(path)


def pretrained_provenance(name: str) -> Provenance:
    """What the weights that `load_pretrained` would give were trained on, as far as they say."""
    path = Path(name).expanduser()
    if name in ("none", "clip", *URLS) or not path.exists():
        return {}
    return exported_provenance(path) if path.is_file() else provenance_in(describe_model(path)["notes"])


def clip_file(name: str) -> Path:
    return _hub_file(CLIP_REPOSITORY, name, CLIP_REVISION)


def _hub_repository(name: str) -> str | None:
    """A path that exists comes first."""
    match = _HUB_NAME.fullmatch(name)
    return match[1] if match and not Path(name).exists() else None


def _hub_file(repository: str, name: str, revision: str | None = None) -> Path:
    """Through Hugging Face's own cache."""
    import huggingface_hub  # slow to import, and seldom needed

    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except Exception as error:
        raise UserError(
            f"Could not download {name} from https://huggingface.co/{repository} ({type(error).__name__}). "
            "Check the name, the connection and the free disk, or copy ~/.cache/huggingface from a machine that has it."
        ) from error


def _fetch(name: str, folder: Path) -> None:
    _log.info("Fetching the %s weights; this happens once", name)
    if name in URLS:
        # The download lies in the folder that the model then replaces, so that nothing of it is left.
        model = convert(_download(URLS[name], folder / "download.pth")).model
    elif name == "clip":
        model = convert(clip_file(CLIP_WEIGHTS)).model
    else:
        model = timm_trunk(name, functools.partial(_hub_file, name))
    save_model(folder, model)


def _download(url: str, file: Path) -> Path:
    def failure(reason: object) -> UserError:
        return UserError(
            f"Could not download {url} ({reason}). Fetch it another way and pass --config.init.weights=FILE, "
            "or start a ViT from CLIP with --config.init.weights=clip."
        )

    digest = hashlib.sha256()
    file.parent.mkdir()
    try:
        with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response, file.open("wb") as output:
            if not response.ok:
                raise failure(f"HTTP {response.status_code}")
            total = int(response.headers.get("Content-Length", 0))
            with tqdm(desc="Downloading", total=total, unit="B", unit_scale=True, disable=None) as progress:
                for chunk in response.iter_content(2**20):
                    digest.update(chunk)
                    progress.update(output.write(chunk))
    except OSError as error:
        raise failure(error.strerror or type(error).__name__) from error
    if not digest.hexdigest().startswith(expected := url.removesuffix(".pth")[-8:]):
        raise failure(f"its SHA-256 begins {digest.hexdigest()[:8]}, not {expected}")
    return file
