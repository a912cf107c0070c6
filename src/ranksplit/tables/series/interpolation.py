"""Fills gaps with the conditional mean of a stationary multivariate Gaussian process.

The spectrum is estimated by periodic imputation, a stochastic EM: simulate the gaps from the
current spectrum, then average the periodogram of the completed series over bands of frequencies.
"""

from itertools import pairwise

import numpy as np
from scipy import fft
from scipy.interpolate import make_interp_spline
from scipy.sparse.linalg import LinearOperator, cg

from ranksplit._utils.typing import Array

_EM_ITERATION_COUNT = 4
_MIN_BAND_SIZE = 8  # frequencies
_BAND_RATIO = 1.6
_MAX_SOLVER_ITERATIONS = 200
_MIN_RELATIVE_POWER = 1e-6  # Bounds the condition number.


class _Whitener:
    """The filter W for which W x is white noise; the precision matrix is W'W."""

    def __init__(self, values: Array) -> None:
        spectrum = fft.rfft(values, axis=0, norm="ortho")
        band_count = int(np.log(max(len(spectrum) / _MIN_BAND_SIZE, 1)) / np.log(_BAND_RATIO))
        edges = np.geomspace(_MIN_BAND_SIZE, len(spectrum) + _MIN_BAND_SIZE, band_count + 3)
        edges = np.unique(np.round(edges).astype(int)) - _MIN_BAND_SIZE
        self.bands = [slice(*bounds) for bounds in pairwise(edges)]
        powers = np.array([np.mean(abs(spectrum[band]) ** 2, axis=0) for band in self.bands])
        powers += _MIN_RELATIVE_POWER * (powers.max(axis=0) + _MIN_RELATIVE_POWER)
        centers = np.log((edges[:-1] + edges[1:]) / 2)
        frequencies = np.log(np.arange(len(spectrum)) + 0.5).clip(centers[0], centers[-1])
        self.gains = np.exp(-make_interp_spline(centers, np.log(powers), k=1)(frequencies) / 2)
        spectrum *= self.gains
        self.mixers = [_invert_correlation_root(spectrum[band]) for band in self.bands]
        self.precisions = [mixer @ mixer for mixer in self.mixers]

    def apply_precision(self, values: Array) -> Array:
        return self._mix_bands(fft.rfft(values, axis=0) * self.gains, self.precisions)

    def apply_transpose(self, values: Array) -> Array:
        return self._mix_bands(fft.rfft(values, axis=0), self.mixers)

    def _mix_bands(self, spectrum: Array, matrices: list[Array]) -> Array:
        for band, matrix in zip(self.bands, matrices, strict=True):
            spectrum[band] = spectrum[band] @ matrix
        return np.asarray(fft.irfft(spectrum * self.gains, axis=0))


def interpolate_gaps(values: Array) -> Array:
    """Replace each NaN in zero-mean (time, sensors) values, using its neighbors on both axes."""
    if not np.isnan(values).any():
        return values
    # Padding separates the two ends, which the Fourier transform joins.
    size = 2 * fft.next_fast_len(len(values) // 2 + len(values) // 100 + 2, real=True)
    padded = np.pad(values, ((0, size - len(values)), (0, 0)), constant_values=np.nan)
    is_unknown, rng = np.isnan(padded), np.random.default_rng(0)
    known = completed = np.nan_to_num(padded)
    for iteration in reversed(range(_EM_ITERATION_COUNT)):
        whitener = _Whitener(completed)
        target = -whitener.apply_precision(known)
        if iteration:  # With this term, the solution is a sample instead of the mean.
            target += whitener.apply_transpose(rng.normal(size=known.shape))
        completed = known + _solve_unknown(
            whitener, target, is_unknown, 0.03 if iteration else 1e-3
        )
    return np.asarray(completed[: len(values)])


def _solve_unknown(whitener: _Whitener, target: Array, is_unknown: Array, tol: float) -> Array:
    """Solve the unknown entries' block of the precision matrix; the other entries are 0."""
    indices = np.flatnonzero(is_unknown)

    def scatter_vector(vector: Array) -> Array:
        values = np.zeros(is_unknown.shape)
        values.flat[indices] = vector
        return values

    def multiply_vector(vector: Array) -> Array:
        return whitener.apply_precision(scatter_vector(vector)).ravel()[indices]

    operator = LinearOperator((len(indices),) * 2, multiply_vector, dtype=float)
    solution, _ = cg(operator, target.ravel()[indices], rtol=tol, maxiter=_MAX_SOLVER_ITERATIONS)
    return scatter_vector(solution)


def _invert_correlation_root(spectrum: Array) -> Array:
    """Return C^(-1/2), for the correlation C of the sensors shrunk by its sampling variance."""
    samples = np.concatenate([spectrum.real, spectrum.imag])
    samples /= np.linalg.norm(samples, axis=0) + 1e-150
    correlation = samples.T @ samples
    np.fill_diagonal(correlation, 1)
    variance = ((1 - correlation**2) ** 2).sum() / len(samples)
    shrinkage = np.clip(variance / ((correlation**2).sum() - len(correlation) + 1e-150), 1e-4, 1)
    values, vectors = np.linalg.eigh(correlation)
    return np.asarray(vectors / np.sqrt((1 - shrinkage) * values + shrinkage) @ vectors.T)
