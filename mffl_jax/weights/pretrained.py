"""Weights by name or path. Named ones are downloaded, checked and converted once."""

import hashlib
import logging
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

_log = logging.getLogger(__name__)
CLIP_REPOSITORY = "timm/vit_base_patch16_clip_224.openai"
CLIP_REVISION = "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d"
CLIP_WEIGHTS = "open_clip_model.safetensors"
_ZOO = "https://download.openmmlab.com/mmaction/v1.0/recognition/uniformerv2"
_K710 = "uniformerv2-base-p16-res224_clip-pre_u8_kinetics710-rgb"
_K400 = "uniformerv2-base-p16-res224_clip_8xb32-u8_kinetics400-rgb"
# The last eight digits of each name begin the file's SHA-256.
URLS = {
    "k710": f"{_ZOO}/{_K710}/{_K710}_20230612-63cdbad9.pth",
    "k400": f"{_ZOO}/{_K400}/{_K400}_20230313-e29fc968.pth",
}
_TIMEOUT_SECONDS = 30


def load_pretrained(name: str) -> Model:
    """`name` is "clip", "k710", "k400", a checkpoint file, a model folder or a run."""
    if name == "clip" or name in URLS:
        return load_model(made_once(cache_folder() / "models" / name, lambda folder: _fetch(name, folder)))
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(f"init.weights is {name!r}, which is not k710, k400, clip, none, or a path that exists.")
    return convert(path, trunk_only=True).model if path.is_file() else load_weights(path)


def pretrained_provenance(name: str) -> Provenance:
    """What the weights that `load_pretrained` would give were trained on, as far as they say."""
    path = Path(name).expanduser()
    if name in ("none", "clip", *URLS) or not path.exists():
        return {}
    return exported_provenance(path) if path.is_file() else provenance_in(describe_model(path)["notes"])


def clip_file(name: str) -> Path:
    """A file of CLIP's repository, through Hugging Face's own cache."""
    import huggingface_hub  # slow to import, and seldom needed

    try:
        return Path(huggingface_hub.hf_hub_download(CLIP_REPOSITORY, name, revision=CLIP_REVISION))
    except Exception as error:
        raise UserError(
            f"Could not download {name} from https://huggingface.co/{CLIP_REPOSITORY} ({type(error).__name__}). "
            "Check the connection and the free disk, or copy ~/.cache/huggingface from a machine that has it."
        ) from error


def _fetch(name: str, folder: Path) -> None:
    _log.info("Fetching the %s weights; this happens once", name)
    # The download lies in the folder that the model then replaces, so that nothing of it is left.
    file = clip_file(CLIP_WEIGHTS) if name == "clip" else _download(URLS[name], folder / "download.pth")
    save_model(folder, convert(file).model)


def _download(url: str, file: Path) -> Path:
    def failure(reason: object) -> UserError:
        return UserError(
            f"Could not download {url} ({reason}). Fetch it another way and pass --config.init.weights=FILE, "
            "or start from CLIP with --config.init.weights=clip."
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
