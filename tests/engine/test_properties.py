"""Invariants of `decompose`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from problems import compute_relative_error, make_planted_problem
from stress_problems import classify_result, make_problem

import ranksplit as rs
from ranksplit.decomposition import METHODS

X = make_planted_problem(60, 45, 2, outliers=0.05).X
FEW_EXAMPLES = settings(max_examples=25, derandomize=True, deadline=None, database=None)
IGNORE_NONCONVERGENCE = pytest.mark.filterwarnings("ignore::ranksplit.ConvergenceWarning")


@pytest.mark.parametrize("method", METHODS)
def test_scaling_commutes_at_any_scale(method):
    baseline = rs.decompose(X, method)
    for scale in (1e-300, 7.0, 1e306):
        scaled = rs.decompose(scale * X, method)
        assert compute_relative_error(scaled.low_rank / scale, baseline.low_rank) < 1e-5
        assert compute_relative_error(scaled.sparse / scale, baseline.sparse) < 1e-5


@pytest.mark.parametrize("scale", [1e-36, 1e37])
def test_single_precision_at_extreme_magnitudes(scale):
    result = rs.decompose((scale * X).astype(np.float32))
    assert result.low_rank.dtype == np.float32
    assert (
        compute_relative_error(result.low_rank.astype(float) / scale, rs.decompose(X).low_rank)
        < 1e-4
    )


@pytest.mark.parametrize("method", ["auto", "pcp", "ialm", "sqrt", "gnrpca"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_transposing_and_permuting_commute(method, noise):
    data, rng = make_planted_problem(60, 45, 2, noise=noise).X, np.random.default_rng(0)
    baseline, order = rs.decompose(data, method).low_rank, np.ix_(*map(rng.permutation, data.shape))
    assert compute_relative_error(rs.decompose(data.T, method).low_rank.T, baseline) < 1e-6
    assert (
        compute_relative_error(rs.decompose(data[order], method).low_rank, baseline[order]) < 1e-3
    )


@pytest.mark.parametrize("method", METHODS)
def test_methods_are_deterministic_and_permutation_equivariant(method):
    data, rng = X.copy(), np.random.default_rng(0)
    baseline, order = rs.decompose(data, method).low_rank, np.ix_(*map(rng.permutation, X.shape))
    assert np.array_equal(data, X)
    assert np.array_equal(rs.decompose(data, method).low_rank, baseline)
    # Three methods use neighboring entries; for `linf1`, any L within the radius is optimal.
    if method not in ("lsd", "mamr", "rmamr", "linf1"):
        assert (
            compute_relative_error(rs.decompose(data[order], method).low_rank, baseline[order])
            < 1e-3
        )


@pytest.mark.parametrize("shape", [(60, 45), (1400, 50)])
def test_views_and_read_only_arrays_are_accepted_and_unmodified(shape):
    data = make_planted_problem(*shape, 2).X
    baseline = rs.decompose(data).low_rank
    for view in (
        np.asfortranarray(data),
        np.repeat(data, 2, 1)[:, ::2],
        data[::-1].copy()[::-1],
        data.astype(">f8"),
    ):
        view.flags.writeable = False
        assert compute_relative_error(rs.decompose(view).low_rank, baseline) < 1e-9
    assert data.flags.writeable
    assert np.array_equal(data, make_planted_problem(*shape, 2).X)


def test_result_is_frozen_and_does_not_alias_its_input():
    data = X.copy()
    result = rs.decompose(data)
    data[:] = 0
    np.testing.assert_allclose(result.low_rank + result.sparse + result.noise, X, atol=1e-12)
    with pytest.raises(AttributeError):
        result.rank = 1


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("data", [X, X.T, X + 1e7], ids=["tall", "wide", "offset"])
def test_the_factors_are_the_svd_of_the_low_rank_part(data, standardize):
    result = rs.decompose(data, standardize=standardize)
    factors, rank = result.factors, result.rank
    assert (
        compute_relative_error((factors.left * factors.values) @ factors.right, result.low_rank)
        < 1e-12
    )
    np.testing.assert_allclose(factors.left.T @ factors.left, np.eye(rank), atol=1e-8)
    np.testing.assert_allclose(factors.right @ factors.right.T, np.eye(rank), atol=1e-8)


@IGNORE_NONCONVERGENCE
@pytest.mark.parametrize("method", METHODS)
@FEW_EXAMPLES
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=3, min_side=2, max_side=6),
        elements=st.sampled_from([0, 1, -1, 0.3, 1e-9, 5e8]),
    )
)
def test_degenerate_data_gives_finite_parts_that_sum_to_the_input(method, data):
    result = rs.decompose(data, method, max_iter=40)
    parts = result.low_rank, result.sparse, result.noise
    assert all(part.shape == data.shape and np.isfinite(part).all() for part in parts)
    np.testing.assert_allclose(sum(parts), data, atol=1e-12 * abs(data).max())


@FEW_EXAMPLES
@given(st.integers(0, 2**31), st.integers(10, 50), st.integers(10, 50), st.sampled_from([0, 0.1]))
def test_duality_gap_bounds_the_objective(seed, m, n, noise):
    problem, lam = make_planted_problem(m, n, 2, noise=noise, seed=seed), 1 / np.sqrt(max(m, n))

    def compute_objective(low_rank):
        return np.linalg.norm(low_rank, "nuc") + lam * abs(problem.X - low_rank).sum()

    result = rs.decompose(problem.X, "pcp")
    alternatives = (
        problem.low_rank,
        rs.decompose(problem.X, "pcp", gap_tol=1e-6, max_iter=10**4).low_rank,
    )
    assert result.converged
    assert compute_objective(result.low_rank) * (1 - result.gap) <= min(
        map(compute_objective, alternatives)
    ) * (1 + 1e-7)


@pytest.mark.parametrize("method", ["pcp", "auto"])
@pytest.mark.parametrize("seed", [*range(10), 31, 54, 92, 175])
def test_stress_problems_cause_no_false_convergence(seed, method):
    problem = make_problem(seed)
    result = rs.decompose(problem.X, method)
    assert result.converged
    assert classify_result(problem, result) != "false convergence"


@pytest.mark.parametrize(("method", "options"), [("pcp", {}), ("fastpcp", {"rank": 5})])
def test_warm_start_converges_in_fewer_iterations(method, options):
    data = make_planted_problem(300, 100, 5, noise=0.05, missing=0.1).X
    cold = rs.decompose(data, method, **options)
    warm = rs.decompose(data, method, start=cold.low_rank, **options)
    assert warm.converged
    assert warm.n_iter < cold.n_iter
    assert compute_relative_error(warm.low_rank, cold.low_rank) < 5e-3
