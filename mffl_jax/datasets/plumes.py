"""Draws a young plume on a fixed camera's clip. Real ones are scarce, and people box them only once they have grown."""

import cv2
import numpy as np

_PUFFS = 48
_FAINTEST = 7.0  # in grey levels, at the plume's thickest


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def smooth_noise(rng: np.random.Generator, size: int, across: float, down: float) -> np.ndarray:
    """[size, size] with a deviation near 1, in patches of `across` by `down` pixels."""
    coarse = rng.standard_normal((int(size / down) + 2, int(size / across) + 2), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def horizon(frame: np.ndarray, column: float) -> float:
    """The row near `column` where the sky probably ends: a sharp fall in brightness, with darker land below."""
    left = max(round(column) - frame.shape[1] // 8, 0)
    rows = np.median(frame[:, left : left + frame.shape[1] // 4 + 1 : 4, 2], axis=1)
    sums, at, reach = np.r_[0, rows.cumsum()], np.arange(1, len(rows)), max(len(rows) // 24, 1)
    overall = (sums[at] / at - (sums[-1] - sums[at]) / (len(rows) - at)) * np.sqrt(at * (len(rows) - at))
    above, below = (at - reach).clip(0), (at + reach).clip(0, len(rows))
    nearby = (sums[at] - sums[above]) / (at - above) - (sums[below] - sums[at]) / (below - at)
    return float(at[(overall.clip(0) * nearby.clip(0)).argmax()])


def draw_plume(clip: np.ndarray, ages: np.ndarray, source: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Changes a float [T, S, S, 3] clip, whose frames are `ages` seconds old. Returns the newest frame's box in pixels.

    Puffs leave the point `source`, rise, drift, swell and thin out. None if the plume would not show.
    """
    size, burning = clip.shape[1], log_uniform(rng, 70, 1500)
    length = log_uniform(rng, 5, 45) * (burning / 300) ** 0.3
    lifetime = min(burning, rng.uniform(300, 900))
    lean = rng.uniform(-1.45, 1.45)
    rise, wind, spread = length * np.cos(lean), length * np.sin(lean), rng.uniform(0.08, 0.25)
    # A fire mostly grows, so later puffs are thicker.
    growth, grain, roughness = rng.uniform(0, 1), max(length * rng.uniform(0.08, 0.25), 1.5), rng.uniform(0.1, 0.6)
    width, pixels = length * rng.uniform(0, 0.12), np.arange(size, dtype=np.float32)

    density = np.zeros(clip.shape[:3], np.float32)
    for frame, age in enumerate(ages):
        if (elapsed := burning - age) <= 0:
            continue
        life = rng.uniform(0, min(elapsed, 1.5 * lifetime), _PUFFS) / lifetime
        radius = 0.6 + 0.02 * length + 0.7 * spread * length * life
        x = source[0] + wind * life + rng.normal(0, width + 0.6 * radius)
        y = source[1] - rise * life**0.7 + rng.normal(0, 0.5 * radius)
        weight = life.max() * ((elapsed - life * lifetime) / burning + 0.1) ** growth * np.exp(-(life**2)) / radius**0.5
        down, across = (np.exp(-0.5 * np.minimum(((pixels - c[:, None]) / radius[:, None]) ** 2, 50)) for c in (y, x))
        density[frame] = (down.T * weight) @ across * np.exp(roughness * smooth_noise(rng, size, grain, grain))
    if rng.random() < 0.3:  # from behind a ridge
        ridge = source[1] - rise * rng.uniform(0, 0.3) + rng.normal(0, 0.15) * (pixels - source[0])
        density *= (ridge - pixels[:, None]).clip(0, 1)
    if density[-1].max() < 1e-3:
        return None
    cover = 1 - np.exp(-density * np.float32(log_uniform(rng, 0.4, 4) / density[-1].max()))

    behind = cover[-1].ravel() @ clip[-1].reshape(-1, 3) / cover[-1].sum()
    dark = rng.random() < (0.9 if behind.mean() > 215 else 0.15)
    contrast = -log_uniform(rng, 15, 80) if dark else log_uniform(rng, 15, 130)
    # Far smoke takes the colour of the haze, and near smoke is grey, tan or bluish.
    colour = behind + (behind.mean() - behind) * rng.uniform(0, min(abs(contrast) / 50, 1)) + contrast
    colour = (colour + rng.normal(0, 0.08) * abs(contrast) * np.array([1, 0.2, -1])).clip(0, 255).astype(np.float32)
    change = cover[..., None] * (colour - clip)
    shown = cv2.blur(abs(change[-1] @ np.full(3, 1 / 3, np.float32)), (3, 3))
    plume = shown > max(0.2 * shown.max(), 2.5)
    # Against whatever changes there anyway, a fainter plume could only be guessed.
    if shown.max() < _FAINTEST or shown[plume].sum() < 40 + 0.7 * abs(clip[-1] - clip[0])[plume].sum() / 3:
        return None
    clip += change
    left, top, columns, rows = cv2.boundingRect(plume.view(np.uint8))
    return np.array([left, top, left + columns, top + rows], np.float32)
