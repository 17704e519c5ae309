"""Unpacks a dataset's archive, within limits, into a folder that it cannot leave."""

import hashlib
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from mffl_jax.errors import UserError
from mffl_jax.files import made_once
from mffl_jax.labels.text import is_likeliest

SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")
MAX_FILES = 2_000_000
MAX_BYTES = 2 * 2**40
MAX_PATH_LENGTH = 1024
_UTF8_FLAG = 0x800


def unpacked(archive: Path, parent: Path, mend_names: bool = True) -> Path:
    """The archive's contents in a folder under `parent`, unpacked once."""
    status = archive.stat()
    identity = f"{archive.resolve()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    try:
        mended = _mended_names(archive) if mend_names and archive.suffix.lower() == ".zip" else {}
        folder = (
            parent / hashlib.sha256((identity + " mended" * bool(mended)).encode(errors="replace")).hexdigest()[:16]
        )
        return made_once(folder, lambda partial: _extract(archive, partial, mended))
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
        UnicodeDecodeError,
    ) as error:
        raise UserError(f"{archive} cannot be unpacked: {str(error).splitlines()[0]}") from error


def _mended_names(archive: Path) -> dict[str, str]:
    """The right name of each member that zipfile misreads.

    It takes a name without the UTF-8 flag for CP437, though macOS and Linux write UTF-8 so, and Windows its own code
    page. Unless the names do read as CP437 they keep their bytes, as in a tar file.
    """
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
    names = {member.filename: member.filename for member in members}
    raw = {
        member.filename: member.filename.encode("cp437")
        for member in members
        if not member.flag_bits & _UTF8_FLAG and member.filename == member.orig_filename
    }
    listing = b"\n".join(raw.values())
    if not listing.isascii() and (is_likeliest("utf_8", listing) or not is_likeliest("cp437", listing)):
        names |= {name: os.fsdecode(data) for name, data in raw.items()}
    return {name: right for name, read in names.items() if (right := read.replace("\\", "/")) != name}


def _extract(archive: Path, folder: Path, mended: dict[str, str]) -> None:
    folder.mkdir()
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                member.filename = mended.get(member.filename, member.filename)
            _check(archive, ((member.filename, member.file_size) for member in zipped.infolist()), folder)
            zipped.extractall(folder, zipped.infolist())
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
