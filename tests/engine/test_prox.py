"""Proximal operators and projections, compared with brute-force solutions."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import ranksplit as rs
from ranksplit.prox.penalties import PENALTIES, ProximalMap
from ranksplit.solvers.window_norm import compute_l1_threshold

SEARCH_OPTIONS = [
    {},
    {"method": "sra"},
    {"method": "steffensen"},
    {"method": "steffensen", "initial_point": False, "pruning": False},
]


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("weight", [0.01, 0.5, 3, 300])
def test_proximal_map_minimizes_the_cost_on_a_grid(name, weight):
    penalty, scale = PENALTIES[name], 2.0
    t = np.geomspace(1e-3, 1e3, 300)[:, None]

    def compute_cost(x):
        return weight * scale * penalty(x / scale) + (x - t) ** 2 / 2

    shrunk = t - ProximalMap(penalty, scale).tabulate(weight).compute_residual(t, t, 1.0)
    min_cost = compute_cost(t * np.linspace(0, 1, 5001)).min(axis=1, keepdims=True)
    # The table interpolates across the second discontinuity of capped l1, within one cell.
    assert np.count_nonzero(compute_cost(shrunk) > min_cost * (1 + 1e-3)) <= (name == "capped_l1")


def test_the_sorting_network_gives_the_l1_threshold():
    values = np.random.default_rng(0).normal(size=(9, 5000)) * np.geomspace(0.01, 3, 5000)
    remainder = np.maximum(abs(values) - compute_l1_threshold(tuple(values)), 0).sum(axis=0)
    np.testing.assert_allclose(remainder, np.minimum(abs(values).sum(axis=0), 1))


@pytest.mark.parametrize("options", SEARCH_OPTIONS)
def test_projection_matches_cvxpy(options):
    B, Y = np.random.default_rng(0).normal(size=(12, 7)), cp.Variable((12, 7))
    cp.Problem(cp.Minimize(cp.sum_squares(Y - B)), [cp.sum(cp.max(cp.abs(Y), axis=1)) <= 4]).solve(
        cp.CLARABEL
    )
    projected, n_iter = rs.project_linf1(B, 4, return_n_iter=True, **options)
    np.testing.assert_allclose(projected, Y.value, atol=1e-3)
    assert np.linalg.norm(projected - B) <= np.linalg.norm(Y.value - B) + 1e-7
    assert 0 < n_iter < 50


@pytest.mark.parametrize("options", SEARCH_OPTIONS)
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.integers(-4, 4)),
    st.sampled_from([0, 1e-14, 1e-4, 0.3, 0.9, 1, 2]),
    st.sampled_from([1e-200, 1, 1e200]),
)
def test_the_projection_meets_its_optimality_conditions(options, B, fraction, scale):
    norm = abs(B).max(axis=1).sum()
    projected = rs.project_linf1(B * scale, fraction * norm * scale, **options) / scale
    caps, row_residuals = abs(projected).max(axis=1), abs(B - projected).sum(axis=1)
    assert caps.sum() == pytest.approx(min(fraction, 1) * norm, rel=1e-12, abs=0)
    np.testing.assert_allclose(projected, np.clip(B, -caps[:, None], caps[:, None]), atol=1e-12)
    np.testing.assert_allclose(row_residuals[caps > 1e-9], row_residuals.max(), atol=1e-8)


def test_large_projection_supports_every_dtype():
    B = np.random.default_rng(0).integers(-99, 99, (3000, 200))
    exact = rs.project_linf1(B, 1e5, "sra")
    for dtype in (int, np.float32, complex):
        np.testing.assert_allclose(rs.project_linf1(B.astype(dtype), 1e5), exact, atol=1e-4)


@pytest.mark.parametrize(
    ("B", "radius", "message"),
    [
        ([[1, np.nan]], 1, r"B\[0, 1\]=nan; expected a finite value"),
        ([1, 2], 1, "shape"),
        ([[1]], -1, "radius"),
    ],
)
def test_invalid_projection_input_raises(B, radius, message):
    with pytest.raises(ValueError, match=message):
        rs.project_linf1(B, radius)
