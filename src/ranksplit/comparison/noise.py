"""Impulse noise to add to clean data, so that the ground truth is known."""

from dataclasses import dataclass

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.image.pixels import IntensityRange

NOISE_DESCRIPTIONS = {"random": "random values", "salt-pepper": "salt and pepper"}


@dataclass(frozen=True)
class Impulses:
    """A generator of impulse noise.

    Parameters
    ----------
    share
        The fraction of the values to replace, strictly between 0 and 1.
    kind
        "random" for uniformly distributed values, or "salt-pepper" for the two extremes.
    seed
        The seed of the random number generator.
    """

    share: float
    kind: str = "random"
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.share < 1:
            raise ValueError(f"noise share={self.share}; expected a fraction between 0 and 1")
        if self.kind not in NOISE_DESCRIPTIONS:
            choices = ", ".join(NOISE_DESCRIPTIONS)
            raise ValueError(f"unknown kind of noise {self.kind!r}; choose from {choices}")

    def __str__(self) -> str:
        description = NOISE_DESCRIPTIONS[self.kind]
        return f"{100 * self.share:g}% of the values were replaced with {description}."

    def on_pixels(self, pixels: Array) -> Array:
        """Add impulses that range from black to white.

        Parameters
        ----------
        pixels
            An image or a stack of frames.

        Returns
        -------
        ndarray
            A noisy copy.
        """
        intensity_range = IntensityRange.from_pixels(pixels)
        return self._add_impulses(pixels, intensity_range.black, intensity_range.white)

    def on_features(self, values: Array) -> Array:
        """Add impulses that span the range of each column.

        Parameters
        ----------
        values
            A real matrix. Missing entries (NaN) stay missing.

        Returns
        -------
        ndarray
            A noisy copy.
        """
        if values.dtype.kind == "c":
            raise ValueError(f"values has dtype {values.dtype}; noise requires real values")
        return self._add_impulses(values, np.fmin.reduce(values), np.fmax.reduce(values))

    def _add_impulses(self, values: Array, low: Array | float, high: Array | float) -> Array:
        rng = np.random.default_rng(self.seed)
        mask = (rng.random(values.shape, np.float32) < self.share) & ~np.isnan(values)
        weights = rng.random(np.count_nonzero(mask))
        weights = weights if self.kind == "random" else weights.round()
        low, high = (np.broadcast_to(bound, values.shape)[mask] for bound in (low, high))
        impulses = (1 - weights) * low + weights * high
        noisy = np.array(values)
        noisy[mask] = impulses if values.dtype.kind == "f" else impulses.round()
        return noisy
