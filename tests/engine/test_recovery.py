"""Each method recovers the low_rank-rank and sparse parts of synthetic problems."""

import numpy as np
import pytest
from problems import compute_relative_error, make_planted_problem, make_planted_tensor

import ranksplit as rs
from ranksplit.prox import PENALTIES

MAX_ERRORS = {
    **dict.fromkeys(["auto", "pcp", "ialm", "ealm", "admm", "apg", "stable", "sqrt"], 3e-6),
    **dict.fromkeys(["tnn", "nnnop", "nnwnn", "nonlrsd", "gnrpca"], 3e-6),
    **dict.fromkeys(["godec", "fastpcp", "accaltproj", "scaledgd", "tensor"], 3e-6),
    "gnnlsm": 1.5e-3,
    "it": 5e-3,
}


@pytest.mark.parametrize("shape", [(200, 200, 10), (90, 600, 4)], ids=["square", "wide"])
@pytest.mark.parametrize("method", MAX_ERRORS)
def test_random_outliers_with_default_options(method, shape):
    problem = make_planted_problem(*shape, seed=1)
    result = rs.decompose(problem.X, method)
    assert result.converged
    assert compute_relative_error(result.low_rank, problem.low_rank) < MAX_ERRORS[method]
    assert compute_relative_error(result.sparse, problem.sparse) < 10 * MAX_ERRORS[method]
    np.testing.assert_allclose(
        result.low_rank + result.sparse + result.noise, problem.X, atol=1e-12
    )


@pytest.mark.parametrize("size", [1, 150])
@pytest.mark.parametrize("method", ["auto", "pcp", "fastpcp", "accaltproj", "scaledgd", "godec"])
def test_small_and_large_outliers(method, size):
    problem = make_planted_problem(size=size)
    result = rs.decompose(problem.X, method)
    assert result.rank == 10
    assert compute_relative_error(result.low_rank, problem.low_rank) < (
        1e-3 if method == "godec" else 1e-5
    )


@pytest.mark.parametrize("method", ["auto", "pcp", "ialm", "ealm", "apg", "gnrpca", "fastpcp"])
def test_missing_entries_are_imputed(method):
    problem = make_planted_problem(missing=0.2)
    result = rs.decompose(problem.X, method)
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-5
    assert not result.sparse[np.isnan(problem.X)].any()


@pytest.mark.parametrize("method", ["auto", "pcp"])
def test_sparse_part_is_exactly_zero_at_inliers(method):
    problem = make_planted_problem()
    actual = rs.decompose(problem.X, method).sparse != 0
    assert not actual[problem.sparse == 0].any()
    assert actual[abs(problem.sparse) > 1e-3].all()


@pytest.mark.parametrize("penalty", [*PENALTIES, lambda u: np.arctan(u)])
def test_nonconvex_penalties_recover_where_pcp_fails(penalty):
    problem = make_planted_problem(256, 30, 3, outliers=0.15)
    assert compute_relative_error(rs.decompose(problem.X, "pcp").low_rank, problem.low_rank) > 1e-3
    assert (
        compute_relative_error(
            rs.decompose(problem.X, "gnrpca", penalty=penalty).low_rank, problem.low_rank
        )
        < 2e-5
    )


@pytest.mark.parametrize("method", ["auto", "pcp", "gnrpca", "sqrt"])
def test_complex_data(method):
    problem, phases = make_planted_problem(100, 80, 4), np.exp(1j * np.arange(80))
    assert (
        compute_relative_error(
            rs.decompose(problem.X * phases, method).low_rank, problem.low_rank * phases
        )
        < 1e-5
    )


def test_nonnegative_low_rank():
    rng = np.random.default_rng(0)
    low_rank = np.maximum(rng.normal(size=(120, 4)), 0) @ np.maximum(rng.normal(size=(4, 100)), 0)
    result = rs.decompose(low_rank + make_planted_problem(120, 100).sparse, "pcp", nonnegative=True)
    assert result.low_rank.min() >= 0
    assert compute_relative_error(result.low_rank, low_rank) < 1e-5


@pytest.mark.parametrize(("method", "options"), [("stable", {"noise": 0.01}), ("sqrt", {})])
def test_dense_noise_is_assigned_to_noise_part(method, options):
    problem = make_planted_problem(noise=0.01)
    result = rs.decompose(problem.X, method, **options)
    assert compute_relative_error(result.low_rank, problem.low_rank) < 0.012
    assert 0.005 < result.noise.std() < 0.015


@pytest.mark.parametrize("shape", [(200, 150), (150, 300)])
def test_outlier_pursuit_flags_entire_samples(shape):
    clean = make_planted_problem(*shape, rank=5).low_rank
    X = clean.copy()
    X[:12] = np.random.default_rng(1).normal(size=(12, shape[1]))
    result = rs.decompose(X, "outlier_pursuit")
    assert np.flatnonzero(result.scores).tolist() == list(range(12))
    assert compute_relative_error(result.low_rank[12:], clean[12:]) < 1e-5


