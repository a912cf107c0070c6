"""`RobustPCA` on tables with whole outlying rows, and its selection of components."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import compute_relative_error
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import ranksplit as rs


def make_rows(rng, row_count, column_count, sigmas=(3, 2, 1)):
    """Return a low-rank table, and the same with noise of 0.1."""
    scores = rng.normal(0, sigmas, (row_count, len(sigmas)))
    low_rank = scores @ rng.normal(size=(len(sigmas), column_count)) + 5
    return low_rank, rng.normal(low_rank, 0.1)


def compute_angle(first, second):
    return np.degrees(np.arccos(min(abs(first @ second), 1)))


@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.parametrize("shape", [(400, 30), (80, 300)])
@pytest.mark.parametrize("outlier_type", ["shifted", "near", "leverage", "noisy"])
def test_components_describe_the_majority(outlier_type, shape, n_components):
    rng = np.random.default_rng(0)
    low_rank, X = make_rows(rng, *shape)
    count = len(X) // 4
    expected = PCA(3).fit(low_rank[count:])
    shift = {
        "shifted": 10 * rng.normal(size=shape[1]),
        "near": 2 * rng.normal(size=shape[1]),
        "leverage": 12 * np.sqrt(expected.explained_variance_[2]) * expected.components_[2],
        "noisy": rng.normal(0, 10, (count, shape[1])),
    }[outlier_type]
    X[:count] += shift
    X[rng.random(shape) < 0.01] += 20
    X[rng.random(shape) < 0.05] = np.nan
    pca = rs.RobustPCA(n_components).fit(X)
    assert pca.n_components_ == 3
    assert max(map(compute_angle, pca.components_, expected.components_)) < 4
    assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=0.1)
    assert_allclose(pca.center_, expected.mean_, atol=0.4)
    assert (pca.predict(X)[:count] == -1).all()
    assert compute_relative_error(pca.low_rank_[count:], low_rank[count:]) < 0.02
    if outlier_type != "noisy":
        assert compute_relative_error(pca.low_rank_[:count], low_rank[:count] + shift) < 0.02


@pytest.mark.parametrize("shape", [(300, 10), (30, 500)])
@pytest.mark.parametrize("n_components", [None, 1, 6])
def test_cutoffs_hold_for_new_rows(shape, n_components):
    rng = np.random.default_rng(1)
    _, X = make_rows(rng, shape[0] + 400, shape[1])
    training, new = X[: shape[0]], X[shape[0] :]
    training[rng.random(shape) < 0.1] = np.nan
    pca = rs.RobustPCA(n_components).fit(training)
    assert np.mean(pca.predict(new) == -1) < 0.05
    assert (pca.predict(new + rng.normal(0, 30, new.shape)) == -1).all()


def test_noisy_rows_of_a_wide_table_score_lowest():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(24, 1000))
    noise[[3, 20]] *= 4
    X = np.repeat(rng.normal(0, 2, (2, 1000)), 12, axis=0) + noise
    assert set(np.argsort(rs.RobustPCA().fit(X).score_samples(X))[:2]) == {3, 20}


def test_distances_separate_the_types_of_outlying_rows():
    rng = np.random.default_rng(0)
    low_rank, X = make_rows(rng, 200, 20)
    X[0] += 15 * (low_rank[0] - 5)
    X[1] += rng.normal(0, 0.6, 20)
    X[2] = np.nan
    frame = pd.DataFrame(X).add_prefix("c").add_prefix("$r", axis=0)
    pca = rs.RobustPCA().fit(frame)
    score, orthogonal, score_cutoff, orthogonal_cutoff = distances = pca.compute_distances(frame)
    assert score[0] > score_cutoff > score[1]
    assert orthogonal[1] > orthogonal_cutoff > orthogonal[0]
    assert np.isnan([score[2], orthogonal[2]]).all()
    expected = np.linalg.norm(pca.transform(frame) / np.sqrt(pca.explained_variance_), axis=1)
    assert np.corrcoef(score[3:], expected[3:])[0, 1] > 0.95
    assert np.array_equal(pca.predict(frame) == -1, distances.is_outlying)
    assert np.array_equal(pca.decision_function(frame) < 0, distances.is_outlying)
    axes = Figure().add_subplot()
    assert pca.plot_outlier_map(frame, ax=axes) is axes.figure
    assert {"$r0", "$r1"} <= {text.get_text() for text in axes.texts}


@pytest.mark.parametrize(("fraction", "expected"), [(0.3, 1), (0.8, 2), (0.97, 3), (0.999999, 3)])
def test_fraction_selects_the_fewest_components(fraction, expected):
    _, X = make_rows(np.random.default_rng(0), 200, 40)
    assert rs.RobustPCA(fraction).fit(X).n_components_ == expected


@pytest.mark.parametrize("shape", [(150, 12), (45, 100)])
def test_grid_search_finds_the_rank(shape):
    rng = np.random.default_rng(0)
    _, X = make_rows(rng, *shape)
    X[rng.random(shape) < 0.02] += 20
    search = GridSearchCV(rs.RobustPCA(), {"n_components": [2, 3, 4, 6]}, cv=3, refit=False)
    assert search.fit(X).best_params_ == {"n_components": 3}


def test_loadings_are_in_standardized_units():
    X = make_rows(np.random.default_rng(0), 300, 10)[1] * np.geomspace(1, 100, 10)
    pca = rs.RobustPCA()
    correlations = np.corrcoef(pca.fit_transform(X).T, X.T)[:3, 3:]
    assert_allclose(pca.loadings_ * pca.scale_ / X.std(axis=0), correlations, atol=0.05)


@pytest.mark.skipif("RANKSPLIT_DATA" not in os.environ, reason="RANKSPLIT_DATA is not set")
@pytest.mark.parametrize(
    ("name", "columns", "indices"),
    [("octane", slice(1, None), [24, 25, 35, 36, 37, 38]), ("hbk", slice(3), list(range(14)))],
)
def test_known_outliers(name, columns, indices):
    X = pd.read_csv(Path(os.environ["RANKSPLIT_DATA"], f"tables/{name}.csv")).to_numpy()[:, columns]
    pca = rs.RobustPCA(2).fit(X)
    assert np.flatnonzero(pca.predict(X) == -1).tolist() == indices
    clean = np.delete(X, indices, axis=0)
    scaler = StandardScaler().fit(clean)
    reference = PCA(2).fit(scaled := scaler.transform(clean))
    truncated = scaler.inverse_transform(reference.inverse_transform(reference.transform(scaled)))
    assert compute_angle(pca.components_[0], PCA(1).fit(truncated).components_[0]) < 2
    unscaled = rs.RobustPCA(2, standardize=False).fit(X)
    assert compute_angle(unscaled.components_[0], PCA(1).fit(clean).components_[0]) < 2
