"""Images as cameras and phones write them."""

import io
import subprocess
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from mffl_jax.media.reading import MediaError, read_frames
from tests.support import ROOT, picture

PICTURE = picture(0, 96, 128)


def encoded(pixels, kind, **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def heic(*pictures, **options):
    heif = pillow_heif.from_pillow(Image.fromarray(pictures[0]))
    for other in pictures[1:]:
        heif.add_from_pillow(Image.fromarray(other))
    heif.save(file := io.BytesIO(), quality=95, **options)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def still(data, name="a.jpg"):
        (tmp_path / name).write_bytes(data)
        (frame,) = read_frames(tmp_path / name)
        assert frame.time is None
        return frame.pixels().astype(int)

    return still


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif.tobytes()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "AVIF", "HEIC", "GIF", "palette", "key colour", "16 bits"])
def test_only_what_is_visible_counts(read, kind):
    rgba = np.full((64, 64, 4), (255, 0, 0, 0), np.uint8)
    rgba[:, :32] = (0, 200, 0, 255)
    palette = Image.fromarray((rgba[..., 3] == 0).astype(np.uint8))
    palette.putpalette([0, 200, 0, 255, 0, 0])
    makers = {
        "HEIC": lambda: heic(rgba),
        "GIF": lambda: encoded(palette, "GIF", transparency=1),
        "palette": lambda: encoded(palette, "PNG", transparency=1),
        "key colour": lambda: encoded(rgba[..., :3], "PNG", transparency=(255, 0, 0)),
        "16 bits": lambda: cv2.imencode(".png", rgba[..., [2, 1, 0, 3]].astype(np.uint16) * 257)[1].tobytes(),
    }
    pixels = read(makers.get(kind, lambda: encoded(rgba, kind, exact=True))())
    assert abs(pixels[:, :24] - (0, 200, 0)).max() < 10 and pixels[:, 40:].max() < 10


def test_a_half_transparent_picture_is_dimmed_and_turned(read):
    rgba = np.dstack([np.rot90(PICTURE), np.full((128, 96), 128, np.uint8)])
    assert abs(read(encoded(rgba, "PNG", exif=turned())) - PICTURE * (128 / 255)).max() <= 1


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_heic_is_read_upright_and_with_all_its_tiles(read, name):
    assert abs(read(heic(np.rot90(PICTURE), exif=turned()), name) - PICTURE).mean() < 5
    assert abs(read(heic(PICTURE, tile_size=64), name) - PICTURE).mean() < 5
    with pytest.raises(MediaError, match="several pictures"):
        read(heic(PICTURE, PICTURE), name)
    with pytest.raises(MediaError, match="incomplete"):
        read(heic(PICTURE)[:-500], name)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
@pytest.mark.parametrize("padding", [0, 3000])
def test_a_jpeg_may_lack_its_end_marker_but_not_its_rows(read, options, padding):
    data = encoded(PICTURE, "JPEG", quality=90, **options)
    assert (read(data[:-2] + bytes(padding)) == np.array(Image.open(io.BytesIO(data)))).all()
    for end in (len(data) // 3, len(data) * 2 // 3, len(data) - 60):
        with pytest.raises(MediaError, match="incomplete"):
            read(data[:end] + bytes(padding))


def test_content_decides_that_a_file_is_an_image(read):
    photo, preview = encoded(PICTURE, "JPEG", quality=95), encoded(PICTURE[::4, ::4], "JPEG")
    thumbnail = photo[:2] + b"\xff\xe1" + (len(photo) + 2).to_bytes(2) + photo + photo[2:]
    stereo = encoded(PICTURE, "MPO", quality=95, save_all=True, append_images=[Image.fromarray(PICTURE)])
    for data in (
        photo,
        photo + preview,
        photo + b"\0\0\0\x18ftypmp42",
        thumbnail,
        stereo,
        encoded(PICTURE, "JPEG2000"),
    ):
        for name in ("a.mjpeg", "a.mp4"):
            assert abs(read(data, name) - PICTURE).mean() < 5


@pytest.mark.parametrize(
    ("suffix", "dtype", "cold", "hot"),
    [
        (".tif", np.uint16, 7300, 9800),  # a sensor's 14-bit counts
        (".tif", np.uint16, 29315, 60000),  # hundredths of a kelvin
        (".png", np.uint16, 29315, 60000),
        (".pgm", np.uint16, 7300, 9800),
        (".tif", np.int16, -50, 3000),
        (".tif", np.int32, 293150, 900000),
        (".tif", np.float32, 20, 600),
        (".tif", np.float64, 20, 600),
    ],
)
def test_radiometric_values_are_refused_as_such(read, suffix, dtype, cold, hot):
    values = cold + np.random.default_rng(0).integers(0, 200, (48, 64))
    values[:, :24] = hot
    with pytest.raises(MediaError, match="holds radiometric"):
        read(cv2.imencode(suffix, values.astype(dtype))[1].tobytes())


def test_a_sixteen_bit_grey_photograph_is_a_picture(read):
    values = PICTURE[..., 0].astype(np.uint16) * 256 + 100
    assert abs(read(cv2.imencode(".tif", values)[1].tobytes()) - PICTURE[..., :1]).max() <= 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_our_size_limit_holds_whatever_pillows_is(read, monkeypatch, kind):
    data = encoded(PICTURE, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read(data).shape == PICTURE.shape


def test_pictures_past_the_limit_are_refused_from_their_header(read):
    small = encoded(PICTURE, "JPEG")
    size = small.index(b"\xff\xc0") + 5
    for data in (small[:size] + (16385).to_bytes(2) * 2 + small[size + 4 :], b"P6 16385 16385 255 "):
        with pytest.raises(MediaError, match="16385x16385, past the limit"):
            read(data)


def test_importing_the_reader_changes_nothing_for_the_rest_of_the_process():
    code = """
import sys, mffl_jax.media.process
assert "cv2" not in sys.modules
import cv2, PIL.Image
cv2.setNumThreads(3)
state = lambda: (cv2.getNumThreads(), cv2.utils.logging.getLogLevel(), PIL.Image.MAX_IMAGE_PIXELS)
before = state()
import mffl_jax.media.reading
assert state() == before
mffl_jax.media.process.configure_opencv()
assert cv2.getNumThreads() == 1
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_real_cameras_images(shared):
    def pixels(name):
        return next(read_frames(shared / "inputs" / name)).pixels()

    assert pixels("recorders/noeoi.jpg").shape == (120, 160, 3)
    assert pixels("recorders/hidden_red.png").max() == 100
    assert pixels("g16.png").mean() == pytest.approx(111, abs=2)
    for name in ("thermal_u16.tif", "thermal_f32.tif"):
        with pytest.raises(MediaError, match="holds radiometric"):
            pixels(f"recorders/{name}")
