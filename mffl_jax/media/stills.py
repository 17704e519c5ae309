"""Reads an image as a viewer shows it."""

import io
import struct
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageOps,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from mffl_jax.media import jpeg, radiometric
from mffl_jax.media.frames import MAX_IMAGE_PIXELS, MediaError, check_size

# Called directly, since `Image.open` applies a size limit that is lower than ours and belongs to the whole process.
_FORMATS: dict[tuple[bytes, ...], Any] = {
    (b"\x89PNG",): PngImagePlugin.PngImageFile,
    (b"GIF8",): GifImagePlugin.GifImageFile,
    (b"BM",): BmpImagePlugin.BmpImageFile,
    (b"II", b"MM"): TiffImagePlugin.TiffImageFile,
    (b"WEBP",): WebPImagePlugin.WebPImageFile,
    (b"P",): PpmImagePlugin.PpmImageFile,
    (b"avif", b"avis", b"mif1", b"msf1"): AvifImagePlugin.AvifImageFile,
}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, KeyError, RuntimeError, struct.error)
_SEARCHED_BYTES = 2**26  # for a second picture
_SEQUENCES = {"PNG": "png_pipe", "BMP": "bmp_pipe", "PPM": "ppm_pipe"}


def read_still(file: BinaryIO, name: str, check_values: bool = True) -> np.ndarray | str | None:
    """An image's pixels; FFmpeg's name for the format if the file is a row of images; None for anything else."""
    start = file.read(12)
    file.seek(0)
    try:
        if start.startswith(jpeg.START):
            data = file.read(_SEARCHED_BYTES)
            return "mjpeg" if jpeg.is_video(data) else _read_jpeg(data + file.read(), name)
        if image := _header(file, start, name):
            return _read_other(image, file, name, check_values)
        return _read_heif(file, name) if start[4:8] == b"ftyp" and start[8:] in _HEIF_BRANDS else None
    except Image.DecompressionBombError as error:
        raise MediaError(f"{name} is too large for an image of its kind. {error}") from None
    except _UNREADABLE:
        raise _damaged(name) from None
    finally:
        file.seek(0)


def decode_image(data: bytes, name: str) -> np.ndarray:
    """For bytes that are known to be one opaque picture, such as a dataset's stored frames."""
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise _damaged(name)
    return pixels


def on_black(rgba: np.ndarray) -> np.ndarray:
    """What can be seen of it."""
    return cv2.cvtColor(cv2.cvtColor(rgba, cv2.COLOR_RGBA2mRGBA), cv2.COLOR_RGBA2RGB)


def _header(file: BinaryIO, start: bytes, name: str) -> Any:
    kind = start[8:] if start.startswith(b"RIFF") or start[4:8] == b"ftyp" else start
    for signatures, reader in _FORMATS.items():
        if kind.startswith(signatures):
            try:
                return reader(file)
            except _UNREADABLE:
                file.seek(0)
                if reader is TiffImagePlugin.TiffImageFile and start[2:4] in (b"*\0", b"\0*"):
                    # Pillow opens no TIFF of doubles, or of several floating-point bands.
                    raise (radiometric.refusal if _is_signed_or_float(file) else _damaged)(name) from None
    return None


def _is_signed_or_float(tiff: BinaryIO) -> bool:
    tags = TiffImagePlugin.ImageFileDirectory_v2(tiff.read(8))
    tiff.seek(tags.next)
    tags.load(tiff)
    return bool({2, 3} & set(tags.get(TiffImagePlugin.SAMPLEFORMAT, ())))


def _read_jpeg(data: bytes, name: str) -> np.ndarray:
    header = next(jpeg.headers(data))
    check_size(header.width, header.height, MAX_IMAGE_PIXELS, name)
    if header.closed:
        return decode_image(data, name)
    # Some cameras leave the end marker out, but so does an interrupted copy.
    if not jpeg.has_every_row(data):
        raise _damaged(name)
    return decode_image(data + jpeg.END, name)


def _read_other(image: Any, file: BinaryIO, name: str, check_values: bool) -> np.ndarray | str | None:
    check_size(image.width, image.height, MAX_IMAGE_PIXELS, name)
    if getattr(image, "is_animated", False):
        if image.format in ("GIF", "PNG"):
            return None
        raise _several(name)
    file.seek(0)
    data = file.read(_SEARCHED_BYTES)
    # A header that comes again, with the same size in it, begins a second picture.
    if image.format in _SEQUENCES and data.find(data[: min(image.tile[0].offset, 26)], 1) > 0:
        return "pgm_pipe" if data.startswith(b"P5") else _SEQUENCES[image.format]
    data += file.read()
    deep_grey = image.mode.startswith(("I", "F"))
    if deep_grey and check_values:
        values = None if image.mode == "F" else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if values is None and image.mode != "F":
            raise _damaged(name)
        if values is None or values.dtype != np.uint16:
            raise radiometric.refusal(name)
        radiometric.check_grey(values, name)
    # OpenCV drops transparency, and Pillow turns 16-bit grey into white.
    if image.has_transparency_data and not deep_grey:
        return on_black(np.asarray(ImageOps.exif_transpose(type(image)(io.BytesIO(data))).convert("RGBA")))
    return decode_image(data, name)


def _read_heif(file: BinaryIO, name: str) -> np.ndarray:
    import pillow_heif  # here, since few processes need its 25 MB of libraries

    heif = pillow_heif.open_heif(file)
    if len(heif) > 1 or "sequence" in heif.mimetype:
        raise _several(name)
    check_size(heif.size[0], heif.size[1], MAX_IMAGE_PIXELS, name)
    # libheif joins the tiles, and has turned and mirrored the picture already.
    image = heif.to_pillow()
    return on_black(np.asarray(image.convert("RGBA"))) if heif.has_alpha else np.array(image.convert("RGB"))


def _damaged(name: str) -> MediaError:
    return MediaError(f"{name} is a damaged or incomplete image.")


def _several(name: str) -> MediaError:
    return MediaError(f"{name} holds several pictures. Save them one to a file, or as a video.")
