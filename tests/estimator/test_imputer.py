import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

import ranksplit as rs


@parametrize_with_checks([rs.RobustPCAImputer()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_new_rows_are_filled_and_otherwise_unchanged():
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 20))
    X = low_rank + 50 * (rng.random(low_rank.shape) < 0.03)
    is_missing = rng.random(X.shape) < 0.1
    X[is_missing] = np.nan
    frame = pd.DataFrame(X).add_prefix("c")
    imputed = rs.RobustPCAImputer().set_output(transform="pandas").fit(frame[:100]).transform(frame)
    assert imputed.columns.equals(frame.columns)
    assert_array_equal(frame.isna(), is_missing)
    assert_array_equal(imputed.to_numpy()[~is_missing], X[~is_missing])
    assert_allclose(imputed.to_numpy()[is_missing], low_rank[is_missing], atol=1e-4)


def test_empty_rows_and_columns_and_nonnegative_columns():
    x = np.linspace(0, 10, 50)
    X = np.column_stack([x, x + 20, 2 * x + 20, x - 1, x * np.nan])
    new = np.array([[np.nan, 18, 16, np.nan, np.nan], [np.nan] * 5])
    imputed = rs.RobustPCAImputer().fit(X).transform(new)
    assert_allclose(imputed, [[0, 18, 16, -3, 0], [5, 25, 30, 4, 0]], atol=0.01)
