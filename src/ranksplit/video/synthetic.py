"""A synthetic street scene with ground-truth backgrounds and masks."""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array


class Clip(NamedTuple):
    frames: Array
    backgrounds: Array
    masks: Array


def make_street_clip(
    frame_count: int = 120, height: int = 180, width: int = 240, seed: int = 0
) -> Clip:
    """Two moving cars and a person who is static for 60% of the clip, under varying light."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    scene = np.array([130, 175, 225]) + 60 * y[..., None] * np.array([1, 0.7, 0.2])
    for left in np.arange(0, 1, 0.2):
        house = (x > left + 0.01) & (x < left + 0.19) & (y > rng.uniform(0.08, 0.3))
        scene[house] = rng.uniform(120, 200) * np.array([1, rng.uniform(0.75, 1), 0.7])
        scene[house & (x * 15 % 1 > 0.3) & (x * 15 % 1 < 0.7) & (y * 10 % 1 > 0.55)] = 70, 90, 110
    scene[y > 0.5] = 175, 170, 160
    scene[y > 0.62] = 105, 105, 110
    scene[(abs(y - 0.8) < 0.008) & (x * 8 % 1 < 0.5)] = 215
    scene += rng.normal(0, 3, (height, width, 1))

    def draw_ellipse(x0: float, y0: float, x_radius: float, y_radius: float) -> Array:
        return np.asarray(((x[:1] - x0) / x_radius) ** 4 + ((y[:, :1] - y0) / y_radius) ** 4 < 1)

    def draw_car(x0: float, y0: float) -> Array:
        return draw_ellipse(x0, y0, 0.12, 0.04) | draw_ellipse(x0, y0 - 0.05, 0.065, 0.04)

    def draw_person(x0: float) -> Array:
        return draw_ellipse(x0, 0.5, 0.028, 0.08) | draw_ellipse(x0, 0.4, 0.017, 0.03)

    frames = np.empty((frame_count, height, width, 3), np.uint8)
    clip = Clip(frames, np.empty_like(frames), np.zeros(frames.shape[:3], bool))
    for index, t in enumerate(np.linspace(0, 1, frame_count)):
        illumination = 0.95 + 0.1 * np.sin(7 * t) + 0.12 * (x - 0.5) * np.cos(11 * t)
        image = scene * illumination[..., None]
        clip.backgrounds[index] = image.clip(0, 255).round()
        for mask, color in [
            (draw_person(0.2 + 1.8 * max(t - 0.6, 0)), (20, 120, 60)),
            (draw_car(1.15 - 2.6 * t % 1.3, 0.72), (235, 190, 30)),
            (draw_car(3.9 * t % 1.3 - 0.15, 0.91), (200, 35, 40)),
        ]:
            image[mask] = color
            clip.masks[index] |= mask
        image += 2 * rng.standard_normal(image.shape, np.float32)
        clip.frames[index] = image.clip(0, 255).round()
    return clip
