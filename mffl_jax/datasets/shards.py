"""Divides a split into files of records, and writes them."""

import os
from collections.abc import Iterable, Sequence

from array_record.python.array_record_module import ArrayRecordWriter

from mffl_jax.datasets.decoding import Decoded
from mffl_jax.errors import UserError
from mffl_jax.parallel import ahead

_SHARD_BYTES = 128 * 2**20
_SHARD_EXAMPLES = 2048
_RECORDS_AHEAD = 2  # read and serialised on another core, while this one writes


class UncompressedWriter:
    """JPEG and video do not compress further, and TFDS's own writer would spend a core trying."""

    def write(self, path: os.PathLike[str], examples: Iterable[tuple[int, bytes]]) -> None:
        writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")
        try:
            with ahead(examples, _RECORDS_AHEAD) as serialised:
                for _, record in serialised:
                    writer.write(record)
            writer.close()
        except RuntimeError as error:
            raise UserError(
                f"Could not write {path}. Is the disk full? ({str(error).splitlines()[0][:200]})"
            ) from error


def into_shards(members: Sequence[Decoded]) -> list[list[Decoded]]:
    """TFDS holds a whole shard in memory."""
    shards: list[list[Decoded]] = [[]]
    size = 0
    for item in members:
        if shards[-1] and (size + item.stored_bytes > _SHARD_BYTES or len(shards[-1]) == _SHARD_EXAMPLES):
            shards.append([])
            size = 0
        shards[-1].append(item)
        size += item.stored_bytes
    return shards
