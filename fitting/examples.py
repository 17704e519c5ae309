"""Pictures as tiles: as `predict` cuts them, as a poor camera shows them, and with small things pasted in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from fitting.footage import Picture
from mffl_jax.detection.tiles import MASK_GREY, WHOLE, region, tile_boxes
from mffl_jax.labels.boxes import Box, NamedBox
from mffl_jax.media.preprocessing import resize
from mffl_jax.weights.prompt_model import FITTED_CLASSES

SIZE, GRID = 224, 14


@dataclass(frozen=True)
class Tile:
    pixels: np.ndarray
    cover: np.ndarray  # [2, SIZE, SIZE]: where fire and smoke are boxed
    label: str  # "unsure" where a box only grazes the tile
    boxed: bool  # False: the label is known, but not the place
    source: str
    kind: str

    @property
    def patch_cover(self) -> np.ndarray:
        """[GRID * GRID, 2]: the share of each patch that lies in a box."""
        return self.cover.reshape(2, GRID, -1, GRID, SIZE // GRID).mean(axis=(2, 4)).reshape(2, -1).T


def plain_tiles(picture: Picture) -> list[Tile]:
    """Only the whole frame is sure to hold a fire that nobody has boxed."""
    boxes = [WHOLE] if picture.boxes is None else tile_boxes(picture.pixels.shape[0], picture.pixels.shape[1], 1)
    return [_cut(picture, box) for box in boxes]


def varied_tiles(pictures: Sequence[Picture], rng: np.random.Generator) -> Iterator[Tile]:
    scenes = [picture for picture in pictures if picture.label == "normal"]
    # Cameras are what the model is for, and are few beside the photographs.
    weights = np.array([1.0 if scene.kind == "photo" else 3.0 for scene in scenes])
    for picture in pictures:
        for _ in range(1 + (picture.kind != "photo") + 2 * any(box.name == "smoke" for box in picture.boxes or ())):
            yield _degrade(_cut(picture, WHOLE if picture.boxes is None else _random_square(picture, rng)), rng)
        for _ in range(0 if not picture.boxes else 1 if picture.label == "normal" else 2):
            scene = scenes[rng.choice(len(scenes), p=weights / weights.sum())]
            pasted = _paste(picture, _cut(scene, _random_square(scene, rng)), rng)
            yield _degrade(pasted, rng) if rng.random() < 0.25 else pasted
    for _ in range(len(pictures) // 40):
        yield _blank(scenes[0].source, rng)


def _cut(picture: Picture, box: Box) -> Tile:
    pixels, cover = resize(region(picture.pixels, box), SIZE, SIZE, antialias=True), np.zeros((2, SIZE, SIZE), bool)
    if picture.boxes is None:
        return Tile(pixels, cover, picture.label, False, picture.source, picture.kind)
    shown = set()
    for named in (named for named in picture.boxes if named.name in FITTED_CLASSES):
        corners = (np.reshape(named.box, (2, 2)) - box[:2]) / np.subtract(box[2:], box[:2])
        inside = corners.clip(0, 1)
        if (area := np.diff(inside, axis=0).prod()) > 0:
            region(cover[FITTED_CLASSES.index(named.name)], tuple(inside.ravel()))[:] = True
            shown.add(named.name if area > min(0.4 * np.diff(corners, axis=0).prod(), 0.15) else "unsure")
    # The rest of a burning scene is seldom free of smoke, boxed or not.
    label = next(
        (name for name in FITTED_CLASSES if name in shown), "normal" if picture.label == "normal" else "unsure"
    )
    return Tile(pixels, cover, label, True, picture.source, picture.kind)


def _random_square(picture: Picture, rng: np.random.Generator) -> Box:
    height, width = picture.pixels.shape[:2]
    side = min(height, width) * rng.uniform(0.5, 1)
    left, top = rng.uniform(0, width - side) / width, rng.uniform(0, height - side) / height
    return left, top, left + side / width, top + side / height


def _paste(picture: Picture, scene: Tile, rng: np.random.Generator) -> Tile:
    """One boxed thing, small and anywhere. Lamps are pasted as flames are, so that the seam tells nothing."""
    choices = [box for box in picture.boxes or () if box.name in FITTED_CLASSES or picture.label == "normal"]
    areas = np.array([max((b.box[2] - b.box[0]) * (b.box[3] - b.box[1]), 1e-6) for b in choices])
    chosen: NamedBox = choices[rng.choice(len(choices), p=areas / areas.sum())]
    corners = np.reshape(chosen.box, (2, 2)) * picture.pixels.shape[1::-1]
    extent = np.maximum(corners[1] - corners[0], 4)
    smallest = 36 if chosen.name == "smoke" else 13
    scale = min(np.exp(rng.uniform(np.log(smallest), np.log(5 * smallest))) / np.sqrt(extent.prod()), 1.5)
    centre, half = rng.uniform(0.03, 0.97, 2) * SIZE, extent * scale / 2
    height, width = (max(round(side * scale), 1) for side in picture.pixels.shape[:2])
    small = resize(picture.pixels, height, width, antialias=True)
    shift = np.hstack([np.eye(2), (centre - corners.mean(0) * scale)[:, None]])
    moved = cv2.warpAffine(small, shift, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
    x, y = (abs(np.arange(SIZE) - centre[axis]) / half[axis] for axis in range(2))
    distance, reach = (x[None] ** 4 + y[:, None] ** 4) ** 0.25, rng.uniform(1.2, 2.2)
    share = ((reach - distance) / rng.uniform(0.1, 0.5) / reach).clip(0, 1)[..., None]
    cover = np.array([(x[None] <= 1) & (y[:, None] <= 1) & (chosen.name == name) for name in FITTED_CLASSES])
    label = chosen.name if chosen.name in FITTED_CLASSES else "normal"
    pixels = (share * moved + (1 - share) * scene.pixels).astype(np.uint8)
    return Tile(pixels, cover, label, True, picture.source, "pasted")


def _degrade(tile: Tile, rng: np.random.Generator) -> Tile:
    """Glare, gloom, infrared's lack of colour, low resolution, noise, compression and an operator's mask."""
    pixels: np.ndarray
    pixels, cover = tile.pixels.astype(np.float32), tile.cover
    if rng.random() < 0.5:
        pixels, cover = pixels[:, ::-1], cover[..., ::-1]
    pixels = pixels * rng.choice(np.array([1, rng.uniform(1.2, 2.2), rng.uniform(0.4, 0.9)])) * rng.uniform(0.9, 1.1, 3)
    colour = rng.choice(np.array([1, rng.uniform(0.4, 1), 0]), p=[0.5, 0.3, 0.2])
    pixels = colour * pixels + (1 - colour) * (pixels @ [0.5, 0.35, 0.15])[..., None]
    pixels = (pixels + rng.normal(0, rng.choice([0.0, 2.0, 6.0]), (SIZE, SIZE, 1))).clip(0, 255).astype(np.uint8)
    side = int(rng.choice([SIZE, int(rng.integers(110, SIZE))]))
    jpeg = cv2.imencode(
        ".jpg", resize(pixels, side, side, True), [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 95))]
    )[1]
    pixels = resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), SIZE, SIZE)
    if tile.boxed and rng.random() < 0.1:
        left, top = rng.uniform(0, 0.8, 2)
        mask = (left, top, min(left + rng.uniform(0.1, 0.7), 1), min(top + rng.uniform(0.1, 0.7), 1))
        if not region(cover[0] | cover[1], mask).any():
            region(pixels, mask)[:] = MASK_GREY
    return replace(tile, pixels=pixels, cover=cover)


def _blank(source: str, rng: np.random.Generator) -> Tile:
    """A covered lens or a lost signal. Detection calls it unseen; the model must only not call it smoke."""
    colour = rng.choice([0, 16, MASK_GREY, int(rng.integers(256))]) + rng.choice(np.array([0, 0, 40])) * rng.uniform(
        -1, 1, 3
    )
    shading = cv2.resize(rng.normal(0, rng.choice([0, 4]), (2, 2)), (SIZE, SIZE))
    pixels = (colour + (shading + rng.normal(0, rng.choice([0, 3]), (SIZE, SIZE)))[..., None]).clip(0, 255)
    return Tile(pixels.astype(np.uint8), np.zeros((2, SIZE, SIZE), bool), "normal", True, source, "blank")
