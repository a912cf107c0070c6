"""The default method on one problem of each development family."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from families import DEVELOPMENT_FAMILIES, compute_baseline_error, compute_error, make_problem
from scipy import stats

import ranksplit as rs

SEED = 0


@cache
def get_problem(name):
    return make_problem(DEVELOPMENT_FAMILIES[name], SEED)


@cache
def get_baseline_error(name):
    return compute_baseline_error(*get_problem(name))


@cache
def get_default_estimate(name):
    return rs.decompose(get_problem(name)[0]).low_rank


def fit_transpose(X):
    return rs.decompose(X.T).low_rank.T


def fit_permuted_rows(X):
    order = np.random.default_rng(SEED).permutation(len(X))
    return rs.decompose(X[order]).low_rank[np.argsort(order)]


def fit_dataframe(X):
    return rs.decompose(pd.DataFrame(X)).low_rank.to_numpy()


@pytest.mark.parametrize("name", DEVELOPMENT_FAMILIES)
def test_decompose_is_within_twice_the_baseline_error(name):
    _, L = get_problem(name)
    assert compute_error(get_default_estimate(name), L) <= 2 * get_baseline_error(name)


@pytest.mark.parametrize("name", DEVELOPMENT_FAMILIES)
def test_estimator_is_within_twice_the_baseline_error(name):
    X, L = get_problem(name)
    assert compute_error(rs.RobustPCA().fit(X).low_rank_, L) <= 2 * get_baseline_error(name)


@pytest.mark.parametrize("fit", [fit_transpose, fit_permuted_rows, fit_dataframe])
@pytest.mark.parametrize("name", ["noisy", "groups", "narrow", "gaps"])
def test_layouts_agree_within_the_noise(name, fit):
    X, L = get_problem(name)
    sigma = stats.median_abs_deviation(X - L, axis=None, scale="normal", nan_policy="omit")
    rms_difference = np.sqrt(np.mean((fit(X) - get_default_estimate(name)) ** 2))
    assert rms_difference <= sigma