@pytest.mark.parametrize("transposed", [False, True])
def test_linf1_recovers_corrupt_samples(transposed):
    clean = make_planted_problem(*((120, 200) if transposed else (200, 120)), rank=5).low_rank
    X = clean.copy()
    X[:12] += np.random.default_rng(1).choice([-10, 10], (12, X.shape[1]))
    assert (
        compute_relative_error(rs.decompose(X, "linf1", radius=120, rank=5).low_rank, clean) < 6e-5
    )


def test_linf1_estimates_its_radius():
    problem = make_planted_problem(100, 80, 3, outliers=0.002)
    radius = rs.decompose(problem.X, "linf1").settings["radius"]
    assert radius == pytest.approx(abs(problem.sparse).max(axis=1).sum(), rel=1e-4)


def test_lsd_recovers_contiguous_objects_where_pcp_fails():
    rng = np.random.default_rng(0)
    clean = make_planted_problem().low_rank.reshape(200, 10, 20)
    X = clean.copy()
    for frame, i, j in zip(X, rng.integers(0, 7, 200), rng.integers(0, 16, 200), strict=True):
        frame[i : i + 4, j : j + 5] += rng.choice([-10, 10])
    assert compute_relative_error(rs.decompose(X, "lsd").low_rank, clean) < 1e-5
    assert compute_relative_error(rs.decompose(X, "pcp").low_rank, clean) > 0.05


@pytest.mark.parametrize("method", ["mamr", "rmamr"])
def test_zero_weights_on_half_of_outliers(method):
    problem = make_planted_problem(90, 600, 4)
    is_masked = (problem.sparse != 0) & (np.random.default_rng(0).random(problem.X.shape) < 0.5)
    assert (
        compute_relative_error(
            rs.decompose(problem.X, method, weights=~is_masked).low_rank, problem.low_rank
        )
        < 3e-6
    )


def test_mamr_excludes_slow_object_from_background():
    rng = np.random.default_rng(0)
    clean = np.broadcast_to(rng.uniform(50, 150, (16, 40)), (90, 16, 40))
    X = clean + rng.normal(size=clean.shape)
    for k, frame in enumerate(X):
        frame[5:9, k // 3 : k // 3 + 8] = 255
    errors = {
        m: compute_relative_error(rs.decompose(X, m).low_rank, clean)
        for m in ("mamr", "rmamr", "pcp")
    }
    assert max(errors["mamr"], errors["rmamr"]) < min(0.004, 0.7 * errors["pcp"])


@pytest.mark.parametrize("shape", [(50, 50, 20), (40, 70, 7)])
def test_tensor_recovers_low_tubal_rank(shape):
    X, low_rank = make_planted_tensor(*shape, rank=3)
    result = rs.decompose(X, "tensor")
    assert (result.rank, result.converged) == (3, True)
    assert compute_relative_error(result.low_rank, low_rank) < 6e-6


def test_godec_with_no_outliers_is_the_truncated_svd():
    X = make_planted_problem(60, 50, 3, outliers=0, noise=0.1).X
    u, s, vt = np.linalg.svd(X, full_matrices=False)
    result = rs.decompose(X, "godec", rank=3, outliers=0)
    assert compute_relative_error(result.low_rank, (u[:, :3] * s[:3]) @ vt[:3]) < 1e-6


def test_godec_selects_exact_outlier_fraction():
    result = rs.decompose(
        make_planted_problem(600, 100, 3, noise=0.1).X, "godec", rank=3, outliers=0.05
    )
    assert np.count_nonzero(result.sparse) == 3000


@pytest.mark.parametrize("method", ["pcp", "gnrpca", "godec"])
def test_batch_recovers_each_group_at_its_own_scale(method):
    from ranksplit.decomposition import compute_low_rank_batch

    problems = [make_planted_problem(32, 36, 1, outliers=0.03, seed=seed) for seed in range(5)]
    scales = 10.0 ** np.arange(5)[:, None, None]
    actual = (
        compute_low_rank_batch(np.stack([problem.X for problem in problems]) * scales, method)
        / scales
    )
    assert (
        max(
            compute_relative_error(low_rank, problem.low_rank)
            for low_rank, problem in zip(actual, problems, strict=True)
        )
        < 1e-4
    )


def test_ialm_holds_mu_while_basis_is_saturated():
    problem = make_planted_problem(500, 500, 75, seed=77)
    assert compute_relative_error(rs.decompose(problem.X, "ialm").low_rank, problem.low_rank) < 1e-6


def test_wide_table_is_initialized_from_column_subset():
    problem = make_planted_problem(40, 7000, 2, outliers=0.03)
    assert compute_relative_error(rs.RobustPCA().fit(problem.X).low_rank_, problem.low_rank) < 1e-6


def test_tall_table_with_heteroscedastic_noise():
    problem = make_planted_problem(30_000, 10, 1, outliers=0.02, noise=np.geomspace(0.003, 0.1, 10))
    result = rs.decompose(problem.X)
    assert compute_relative_error(result.low_rank, problem.low_rank) < 0.02
    assert result.rank == 1
