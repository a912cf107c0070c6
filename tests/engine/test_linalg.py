"""Robust column scales, the accuracy of the sketch, and ownership of the blocks."""

import numpy as np
import pytest
from problems import make_planted_problem
from threadpoolctl import threadpool_limits

import ranksplit as rs
from ranksplit.backends import ArrayBackend
from ranksplit.linalg.statistics import MAD_TO_SIGMA, estimate_column_scales
from ranksplit.solvers.nonconvex import make_pcp_state
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.solvers.preprocessing import fit_preprocessing
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Blocks, Storage


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([1, 2, 3, 4, 1e9, np.nan], MAD_TO_SIGMA),
        ([0] * 7 + [3] * 3, 3),
        ([-7] * 10, 7),
        ([0] * 20 + [5], 5),
        ([0] * 10, 1),
        ([np.nan] * 10, 1),
    ],
    ids=["mad", "percentile", "constant", "maximum", "zeros", "missing"],
)
def test_column_scale_fallbacks(column, expected):
    assert estimate_column_scales(np.array(column, float)[:, None]).tolist() == [expected]


def test_solver_raises_after_newer_solver_overwrites_blocks():
    X, rng = make_planted_problem(30, 20, 2).X, np.random.default_rng(0)
    matrix = ObservedMatrix(X, None, abs(X).max())
    blocks = Blocks(Storage(), ArrayBackend(), X.shape)
    problem = Problem(matrix, fit_preprocessing(matrix, blocks, rng, False), blocks, rng)
    old_state, new_state = make_pcp_state(problem, 0.2), make_pcp_state(problem, 0.2)
    new_state.run_iteration(1.5)
    with pytest.raises(RuntimeError, match="newer solver"):
        old_state.run_iteration(1.5)
    with pytest.raises(RuntimeError, match="newer solver"):
        old_state.svd.get_factors()


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_identical_samples_do_not_amplify_single_precision_rounding(dtype, thread_count):
    """IALM on a full SVD takes 14 iterations on this input, and has an error of 8.4e-5."""
    background = 40 + np.indices((48, 64)).sum(axis=0)
    frames = np.stack([background] * 400).astype(dtype)
    frames[333, 10:30, 20:40] = 250
    with threadpool_limits(thread_count):
        result = rs.decompose(frames, "ialm")
    assert result.n_iter == 14
    assert abs(result.low_rank - background).max() < 2e-4
