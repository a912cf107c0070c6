"""The noise model, the regression and the selection of the default method."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import compute_relative_error

import ranksplit as rs
from ranksplit.backends import ArrayBackend
from ranksplit.solvers.auto.model import Noise, Rows
from ranksplit.solvers.auto.regression import Design, compute_fitted_variances, solve_ridge
from ranksplit.solvers.auto.weights import EntryState


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_low_rank(rng, m, n, rank):
    return rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n)) / np.sqrt(rank)


def make_outliers(rng, shape, fraction=0.05):
    return (rng.random(shape) < fraction) * rng.uniform(-10, 10, shape)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 5))
def test_leave_one_out_z_scores_match_refitting(seed, rank):
    rng, backend = np.random.default_rng(seed), ArrayBackend()
    loadings, x = rng.normal(size=(rank, 8)), rng.normal(size=(1, 8))
    weights, ones = rng.uniform(0.1, 1, (1, 8)), np.ones((1, 8))
    design = Design.from_host(backend, loadings, np.zeros(rank), np.ones(rank))
    gradient = weights * x @ loadings.T
    scores, covariances = solve_ridge(backend, design, weights, np.zeros((1, rank)), gradient, 1.0)
    state = EntryState.from_rows(backend, Rows(x, 1.0))
    state.weights[...] = weights
    variances = compute_fitted_variances(backend, design, covariances)
    state.update_z_scores(backend, Noise(ones, 0 * ones, ones), scores @ loadings, variances)
    for j in range(8):
        others = loadings * weights * (np.arange(8) != j)
        covariance = np.linalg.inv(others @ loadings.T + np.eye(rank))
        error = x[0, j] - loadings[:, j] @ covariance @ others @ x[0]
        expected = abs(error) / np.sqrt(1 + loadings[:, j] @ covariance @ loadings[:, j])
        assert state.z_scores[0, j] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("m", "n", "rank", "fraction"),
    [(256, 30, 3, 0.15), (30, 300, 3, 0.05), (12, 8, 1, 0.05), (3000, 60, 3, 0.1)],
)
def test_exact_split(rng, m, n, rank, fraction):
    low_rank, sparse = make_low_rank(rng, m, n, rank), make_outliers(rng, (m, n), fraction)
    result = rs.decompose(low_rank + sparse)
    assert result.rank == rank
    assert compute_relative_error(result.low_rank, low_rank) < 1e-5
    assert np.array_equal(result.sparse != 0, sparse != 0)


def test_mostly_missing_entries(rng):
    low_rank = make_low_rank(rng, 300, 60, 3)
    X = low_rank + make_outliers(rng, low_rank.shape)
    X[rng.random(X.shape) < 0.6] = np.nan
    assert compute_relative_error(rs.decompose(X).low_rank, low_rank) < 1e-5


def test_counts_have_few_false_outliers_at_any_brightness(rng):
    rates = rng.exponential(size=(600, 3)) @ rng.exponential(size=(3, 60)) * 20
    is_outlier = rng.random(rates.shape) < 0.05
    result = rs.decompose(rng.poisson(rates) + 500 * is_outlier)
    assert result.rank == 3
    for mask in rates < np.quantile(rates, 0.2), rates > np.quantile(rates, 0.8):
        assert np.mean(result.sparse[mask & ~is_outlier] != 0) < 0.01


@pytest.mark.parametrize(("offset", "rank"), [(0, 2), (3, 3)])
def test_mean_counts_in_the_rank_only_if_nonzero(rng, offset, rank):
    assert rs.decompose(rng.normal(make_low_rank(rng, 200, 30, 2) + offset, 0.1)).rank == rank


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_rank_bound_gives_nearly_the_truncated_svd(rng, rank):
    X = rng.normal(make_low_rank(rng, 200, 30, 6) + 3, 0.1)
    result, values = rs.decompose(X, rank=rank), np.linalg.svd(X, compute_uv=False)
    assert (result.rank, result.settings["rank_capped"]) == (rank, True)
    assert np.linalg.norm(X - result.low_rank) < 1.15 * np.linalg.norm(values[rank:])


def test_given_noise_level_sets_the_threshold(rng):
    X = rng.normal(make_low_rank(rng, 200, 30, 2), 0.01)
    X[5, 5] += 0.2
    assert rs.decompose(X).sparse[5, 5]
    result = rs.decompose(X, noise=0.1)
    assert not result.sparse.any()
    assert result.settings["noise"] == pytest.approx(0.1)


def test_total_beside_its_parts_tolerates_rounding(rng):
    parts = rng.normal(make_low_rank(rng, 500, 12, 2), 0.3)
    total = parts[:, :2].sum(axis=1) + 1e-3 * (rng.random(500) < 0.3)
    assert np.mean(rs.decompose(np.column_stack([parts, total])).sparse != 0) < 0.005


def test_constant_and_mostly_zero_columns(rng):
    low_rank = make_low_rank(rng, 500, 20, 2)
    extra = [np.zeros(500), np.full(500, 4.0), rng.exponential(size=500) * (rng.random(500) < 0.3)]
    result = rs.decompose(np.column_stack([rng.normal(low_rank, 0.1), *extra]))
    assert np.std(result.low_rank[:, :20] - low_rank) < 0.04
    assert_allclose(result.low_rank[:, 20:22], np.column_stack(extra[:2]), atol=1e-3)
    assert np.mean(result.sparse != 0, axis=0).max() < 0.1


@pytest.mark.parametrize("rank", [None, 1])
def test_slow_object_stays_out_of_the_background(rng, rank):
    background = rng.uniform(50, 150, (20, 40)) * np.linspace(0.9, 1.1, 80)[:, None, None]
    frames = rng.normal(background, 2)
    for index, frame in enumerate(frames):
        frame[5:12, index // 3 : index // 3 + 7] = rng.uniform(200, 250, (7, 7))
    assert abs(rs.decompose(frames, rank=rank).low_rank - background).max() < 10


def test_large_noisy_matrix_has_nearly_the_error_of_pca(rng, monkeypatch):
    monkeypatch.setattr("ranksplit.storage.Storage.max_training_size", 2**15)
    low_rank = make_low_rank(rng, 600, 300, 3)
    noisy = rng.normal(low_rank, 0.1)
    u, s, vt = np.linalg.svd(noisy, full_matrices=False)
    actual = rs.decompose(noisy + make_outliers(rng, noisy.shape)).low_rank
    expected_error = compute_relative_error(u[:, :3] * s[:3] @ vt[:3], low_rank)
    assert compute_relative_error(actual, low_rank) < 1.15 * expected_error
