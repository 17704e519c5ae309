"""The text of a file that a person saved."""

import re
from pathlib import Path

import charset_normalizer

from mffl_jax.errors import UserError

MAX_BYTES = 256 * 2**20
UNSURE = "is not UTF-8, and its encoding cannot be told for sure. Save it as UTF-8."


def read_text(file: Path) -> tuple[str, bool]:
    """The text, and whether its characters beyond ASCII are sure to be the ones that were typed."""
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is past the limit of {MAX_BYTES >> 20} MiB for a list.")
    data = file.read_bytes()
    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise UserError(f"{file} is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    # Nearly any bytes are valid Windows-1252, Chinese text included.
    return str(text).lstrip("\ufeff"), text.encoding != "cp1252" or is_likeliest("cp1252", data)


def read_lines(file: Path) -> list[str]:
    text, sure = read_text(file)
    if not sure:
        raise UserError(f"{file} {UNSURE}")
    return split_lines(text)


def split_lines(text: str) -> list[str]:
    return re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)


def is_likeliest(encoding: str, data: bytes) -> bool:
    """Whether the library finds no cleaner reading of the bytes."""
    # It judges by samples, which must not miss the few lines that tell.
    readings = charset_normalizer.from_bytes(b"\n".join(line for line in data.splitlines() if not line.isascii()))
    return any(encoding in one.could_be_from_charset and one.chaos <= readings[0].chaos for one in readings)
