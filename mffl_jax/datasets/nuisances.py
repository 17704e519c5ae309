"""Draws what changes in a fixed camera's picture without being smoke."""

import cv2
import numpy as np

from mffl_jax.datasets.plumes import log_uniform, smooth_noise


def unsteady(frame: np.ndarray, exposure: float, shake: float, rng: np.random.Generator) -> np.ndarray:
    """A whole uint8 frame under another exposure, and moved by about `shake` pixels."""
    if exposure:
        gains, gamma = np.exp(exposure * (rng.normal() + rng.normal(0, 0.15, 3))), np.exp(rng.normal(0, exposure / 2))
        curves = 255 * gains * np.linspace(0, 1, 256)[:, None] ** gamma
        frame = cv2.LUT(frame, curves.round().clip(0, 255).astype(np.uint8)[None])
    if shake:
        motion = cv2.getRotationMatrix2D((frame.shape[1] / 2, frame.shape[0] / 2), rng.normal(0, shake / 15), 1)
        motion[:, 2] = motion[:, 2] + rng.normal(0, shake, 2)
        frame = cv2.warpAffine(frame, motion, frame.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return frame


def draw_nuisance(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """Changes a float [T, S, S, 3] clip, whose frames are `ages` seconds old."""
    kinds = (*[_shadows, _shadow, _drop] * 3, *[_sunlight] * 4, _glare, _cloud, _caption, _things, _sway)
    kinds[rng.integers(len(kinds))](clip, ages, rng)


def _disc(size: int, centre: np.ndarray, radii: tuple[float, float], softness: float) -> np.ndarray:
    """[size, size, 1], from 1 inside to 0 outside, over an edge that is `softness` radii wide."""
    x, y = (((np.arange(size) - c) / radius).astype(np.float32) ** 2 for c, radius in zip(centre, radii, strict=True))
    inside = ((1 - np.sqrt(x + y[:, None])) / softness + 0.5).clip(0, 1)
    return (inside * inside * (3 - 2 * inside))[..., None]


def _place(clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.1, 0.9, 2) * clip.shape[1]


def _lasting(ages: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The frames that show something which came, or went, at some moment."""
    since = ages <= rng.choice(ages[1:] if len(ages) > 1 else ages)
    return np.flatnonzero(since if rng.random() < 0.7 else ~since)


def _shade(clip: np.ndarray, shadows: list[np.ndarray], rng: np.random.Generator) -> None:
    """A negative shadow is sunlight. That is warmer than the sky's light, and the haze before far land stays lit."""
    depth = (log_uniform(rng, 0.1, 0.6) * (1 + rng.uniform(0, 0.35) * np.array([1, 0.2, -1]))).astype(np.float32)
    haze = np.float32(rng.uniform(0, 0.8)) * clip[-1, ::4, ::4].min(axis=(0, 1))
    for frame, shadow in zip(clip, shadows, strict=True):
        frame -= depth * shadow * (frame - haze)


def _shadows(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """Of broken cloud. On the ground they look wide and flat."""
    size, across, edge, cover = (
        clip.shape[1],
        log_uniform(rng, 15, 100),
        log_uniform(rng, 0.6, 4),
        rng.uniform(-1.5, 1.5),
    )
    down, turns = across / rng.uniform(1.5, 6), ages / log_uniform(rng, 60, 900)
    first, second = (smooth_noise(rng, size, across, down) for _ in range(2))
    fields = (first * float(np.cos(turn)) + second * float(np.sin(turn)) for turn in turns)
    _shade(clip, [((field + cover) * edge).clip(0, 1)[..., None] for field in fields], rng)


def _shadow(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """Of one cloud."""
    radius, softness = log_uniform(rng, 14, 90), rng.uniform(0.3, 2)
    radii, speed = (radius, radius / rng.uniform(1, 4)), rng.normal(0, (0.2, 0.04))
    centre = _place(clip, rng) + speed * rng.choice(ages)
    _shade(clip, [_disc(clip.shape[1], centre - speed * age, radii, softness) for age in ages], rng)


def _sunlight(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """A small, ragged patch of sun or shade, which crosses far slopes or creeps over one."""
    size, radius, flatness = clip.shape[1], log_uniform(rng, 5, 30), rng.uniform(1.5, 6)
    slopes = smooth_noise(rng, size, radius * rng.uniform(0.3, 1), max(radius / flatness / 2, 1.5))[..., None]
    centre, sign, edge = _place(clip, rng), rng.choice([-1.5, -1.5, 1]), rng.uniform(1.5, 5)
    speed, growth = rng.normal(0, (0.08, 0.015)) * (rng.random() < 0.7), 1 / log_uniform(rng, 100, 2000)
    discs = (_disc(size, centre - speed * age, (radius, radius / flatness + 1), 1.5) for age in ages)
    patches = [disc * (1 + 0.4 * slopes) - 0.2 - float(growth * age) for disc, age in zip(discs, ages, strict=True)]
    _shade(clip, [float(sign) * (edge * patch).clip(0, 1) for patch in patches], rng)


def _drop(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """On the lens. It is round and blurs or bends what is behind it, and it keeps its shape."""
    radius, centre, softness = log_uniform(rng, 6, 45), _place(clip, rng), log_uniform(rng, 0.08, 1.2)
    radii, blur = (radius, radius * rng.uniform(0.85, 1.4)), 2 * int(radius * rng.uniform(0.05, 0.5)) + 1
    zoom, slide = rng.choice([1, 1, rng.uniform(0.5, 1.5), -rng.uniform(0.5, 2)]), rng.choice([0, 0, 0.03])
    gain, light, rim = rng.uniform(0.75, 1.15), rng.uniform(-8, 35), rng.choice([0, rng.uniform(-40, 40)]).item()
    for frame in _lasting(ages, rng):
        at = centre - (0, slide * ages[frame])
        lens = np.c_[zoom * np.eye(2), at * (1 - zoom)]
        seen = cv2.warpAffine(clip[frame], lens, clip.shape[1:3], borderMode=cv2.BORDER_REFLECT)
        disc = _disc(clip.shape[1], at, radii, softness)
        clip[frame] += disc * (cv2.blur(seen, (blur, blur)) * gain + light - clip[frame] + 4 * rim * (1 - disc))


def _glare(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    radius, centre, softness = log_uniform(rng, 8, 50), _place(clip, rng), rng.uniform(0.15, 1.5)
    colour, speed = (rng.uniform(5, 35) * rng.uniform(0.5, 1.3, 3)).astype(np.float32), rng.normal(0, 0.01, 2)
    for frame in range(len(clip)) if rng.random() < 0.5 else _lasting(ages, rng):
        clip[frame] += colour * _disc(clip.shape[1], centre - speed * ages[frame], (radius, radius), softness)


def _cloud(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """Unlike smoke, it has no source that stays behind."""
    size, radius, centre = clip.shape[1], log_uniform(rng, 8, 50), _place(clip, rng)
    radii, speed = (radius, radius / rng.uniform(1.5, 5)), rng.normal(0, (0.06, 0.015))
    texture = np.exp(0.4 * smooth_noise(rng, size, radius / 2, radius / 4))[..., None] * rng.uniform(0.1, 0.6)
    white = rng.uniform(170, 255)
    for frame, age in zip(clip, ages, strict=True):
        frame += (texture * _disc(size, centre - speed * age, radii, 1.2)).clip(0, 1) * (white - frame)


def _caption(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """A clock, anywhere in the picture."""
    corner = (_place(clip, rng) - (rng.uniform(0, clip.shape[1]), 0)).astype(int).tolist()
    scale, font, start = log_uniform(rng, 0.2, 1.1), int(rng.integers(5)), rng.integers(10**4, 10**5)
    colour = [(255, 255, 255), (255, 255, 255), (0, 0, 0), (255, 255, 0)][rng.integers(4)]
    thickness, opacity, backed = int(rng.integers(1, int(2 + 2 * scale))), rng.uniform(0.5, 1), rng.random() < 0.3
    for frame, age in zip(clip, ages, strict=True):
        time = int(start - age + rng.integers(3))
        text, drawn = f"{time // 3600:02}:{time // 60 % 60:02}:{time % 60:02}", frame.clip(0, 255).astype(np.uint8)
        if backed:
            drawn[max(corner[1] - round(26 * scale), 0) : corner[1] + 4] = 255 - colour[0]
        cv2.putText(drawn, text, corner, font, scale, colour, thickness, cv2.LINE_AA)
        frame += np.float32(opacity) * (drawn - frame)


def _things(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """Cars, birds, insects and glints: solid, and either gone in a minute or parked."""
    for _ in range(rng.integers(1, 4)):
        radius, colour = log_uniform(rng, 1, 9), rng.choice([20, 240]) + rng.normal(0, 25, 3)
        disc = _disc(clip.shape[1], _place(clip, rng), (radius, radius * rng.uniform(0.4, 1.2)), 1 / radius)
        for frame in _lasting(ages, rng) if rng.random() < 0.5 else [rng.integers(len(clip))]:
            clip[frame] += disc * (colour.astype(np.float32) - clip[frame])


def _sway(clip: np.ndarray, ages: np.ndarray, rng: np.random.Generator) -> None:
    """What is near the camera moves against the land, and the focus wanders."""
    reach = log_uniform(rng, 0.3, 2)
    for frame in clip:
        moved = cv2.warpAffine(
            frame, np.c_[np.eye(2), rng.normal(0, reach, 2)], frame.shape[:2], borderMode=cv2.BORDER_REFLECT
        )
        frame[:] = cv2.GaussianBlur(moved, (0, 0), rng.uniform(0.3, 1.2)) if rng.random() < 0.3 else moved
