"""Drawn views from a hilltop, with a plume whose place is known. They share no code with what the lookout trains on."""

import functools

import cv2
import numpy as np

HEIGHT, WIDTH = 144, 192
START = 1465064880


@functools.cache
def _land(seed, height, width):
    rng = np.random.default_rng(seed)
    scales = [cv2.resize(rng.normal(size=(height // n, width // n)), (width, height)) for n in (2, 4, 12)]
    rows = np.arange(height)[:, None, None] / height
    land = (100, 105, 110) - 50 * rows + 7 * sum(scales)[..., None]
    return np.where(rows < 0.3 + 0.01 * scales[2][:1, :, None], (150, 185, 230) + 60 * rows, land)


def plume_box(minutes, source=(120, 80)):
    """Left, top, right and bottom, in pixels."""
    size = 8 + 3 * min(minutes, 8)
    return [source[0] - 4, source[1] - size, source[0] + size, source[1] + 3]


def view(seed, time=0, burning=None, source=(120, 80), height=HEIGHT, width=WIDTH):
    """With a plume that has been rising for `burning` minutes."""
    rng = np.random.default_rng([seed, int(time) % 10**6])
    frame = _land(seed, height, width) + rng.standard_normal((height, width, 1), np.float32)
    if burning is not None and burning >= 0:
        size, cover = source[1] - plume_box(burning, source)[1], np.zeros((height, width), np.float32)
        for along in rng.uniform(0, 0.75, 25):
            x, y = np.add(source, size * along * np.array([1, -1]) + rng.normal(0, size * along / 8, 2))
            cv2.circle(cover, (round(x), round(y)), round(1 + size * along / 5), rng.uniform(0.3, 0.6), -1)
        frame = frame + cv2.GaussianBlur(cover, (0, 0), 1.2)[..., None] * ((185, 185, 190) - frame)
    return frame.clip(0, 255).astype(np.uint8)


def save_sequence(folder, seed, minutes=range(-6, 7), **options):
    """As FIgLib names its stills. Returns their paths, by minutes from ignition."""
    folder.mkdir(parents=True)
    paths = {minute: folder / f"{START + 60 * minute}_{60 * minute:+06}.jpg" for minute in minutes}
    for minute, path in paths.items():
        cv2.imwrite(str(path), view(seed, 60 * minute, minute, **options)[..., ::-1])
    return paths
