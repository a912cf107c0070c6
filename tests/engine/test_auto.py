"""The default method needs no tuning."""

import numpy as np
import pytest
from problems import compute_oracle_error, compute_relative_error, make_planted_problem

import ranksplit as rs


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("noise", [0.001, 0.03, 0.3])
@pytest.mark.parametrize("shape", [(200, 200, 10), (60, 900, 3)])
def test_noise_gives_the_true_rank_and_nearly_the_error_of_an_oracle(shape, noise, missing):
    problem = make_planted_problem(*shape, outliers=0.2, noise=noise, missing=missing)
    result = rs.decompose(problem.X)
    assert (result.rank, result.converged) == (shape[2], True)
    limit = (1.5 if missing else 1.25) * compute_oracle_error(problem, shape[2])
    assert compute_relative_error(result.low_rank, problem.low_rank) < limit
    assert result.settings["noise"] == pytest.approx(noise, rel=0.15)
    assert np.mean(result.sparse[problem.sparse == 0] != 0) < 0.002


@pytest.mark.parametrize(
    "hard", [(256, 30, 3, 0.15), (100, 100, 20, 0.25, 3), (200, 200, 5, 0.45, 1)], ids=str
)
def test_exact_splits_beyond_pcp(hard):
    problem = make_planted_problem(*hard, seed=1)
    result = rs.decompose(problem.X)
    assert result.rank == hard[2]
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-5


def test_a_column_that_settles_wrongly_at_a_high_rank_is_freed():
    problem = make_planted_problem(100, 100, 20, 0.25)
    assert compute_relative_error(rs.decompose(problem.X).low_rank, problem.low_rank) < 1e-5


def test_a_rank_over_half_of_the_columns_with_few_outliers():
    problem = make_planted_problem(120, 50, 30, 0.005)
    result = rs.decompose(problem.X)
    assert result.rank == 30
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-5


def test_strong_noise_with_gaps_needs_one_start():
    assert rs.decompose(make_planted_problem(outliers=0.2, noise=0.3, missing=0.2).X).n_iter < 30


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("kind", ["one-sided", "block"])
def test_outliers_that_look_like_a_component(kind, noise):
    problem, rng = (
        make_planted_problem(200, 80, 4, outliers=0, noise=noise),
        np.random.default_rng(1),
    )
    X = problem.X
    if kind == "block":
        X[20:60, 10:30] = rng.uniform(0, 10, (40, 20))
    else:
        X += (rng.random(X.shape) < 0.3) * rng.uniform(3, 10, X.shape)
    result = rs.decompose(X)
    assert result.rank == 4
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-5 + noise / 2


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("shape", [(200, 50), (40, 80), (30, 1200)])
def test_samples_that_are_wholly_outliers_score_highest(shape, noise):
    X = make_planted_problem(*shape, 3, outliers=0, noise=noise).X
    X[:2] = np.random.default_rng(1).normal(0, 5, X[:2].shape)
    result = rs.decompose(X)
    assert result.rank == 3
    assert result.scores[:2].min() > 20 * result.scores[2:].max()


@pytest.mark.parametrize("shape", [(36, 31), (12, 31)])
def test_a_constant_feature_is_no_outlier(shape):
    X = make_planted_problem(*shape, 1, outliers=0).X
    X[:, 4] = 3
    assert compute_relative_error(rs.decompose(X).low_rank, X) < 1e-5


def test_weak_components_are_found():
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(150, 4)), rng.normal(size=(4, 120))
    low_rank = (left * [1, 1e-1, 1e-2, 1e-4]) @ right
    result = rs.decompose(low_rank + make_planted_problem(150, 120).sparse)
    assert result.rank == 4
    assert compute_relative_error(result.low_rank, low_rank) < 1e-6


def test_pure_noise_has_no_low_rank_part():
    assert rs.decompose(np.random.default_rng(0).normal(size=(150, 100))).rank == 0


def test_uneven_noise_gives_the_true_rank():
    problem = make_planted_problem(1000, 40, 3, outliers=0.05, noise=0.02)
    X = problem.X + problem.noise * np.geomspace(1, 25, 40)
    result = rs.decompose(X)
    assert result.rank == 3
    assert np.mean(result.sparse[problem.sparse == 0] != 0) < 0.01


