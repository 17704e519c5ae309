"""Reads the tensors of a PyTorch or safetensors file, without PyTorch and without running anything in it."""

import io
import math
import mmap
import pickle
import pickletools
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors

from mffl_jax.errors import UserError

MAX_PICKLE_BYTES = 64 * 2**20
_LEGACY_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_STORAGE_TYPES = {
    **{
        "FloatStorage": "float32",
        "DoubleStorage": "float64",
        "HalfStorage": "float16",
        "BFloat16Storage": "bfloat16",
    },
    **{"LongStorage": "int64", "IntStorage": "int32", "ByteStorage": "uint8", "BoolStorage": "bool"},
}


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: np.dtype
    count: int


@dataclass(frozen=True)
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The file's weights by name, and its safetensors metadata, if any."""
    with path.open("rb") as file:
        start = file.read(64)
    try:
        if start.startswith(b"PK"):
            return _read_zip(path), {}
        if start.startswith(_LEGACY_MAGIC):
            return _read_legacy(path), {}
        if start[8:9] == b"{":
            with safetensors.safe_open(path, "numpy") as tensors:
                return {name: tensors.get_tensor(name) for name in tensors.keys()}, tensors.metadata() or {}  # noqa: SIM118
    except Exception as error:
        # A damaged pickle can raise nearly anything.
        raise UserError(f"{path} is damaged, incomplete or not a file of weights: {str(error)[:300]}") from error
    if start.lstrip().startswith(b"<"):
        raise UserError(f"{path} is a web page, not a checkpoint. The download probably failed.")
    raise UserError(f"{path} is neither a PyTorch checkpoint nor a safetensors file. It begins with {start[:24]!r}.")


def _read_zip(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > path.stat().st_size:
            raise ValueError("it is a compressed archive; unpack it first")
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not pickles:
            raise ValueError("it is a ZIP archive with no data.pkl; unpack it first")
        top = pickles[0].removesuffix("data.pkl")
        unpickler = _Unpickler(io.BytesIO(archive.read(pickles[0])))
        return _state_dict(unpickler.load(), unpickler, lru_cache(1)(lambda key: archive.read(f"{top}data/{key}")))


def _read_legacy(path: Path) -> dict[str, np.ndarray]:
    """Before PyTorch 1.6: five pickles in a row, then each storage as a count and its values."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for _ in ("magic number", "version", "system"):
            _Unpickler(data).load()
        unpickler = _Unpickler(data)
        content, places = unpickler.load(), {}
        keys = _Unpickler(data).load()
        position = data.tell()
        for key in keys:
            storage = unpickler.storages[key]
            places[key] = slice(position + 8, position + 8 + storage.count * storage.dtype.itemsize)
            position = places[key].stop
        return _state_dict(content, unpickler, lru_cache(1)(lambda key: data[places[key]]))


def _state_dict(content: Any, unpickler: _Unpickler, read: Callable[[str], bytes]) -> dict[str, np.ndarray]:
    for wrapper in ("state_dict", "model_state", "model"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    tensors = {name: t for name, t in content.items() if isinstance(t, _Tensor)} if isinstance(content, dict) else {}
    if not tensors:
        calls = f" It asks to call {', '.join(unpickler.refused[:3])}; nothing was run." if unpickler.refused else ""
        raise ValueError(f"it holds no named tensors.{calls}")
    return {str(name): _values(name, tensor, read(tensor.storage.key)) for name, tensor in tensors.items()}


def _values(name: str, tensor: _Tensor, data: bytes) -> np.ndarray:
    dtype = tensor.storage.dtype
    size, last = (
        math.prod(tensor.shape),
        sum((n - 1) * step for n, step in zip(tensor.shape, tensor.strides, strict=True)),
    )
    needed = max(size, tensor.offset + last + 1) * dtype.itemsize
    if min((tensor.offset, *tensor.shape, *tensor.strides)) < 0 or needed > len(data):
        raise ValueError(f"the tensor {name} claims {needed:,} bytes, and the file has {len(data):,} for it")
    strides = [step * dtype.itemsize for step in tensor.strides]
    return np.ndarray(tensor.shape, dtype, data, tensor.offset * dtype.itemsize, strides)


class _Inert:
    """Stands for any class or function that the file names: it takes whatever it is given, and does nothing."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
    def __call__(self, *arguments: Any) -> _Inert:
        return self

    def __setstate__(self, state: Any) -> None: ...
    def __setitem__(self, key: Any, value: Any) -> None: ...
    def extend(self, items: Any) -> None: ...


class _Dictionary(dict[Any, Any]):
    """An OrderedDict, whose attributes are not needed."""

    def __setstate__(self, state: Any) -> None: ...


class _Unpickler(pickle.Unpickler):
    """Unpickles the next object of a file. It imports nothing: every name maps to something in this module."""

    def __init__(self, file: Any) -> None:
        start = file.tell()
        window = io.BytesIO(file.read(MAX_PICKLE_BYTES))
        # Walking the opcodes first checks every length and index, which the unpickler would allocate on trust.
        for opcode, argument, position in pickletools.genops(window):
            if opcode.name.endswith("PUT") and argument > position:  # type: ignore[operator]
                raise ValueError("its pickle is malformed")
        file.seek(start + window.tell())
        window.seek(0)
        super().__init__(window)
        self.storages: dict[str, _Storage] = {}
        self.refused: list[str] = []

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is handed, so each is handed fresh objects.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _Tensor(storage, offset, tuple(shape), tuple(strides))
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module, name) == ("collections", "OrderedDict"):
            return type("OrderedDict", (_Dictionary,), {})
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        self.refused.append(f"{module}.{name}")
        return type("Inert", (_Inert,), {})

    def persistent_load(self, identity: Any) -> _Storage:
        _, dtype, key, _, count = identity[:5]
        if dtype not in _STORAGE_TYPES.values():
            raise ValueError("it holds tensors of an unsupported type")
        return self.storages.setdefault(key, _Storage(key, jnp.dtype(dtype), int(count)))
