"""The impulse noise model, and detection of corrupted pixels."""

from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.image.neighbors import sort_first_axis, stack_neighbors
from ranksplit.image.pyramid import blur_planes


@dataclass(frozen=True)
class Noise:
    """Parameters of impulse noise mixed with Gaussian noise, for intensities in [0, 255].

    Attributes
    ----------
    pepper, salt, random : float
        Fractions of the pixels replaced by `darkest`, `brightest` and uniformly random values.
    sigma : float
        Standard deviation of the Gaussian noise on the other pixels.
    darkest, brightest : float
        The intensities of pepper and salt.
    defects : float
        Fraction of the pixels in isolated defects: hot or dead pixels and cosmic rays, or the
        specks of a bilevel scan. Below 2e-5, only the most evident ones are repaired.
    compressed : bool
        Whether JPEG compression followed the impulses. They are then `random` values in the luma,
        and `sigma` is the ringing around them.
    """

    pepper: float = 0.0
    salt: float = 0.0
    random: float = 0.0
    sigma: float = 0.0
    darkest: float = 0.0
    brightest: float = 255.0
    defects: float = 0.0
    compressed: bool = False

    def __post_init__(self) -> None:
        amounts = self.pepper, self.salt, self.random, self.sigma, self.defects
        if not (min(amounts) >= 0 and self.density < 1):
            raise ValueError(f"{self}: expected nonnegative values and pepper + salt + random < 1")

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Parse comma-separated attributes, such as ``"salt=0.01,pepper=0.01,compressed=1"``."""
        pairs = (item.partition("=") for item in text.split(","))
        try:
            values: dict[str, Any] = {name.strip(): float(value) for name, _, value in pairs}
            return cls(**values | {"compressed": bool(values.get("compressed"))})
        except (TypeError, ValueError) as error:
            names = ", ".join(field.name for field in fields(cls))
            raise ValueError(
                f"`noise={text}`: expected NAME=NUMBER pairs, with names among {names}, "
                "nonnegative values and pepper + salt + random < 1"
            ) from error

    @property
    def density(self) -> float:
        """The fraction of pixels replaced by salt, pepper or random values."""
        return self.pepper + self.salt + self.random

    @property
    def kind(self) -> str:
        """The names of the noise types present, such as "salt and pepper + Gaussian"."""
        amounts = {
            "salt and pepper": self.pepper + self.salt,
            "random values": self.random,
            "JPEG ringing" if self.compressed else "Gaussian": self.sigma,
            "defects": self.defects,
        }
        return " + ".join(name for name, amount in amounts.items() if amount) or "none"

    def extremes(self) -> list[tuple[float, float]]:
        """Return (intensity, density) for pepper and for salt, omitting a zero density."""
        pairs = (self.darkest, self.pepper), (self.brightest, self.salt)
        return [(value, density) for value, density in pairs if density]


def _count_in_window(mask: Array, window: tuple[int, int]) -> Array:
    """Count the true pixels in a `window` of at most 255 pixels centered on each pixel."""
    # ndimage's filters convert each line to float64; uint8 additions are several times faster.
    counts = mask.astype(np.uint8)
    for axis, size in enumerate(window, 1):
        lines = np.moveaxis(counts, axis, 0)
        total = lines.copy(order="K")
        for step in range(1, size // 2 + 1):
            total[step:] += lines[:-step]
            total[:-step] += lines[step:]
        counts = np.moveaxis(total, 0, axis)
    return counts


@lru_cache(maxsize=16)
def _compute_critical_counts(window_size: int, probability: float) -> Array:
    """Tabulate, by the count of other pixels, the smallest impulse count with p-value <= 1e-5."""
    impulses, others = np.arange(window_size + 1), np.arange(1, window_size + 1)[:, None]
    ratios = (impulses + others - 1) / others * (1 - probability)  # of negative binomial terms
    tails = np.vstack([probability**impulses, ratios]).cumprod(axis=0).cumsum(axis=0)
    return np.asarray(np.count_nonzero(tails > 1e-5, axis=1))


def detect_saturation(planes: Array, noise: Noise) -> Array:
    """Mask black or white pixels in areas or lines where that value is too frequent for noise."""
    saturated = np.zeros(planes.shape, bool)
    if not noise.extremes():
        return saturated
    is_extreme = np.isin(planes, [value for value, _ in noise.extremes()])
    for window in ((5, 5), (11, 11), (1, 25), (25, 1)):
        midtone_count = _count_in_window(~is_extreme, window)
        pixel_count = _count_in_window(np.ones_like(is_extreme[:1]), window)
        for value, density in noise.extremes():
            # Pixels at the opposite extreme are excluded, up to their expected count.
            remainder = 1 - (noise.pepper + noise.salt - density)
            matches = planes == value
            match_count = _count_in_window(matches, window)
            other_count = (pixel_count * np.float32(remainder) - match_count).astype(int)
            critical = _compute_critical_counts(window[0] * window[1], density / remainder)
            saturated |= matches & (match_count >= critical[np.maximum(midtone_count, other_count)])
    return saturated


def detect_impulses(planes: Array, noise: Noise, saturated: Array) -> Array:
    """Return an initial impulse mask, from each pixel's value and its 8 neighbors."""
    corrupted = np.isin(planes, [value for value, _ in noise.extremes()])
    if saturated.any():
        corrupted &= ~saturated | ((stack_neighbors(planes) == planes).sum(axis=0) < 2)
    if noise.random:
        deviation = sort_first_axis(np.abs(stack_neighbors(planes) - planes))[:3].mean(axis=0)
        corrupted |= deviation > 8 + 3 * blur_planes(np.minimum(deviation, 20) * ~corrupted, 2)
    return corrupted


def compute_inlier_probability(
    planes: Array, prediction: Array, scale: Array, noise: Noise, saturated: Array
) -> Array:
    """Return P(pixel is not an impulse), for residuals distributed as `scale` * Student's t(4)."""
    tail = 1 / (1 + np.square((planes - prediction) / scale) / 4)
    joint = (1 - noise.density) * 0.375 / scale * tail * tail * np.sqrt(tail)
    probability = joint / (joint + noise.random / 256) if noise.random else np.ones_like(planes)
    for value, density in noise.extremes():
        matches = planes == value
        probability[matches] = 0
        # Clipping concentrates on `value` all the probability mass beyond it.
        ambiguous = matches & saturated
        clipped_mass = tail[ambiguous] ** 2
        probability[ambiguous] = clipped_mass / (clipped_mass + density / 2)
    return np.asarray(probability)
