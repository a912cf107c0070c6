"""Reference implementations with a full SVD, shared by the tests and the benchmarks.

The matrix solvers run in the array library of their input.
"""

import numpy as np
from array_api_compat import array_namespace


def compute_norm(x, order="fro"):
    return float(array_namespace(x).linalg.matrix_norm(x, ord=order))


def soft_threshold(x, threshold):
    return array_namespace(x).sign(x) * (abs(x) - threshold).clip(0)


def shrink_singular_values(x, threshold):
    u, s, vt = array_namespace(x).linalg.svd(x, full_matrices=False)
    rank = int((s > threshold).sum(-1).max())
    return (u[..., :rank] * (s[..., None, :rank] - threshold).clip(0)) @ vt[..., :rank, :]


def _get_tolerance(X):
    return 1e-5 if array_namespace(X).finfo(X.dtype).bits == 32 else 1e-7


def _run_inexact_alm(X, lam, spectral_norm, shrink_spectrum, iterations):
    mu = 1.25 / spectral_norm
    sparse = 0
    dual = 0
    vector_norm = array_namespace(X).linalg.vector_norm
    for _ in range(iterations):
        low_rank = shrink_spectrum(X - sparse + dual / mu, 1 / mu)
        sparse = soft_threshold(X - low_rank + dual / mu, lam / mu)
        residual = X - low_rank - sparse
        dual, mu = dual + mu * residual, 1.5 * mu
        if vector_norm(residual) <= _get_tolerance(X) * vector_norm(X):
            break
    return low_rank


def solve_inexact_alm(X, iterations=1000):
    """Solve PCP; a missing entry is an outlier with zero penalty."""
    lam, observed = max(X.shape) ** -0.5, X == X
    if not observed.all():
        X, lam = np.nan_to_num(X), lam * observed / np.sqrt(observed.mean())
    return _run_inexact_alm(X, lam, compute_norm(X, 2), shrink_singular_values, iterations)


def solve_tensor_pcp(X):
    def to_fourier_slices(tensor):
        return np.moveaxis(np.fft.rfft(tensor), 2, 0)

    def shrink_spectrum(tensor, threshold):
        return np.fft.irfft(
            np.moveaxis(shrink_singular_values(to_fourier_slices(tensor), threshold), 0, 2),
            X.shape[2],
        )

    spectral_norm = np.linalg.norm(to_fourier_slices(X), 2, axis=(1, 2)).max()
    return _run_inexact_alm(
        X, (max(X.shape[:2]) * X.shape[2]) ** -0.5, spectral_norm, shrink_spectrum, 1000
    )


def solve_exact_alm(X):
    lam, data_norm, mu = max(X.shape) ** -0.5, compute_norm(X), 0.5 / compute_norm(X, 2)
    signs, low_rank, sparse = array_namespace(X).sign(X), 0 * X, 0 * X
    dual = signs / max(compute_norm(signs, 2), 1 / lam)
    inner_tolerance = 10 * _get_tolerance(X) * data_norm
    while compute_norm(X - low_rank - sparse) > _get_tolerance(X) * data_norm:
        for _ in range(200):
            previous = low_rank, sparse
            sparse = soft_threshold(X - low_rank + dual / mu, lam / mu)
            low_rank = shrink_singular_values(X - sparse + dual / mu, 1 / mu)
            if (
                max(compute_norm(low_rank - previous[0]), compute_norm(sparse - previous[1]))
                < inner_tolerance
            ):
                break
        dual, mu = dual + mu * (X - low_rank - sparse), 6 * mu
    return low_rank


def compute_pcp_objective(X, low_rank, lam):
    """Return the PCP objective over the entries that are not NaN."""
    return np.linalg.norm(low_rank, "nuc") + lam * np.nansum(abs(X - low_rank))


def bound_pcp_optimum(X, lam, initial_low_rank, gap=3e-5, iterations=600):
    """Return (lower, upper) bounds on the PCP optimum by ADMM, for an L with entries of order 1."""
    observed = ~np.isnan(X)
    filled, mu = np.where(observed, X, initial_low_rank), 10 * lam
    sparse = filled - initial_low_rank
    dual = 0
    lower = 0
    upper = compute_pcp_objective(X, initial_low_rank, lam)
    for k in range(1, iterations + 1):
        low_rank = shrink_singular_values(filled - sparse + dual / mu, 1 / mu)
        target = filled - low_rank + dual / mu
        dual = np.clip(mu * target, -lam, lam) * observed
        previous, sparse = sparse, target - dual / mu
        if k % 20 == 0:
            lower = max(lower, np.sum(dual * filled) / max(np.linalg.norm(dual, 2), 1))
            upper = min(upper, compute_pcp_objective(X, low_rank, lam))
            if upper - lower < gap * upper:
                break
            primal, change = (np.linalg.norm(x - sparse) for x in (filled - low_rank, previous))
            mu *= np.clip(np.sqrt(3 * primal / (mu * change + 1e-300)), 0.2, 5)
    return lower, upper
