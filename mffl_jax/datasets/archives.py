"""Unpacks a dataset's archive, within limits, into a folder that it cannot leave."""

import hashlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from mffl_jax.errors import UserError
from mffl_jax.files import made_once

SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")
MAX_FILES = 2_000_000
MAX_BYTES = 2 * 2**40
MAX_PATH_LENGTH = 1024


def unpacked(archive: Path, parent: Path) -> Path:
    """The archive's contents in a folder under `parent`, unpacked once."""
    status = archive.stat()
    identity = f"{archive.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    folder = parent / hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
    try:
        return made_once(folder, lambda partial: _extract(archive, partial))
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
    ) as error:
        raise UserError(f"{archive} cannot be unpacked: {str(error).splitlines()[0]}") from error


def _extract(archive: Path, folder: Path) -> None:
    folder.mkdir()
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            _check(archive, ((member.filename, member.file_size) for member in zipped.infolist()), folder)
            zipped.extractall(folder)
    else:
        with tarfile.open(archive) as tarred:
            _check(archive, ((member.name, member.size) for member in tarred), folder)
            tarred.extractall(folder, filter="data")


def _check(archive: Path, members: Iterable[tuple[str, int]], folder: Path) -> None:
    total, free = 0, shutil.disk_usage(folder).free
    for count, (name, size) in enumerate(members, 1):
        path, total = PurePosixPath(name.replace("\\", "/")), total + size
        if path.is_absolute() or ".." in path.parts or len(name) > MAX_PATH_LENGTH:
            raise UserError(f"{archive}: the path {name[:200]!r} leads outside the archive, or is too long.")
        if count > MAX_FILES or total > MAX_BYTES:
            raise UserError(f"{archive} is past the limit of {MAX_FILES:,} files and {MAX_BYTES >> 40} TiB unpacked.")
        if total > free:
            raise UserError(f"{archive} unpacks to more than the {free // 10**6:,} MB free in {folder.parent}.")
