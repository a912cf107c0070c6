"""Phase congruency (Kovesi), with the filter bank that FSIM uses."""

import numpy as np
from scipy import fft

from ranksplit._utils.typing import Array

_WAVELENGTHS = (6, 12, 24, 48)
_ORIENTATION_COUNT = 4


def _compute_frequencies(size: int) -> Array:
    """Return FFT frequencies; as in the reference code, an odd `size` spans [-0.5, 0.5]."""
    return np.asarray(fft.fftfreq(size) * size / max(size - size % 2, 1))


def _make_log_gabor_bank(shape: tuple[int, ...]) -> Array:
    """Return transfer functions of shape (orientations, wavelengths, H, W)."""
    y, x = _compute_frequencies(shape[0])[:, None], _compute_frequencies(shape[1])
    radius = np.hypot(y, x)
    radius[0, 0] = 1
    log_ratio = np.log(np.multiply.outer(_WAVELENGTHS, radius))
    radial = np.exp(-(log_ratio**2) / (2 * np.log(0.55) ** 2)) / (1 + (radius / 0.45) ** 30)
    radial[:, 0, 0] = 0
    step = np.pi / _ORIENTATION_COUNT
    angle = np.arctan2(-y, x) - step * np.arange(_ORIENTATION_COUNT)[:, None, None]
    wrapped = (angle + np.pi) % (2 * np.pi) - np.pi
    return np.asarray(np.exp(-(wrapped**2) / (2 * (step / 1.2) ** 2))[:, None] * radial)


def compute_phase_congruency(luminance: Array) -> Array:
    """Return the noise-compensated phase congruency of each pixel, in [0, 1]."""
    spectrum = fft.fft2(luminance)
    energy, amplitude = np.zeros((2, *luminance.shape))
    for filters in _make_log_gabor_bank(luminance.shape):
        responses = fft.ifft2(spectrum * filters)
        total = responses.sum(axis=0)
        aligned = responses * np.conj(total / (np.abs(total) + 1e-4))
        noise_power = np.median(np.abs(responses[0]) ** 2) / (np.log(2) * np.sum(filters[0] ** 2))
        gain = luminance.size * np.sum(fft.ifft2(filters.sum(axis=0)).real ** 2)
        rayleigh = np.sqrt(noise_power * gain)
        threshold = rayleigh * (np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)) / 1.7
        energy += np.maximum((aligned.real - np.abs(aligned.imag)).sum(axis=0) - threshold, 0)
        amplitude += np.abs(responses).sum(axis=0)
    return np.asarray(energy / np.maximum(amplitude, 1e-9))
