"""What the check found of each fast form on this kind of device. It is stored, so that every run chooses alike."""

import functools
import hashlib
import importlib.metadata
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mffl_jax import models
from mffl_jax.files import cache_folder, read_json, write_json

FORMAT_VERSION = 1
_LIBRARIES = ("jax", "jaxlib", "flax", "libtpu", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")


@dataclass
class Verdict:
    problem: str = ""  # a form that was wrong in one network is trusted in none
    worthwhile: dict[str, bool] = field(default_factory=dict)  # by the digest of the calls in which it was right


def verdict_path(device: Any, precision: str, job: str, form: str) -> Path:
    """Another device, driver, library version or version of the models gets another folder."""
    setting = short_digest((device.device_kind, device.client.platform_version, _software()))
    return cache_folder() / "checked" / f"{device.platform}-{setting}" / f"{form}-{job}-{precision}.json"


def read_verdict(path: Path) -> Verdict:
    if not path.is_file():
        return Verdict()
    stored = read_json(path, FORMAT_VERSION)
    return Verdict(stored["problem"], stored["worthwhile"])


def write_verdict(path: Path, verdict: Verdict) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **asdict(verdict)})


def short_digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


@functools.cache
def _software() -> tuple[list[str], list[bytes]]:
    versions = [found.version for name in _LIBRARIES for found in importlib.metadata.distributions(name=name)]
    return versions, [file.read_bytes() for file in sorted(Path(models.__file__).parent.rglob("*.py"))]