def test_sparse_counts_are_not_taken_for_an_exact_split():
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.7, size=(1000, 3)) @ rng.gamma(0.7, size=(3, 100))
    result = rs.decompose(rng.poisson(0.3 * rates / rates.mean()))
    assert result.rank == 3
    assert np.mean(result.sparse != 0) < 0.01


@pytest.mark.parametrize("method", ["auto", "pcp", "ialm", "gnrpca", "fastpcp"])
class TestHostileMagnitudes:
    problem = make_planted_problem(120, 90, 4)

    @pytest.mark.parametrize("offset", ["one", "by column", "by row"])
    def test_an_offset_of_1e8(self, method, offset):
        shape = {"one": (1, 1), "by column": (1, 90), "by row": (120, 1)}[offset]
        shift = 1e8 * np.random.default_rng(0).uniform(1, 2, shape)
        result = rs.decompose(self.problem.X + shift, method)
        assert (result.converged, result.rank) == (True, 5)
        assert compute_relative_error(result.low_rank - shift, self.problem.low_rank) < 1e-4

    def test_outliers_of_1e9(self, method):
        result = rs.decompose(self.problem.low_rank + 1e8 * self.problem.sparse, method)
        assert (result.converged, result.rank) == (True, 4)
        assert compute_relative_error(result.low_rank, self.problem.low_rank) < 1e-5

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_a_fill_value_of_1e37(self, method, dtype):
        X = self.problem.X.astype(dtype)
        X[5, 7] = X[50:60, 3] = 1e37
        result = rs.decompose(X, method)
        assert (result.converged, result.rank) == (True, 4)
        assert compute_relative_error(result.low_rank, self.problem.low_rank) < (
            1e-3 if dtype is np.float32 else 1e-5
        )
        assert result.sparse[5, 7] == pytest.approx(1e37)


@pytest.mark.parametrize("method", ["auto", "pcp"])
def test_large_entries_of_the_low_rank_part_are_not_clipped(method):
    rng = np.random.default_rng(0)
    low_rank = np.outer(rng.lognormal(sigma=1.3, size=300), rng.lognormal(sigma=1.3, size=300))
    assert low_rank.max() > 500 * np.median(low_rank)
    result = rs.decompose(low_rank, method, **({"lam": 0.5} if method == "pcp" else {}))
    assert compute_relative_error(result.low_rank, low_rank) < 1e-5


def test_eight_columns_without_noise():
    problem = make_planted_problem(2000, 8, 2, outliers=0.02)
    result = rs.decompose(problem.X)
    assert result.rank == 2
    assert np.mean(abs(result.low_rank - problem.low_rank).max(axis=1) > 1e-4) < 0.002


@pytest.mark.parametrize("method", ["auto", "pcp"])
@pytest.mark.parametrize("offset", [0, 2000])
def test_a_whole_sample_and_a_whole_feature_of_fill_values(method, offset):
    problem = make_planted_problem(120, 90, 3)
    X = problem.X + offset
    X[0] = X[:, 0] = 1e37
    result = rs.decompose(X, method)
    assert result.converged
    assert compute_relative_error(result.low_rank[1:, 1:] - offset, problem.low_rank[1:, 1:]) < 1e-3
    assert result.sparse[0, 5] == pytest.approx(1e37)


@pytest.mark.parametrize("method", ["auto", "pcp"])
@pytest.mark.parametrize("floor", ["tails", "rounding"])
def test_a_signal_on_a_background_of_nearly_zero_is_no_outlier(method, floor):
    bump = np.exp(-(np.linspace(-9, 9, 150) ** 2) / 8) if floor == "tails" else np.arange(150) < 90
    low_rank = np.outer(bump * np.linspace(1, 2, 150), bump * np.linspace(3, 4, 150))
    if floor == "rounding":
        low_rank += 1e-17 * np.random.default_rng(0).normal(size=low_rank.shape)
    result = rs.decompose(low_rank, method, **({"lam": 0.3} if method == "pcp" else {}))
    assert result.converged
    assert compute_relative_error(result.low_rank, low_rank) < 1e-5


def test_a_high_rank_in_a_large_matrix():
    problem = make_planted_problem(520, 520, 105)
    result = rs.decompose(problem.X)
    assert result.rank == 105
    assert compute_relative_error(result.low_rank, problem.low_rank) < 1e-5
