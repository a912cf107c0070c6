"""Synthetic problems with known solutions, shared by the tests and the benchmarks."""

from typing import NamedTuple

import numpy as np


class PlantedProblem(NamedTuple):
    X: np.ndarray
    low_rank: np.ndarray
    sparse: np.ndarray
    noise: np.ndarray


def make_planted_problem(
    m=200, n=200, rank=10, outliers=0.1, size=10.0, noise=0.0, missing=0.0, seed=0
):
    """Return a unit-variance product of Gaussian factors plus outliers uniform in [-size, size].

    `outliers` and `missing` are fractions of the entries; `noise` is a standard deviation.
    """
    rng = np.random.default_rng(seed)
    low_rank = rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n))
    low_rank /= low_rank.std()
    sparse = rng.uniform(-size, size, (m, n)) * (rng.random((m, n)) < outliers)
    dense_noise = noise * rng.normal(size=(m, n))
    X = low_rank + sparse + dense_noise
    if missing:
        X[rng.random((m, n)) < missing] = np.nan
    return PlantedProblem(X, low_rank, sparse, dense_noise)


def make_planted_tensor(n1, n2, n3, rank, seed=0):
    """Return (X, low_rank) for a tensor of tubal rank `rank` with 10% outliers."""
    rng = np.random.default_rng(seed)
    left, right = (np.fft.rfft(rng.normal(size=(*shape, n3))) for shape in ((n1, rank), (rank, n2)))
    low_rank = np.fft.irfft(np.einsum("irk,rjk->ijk", left, right), n3)
    low_rank /= low_rank.std()
    sparse = rng.uniform(-10, 10, low_rank.shape) * (rng.random(low_rank.shape) < 0.1)
    return low_rank + sparse, low_rank


def compute_relative_error(actual, expected):
    """Return the relative error in the Frobenius norm."""
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compute_oracle_error(problem, rank):
    """Return the error of a rank-`rank` SVD of the data without outliers or missing entries."""
    u, s, vt = np.linalg.svd(problem.low_rank + problem.noise, full_matrices=False)
    return compute_relative_error((u[:, :rank] * s[:rank]) @ vt[:rank], problem.low_rank)
