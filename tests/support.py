"""What several test files need: small models, small media files, and the program in its own process."""

import os
import subprocess
import sys
from pathlib import Path

import av
import cv2
import jax
import numpy as np

from mffl_jax import models
from mffl_jax.media.preprocessing import Preprocessing
from mffl_jax.models.fast import switch
from mffl_jax.models.fast.forms import PORTABLE
from mffl_jax.models.fast.runtime import Runtime
from mffl_jax.weights.folder import Model
from mffl_jax.weights.spec import ModelSpec

ROOT = Path(__file__).parents[1]
OWN = ROOT / "tests/own_modules.py"
CLASSES = ("normal", "fire", "smoke")
SMALL_VIT = {"width": 16, "depth": 2, "heads": 2, "patch_size": 8, "mffl_blocks": (1,)}


def spec_of(name="mfflnet", classes=CLASSES, frames=4, size=16, **options):
    return ModelSpec(name, models.options_of(name, options), classes, Preprocessing(frames, size, "crop", 2))


def random_model(spec, seed=0):
    """Every value is random, so that no branch is silent as the zero-initialised ones are."""
    rng = np.random.default_rng(seed)

    def fill(path, leaf):
        if path[-1].key in ("scale", "variance"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        fan_in = np.prod(leaf.shape[:-1]) if path[-1].key == "kernel" else 25
        return (rng.standard_normal(leaf.shape, np.float32) / np.sqrt(fan_in)).astype(np.float32)

    return Model(spec, jax.tree.map_with_path(fill, spec.shapes()))


def apply(module, as_written, *arguments, **options):
    """`module.apply`, as written or with the fast forms that a CPU uses."""
    return switch.apply(Runtime(forms=frozenset() if as_written else PORTABLE), module, *arguments, **options)


def random_clips(count, frames=4, size=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, frames, size, size, 3), np.uint8)


def picture(seed, height=48, width=64):
    """A smooth random picture; no two seeds look alike."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
    return path


def save_video(path, frames, rate=10, stamps=None, codec="libx264", pixels="yuv420p", rotation=0, options=None, **tags):
    """Written with PyAV alone. `stamps` are the frames' times in units of 1 / rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(
            codec, rate, options={"crf": "10", "preset": "ultrafast"} if codec == "libx264" else {}
        )
        first = frames[0]
        stream.codec_context.height, stream.codec_context.width = (
            (first.height, first.width) if isinstance(first, av.VideoFrame) else first.shape[:2]
        )
        stream.codec_context.pix_fmt = pixels
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        for stamp, pixels in zip(stamps or range(len(frames)), frames, strict=True):
            frame = (
                pixels
                if isinstance(pixels, av.VideoFrame)
                else av.VideoFrame.from_ndarray(pixels.copy(), format="rgb24")
            )
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def start(*arguments, devices=1, **options):
    """Starts `python -m mffl_jax.main` with its output piped."""
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "mffl_jax.main", *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def finish(process, code=0):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == code, err
    assert "Traceback" not in err, err
    return out, err
