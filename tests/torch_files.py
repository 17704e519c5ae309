"""Writes PyTorch's two containers without PyTorch, opcode by opcode, so that tests can also write bad ones."""

import io
import pickle
import struct
import zipfile

import numpy as np


def literal(value):
    return pickle.dumps(value, 2)[2:-1]


def name(module, attribute):
    return f"c{module}\n{attribute}\n".encode()


def call(function, *arguments):
    return function + b"(" + b"".join(arguments) + b"tR"


def dictionary(items):
    return b"}(" + b"".join(literal(key) + value for key, value in items.items()) + b"u"


def tensor(key, count, offset, shape, strides):
    storage = (
        b"("
        + literal("storage")
        + name("torch", "FloatStorage")
        + literal(key)
        + literal("cpu")
        + literal(count)
        + b"tQ"
    )
    return call(
        name("torch._utils", "_rebuild_tensor_v2"), storage, *map(literal, (offset, shape, strides, False, None))
    )


def container(content, storages, legacy=False):
    data, file = b"\x80\x02" + content + b".", io.BytesIO()
    if legacy:
        head = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
        tail = b"".join(struct.pack("<q", len(raw) // 4) + raw for raw in storages.values())
        return head + data + pickle.dumps(list(storages), 2) + tail
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("any/data.pkl", data)
        for key, raw in storages.items():
            archive.writestr(f"any/data/{key}", raw)
    return file.getvalue()


def checkpoint(tensors, legacy=False, meta=b"N"):
    arrays = {key: np.array(value, np.float32, order="C") for key, value in tensors.items()}
    state = {
        key: tensor(str(i), value.size, 0, value.shape, tuple(step // 4 for step in value.strides))
        for i, (key, value) in enumerate(arrays.items())
    }
    storages = {str(i): value.tobytes() for i, value in enumerate(arrays.values())}
    return container(dictionary({"meta": meta, "state_dict": dictionary(state)}), storages, legacy)
