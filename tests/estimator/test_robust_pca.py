import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import compute_relative_error
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from ranksplit.estimator import RobustPCA


def make_table(m=80, n=60, rank=2, noise=0.0):
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n))
    sparse = rng.choice([-10.0, 0, 10], (m, n), p=[0.01, 0.98, 0.01])
    return rng.normal(low_rank + sparse, noise), low_rank, sparse


def compute_subspace_sine(components, rows):
    """Return the sine of the largest angle between the components and the span of the rows."""
    expected = np.linalg.svd(rows, full_matrices=False)[2][: len(components)]
    return np.linalg.norm(expected - expected @ components.T @ components, 2)


@parametrize_with_checks([RobustPCA()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_missing_values_are_imputed_and_not_flagged():
    X, low_rank, sparse = make_table()
    missing = np.arange(X.size).reshape(X.shape) % 11 == 0
    X[missing] = np.nan
    pca = RobustPCA()
    assert pca.fit_transform(X).shape == (80, 2)
    assert compute_relative_error(pca.low_rank_, low_rank) < 1e-5
    assert_allclose(pca.sparse_, sparse * ~missing, atol=1e-4)
    assert np.array_equal(np.isnan(X), missing)


def test_outliers_in_new_rows_do_not_affect_scores():
    X, low_rank, _ = make_table()
    pca = RobustPCA().fit(X[:60])
    scores = pca.transform(X[60:])
    assert compute_relative_error(pca.inverse_transform(scores), low_rank[60:]) < 1e-5
    reference = (X[60:] - pca.center_) @ pca.components_.T
    assert compute_relative_error(pca.inverse_transform(reference), low_rank[60:]) > 0.05


@pytest.mark.parametrize("n", [8, 60])
def test_scores_do_not_depend_on_the_batch(n):
    X, _, _ = make_table(200, n, noise=0.1)
    pca = RobustPCA().fit(X)
    X[::3, :3] += 7
    single_row_scores = np.vstack([pca.transform(row[None]) for row in X[:40]])
    assert_allclose(single_row_scores, pca.transform(X)[:40], atol=1e-8)


def test_anomalous_row_has_lowest_score():
    X, _, _ = make_table()
    X[5] = np.random.default_rng(1).normal(0, 10, 60)
    assert RobustPCA().fit(X).score_samples(X).argmin() == 5


def test_agrees_with_standard_pca_on_clean_data():
    X, _, sparse = make_table(500, 30, 3, noise=0.05)
    pca, reference = RobustPCA().fit(X + 5), PCA(3).fit(X + 5 - sparse)
    assert_allclose(abs(pca.components_ @ reference.components_.T), np.eye(3), atol=0.01)
    for name in "mean_", "singular_values_", "explained_variance_", "explained_variance_ratio_":
        assert_allclose(getattr(pca, name), getattr(reference, name), rtol=0.01)
    assert_allclose(pca.singular_values_, np.linalg.svd(pca.low_rank_ - pca.center_)[1][:3])
    assert_allclose(pca.noise_, 0.05, rtol=0.25)


def test_fewer_components_are_the_leading_ones():
    X, low_rank, _ = make_table(300, 20, 4)
    pca = RobustPCA(2, standardize=False).fit(X)
    assert_allclose(abs(pca.components_), abs(PCA(2).fit(low_rank).components_), atol=1e-5)


def test_components_beyond_rank_are_orthonormal():
    X, low_rank, _ = make_table()
    pca = RobustPCA(5).fit(X)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(5), atol=1e-10)
    assert compute_relative_error(pca.low_rank_, low_rank) < 1e-4


@pytest.mark.parametrize("n_components", [None, 2])
def test_result_is_equivariant_to_column_scaling(n_components):
    X, _, _ = make_table(200, 12, 3, noise=0.1)
    units = np.geomspace(1e-3, 1e3, 12)
    first, second = RobustPCA(n_components).fit(X), RobustPCA(n_components).fit(X * units)
    assert_allclose(second.low_rank_ / units, first.low_rank_, atol=1e-5)
    assert np.array_equal(first.sparse_ != 0, second.sparse_ != 0)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scales(scale):
    X, low_rank, _ = make_table()
    assert compute_relative_error(RobustPCA().fit(X * scale).low_rank_ / scale, low_rank) < 1e-5


def test_empty_rows_and_columns_stay_missing():
    X, low_rank, _ = make_table()
    X[3] = X[:, 7] = low_rank[3] = low_rank[:, 7] = np.nan
    pca = RobustPCA().fit(X)
    assert_allclose(pca.low_rank_, low_rank, atol=1e-4)
    assert np.flatnonzero(np.isnan(pca.score_samples(X))).tolist() == [3]


def test_rarely_observed_column_is_fitted():
    X, low_rank, _ = make_table(40_000, 40)
    X[np.arange(len(X)) % 4000 > 0, 0] = np.nan
    assert compute_relative_error(RobustPCA().fit(X).low_rank_[:, 0], low_rank[:, 0]) < 1e-4


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_constant_data(value):
    pca = RobustPCA().fit(np.full((12, 5), value))
    assert_allclose(pca.low_rank_, value, atol=1e-9)
    assert not pca.sparse_.any()


def test_sparse_masked_and_float32_inputs():
    X, low_rank, _ = make_table()
    assert (
        compute_relative_error(RobustPCA().fit(scipy.sparse.csr_array(X)).low_rank_, low_rank)
        < 1e-5
    )
    masked = np.ma.array(X + 1e-2 * (X > 0.5), mask=X > 0.5)
    assert compute_relative_error(RobustPCA().fit(masked).low_rank_, low_rank) < 1e-5
    single = RobustPCA().fit(X.astype("float32"))
    assert single.low_rank_.dtype == np.float32
    assert single.n_components_ == 2


def test_pipeline_keeps_labels_and_survives_pickling():
    X, low_rank, _ = make_table()
    frame = pd.DataFrame(X, index=range(100, 180)).add_prefix("c").astype("Float64")
    frame.iloc[0, 0] = pd.NA
    pipeline = clone(make_pipeline(RobustPCA(), LinearRegression())).set_output(transform="pandas")
    pipeline = pickle.loads(pickle.dumps(pipeline.fit(frame, low_rank[:, 0])))
    assert_allclose(pipeline.predict(frame), low_rank[:, 0], atol=1e-4)
    scores = pipeline[0].transform(frame)
    assert list(scores.columns) == ["robustpca0", "robustpca1"]
    assert scores.index.equals(frame.index)
    assert pipeline[0].low_rank_.columns.equals(frame.columns)


@pytest.mark.parametrize("batch_count", [8, 80])
def test_partial_fit_finds_the_components(batch_count):
    X, low_rank, _ = make_table()
    pca = RobustPCA()
    for batch in np.array_split(X, batch_count):
        pca.partial_fit(batch)
    assert pca.components_.shape == (2, 60)
    assert pca.n_samples_seen_ == 80
    assert compute_relative_error(pca.inverse_transform(pca.transform(X)), low_rank) < 1e-5


@pytest.mark.parametrize("abrupt", [False, True])
def test_partial_fit_tracks_drift_in_constant_memory(abrupt):
    rng = np.random.default_rng(0)
    start, end = rng.normal(size=(2, 2, 30))
    pca, sizes = RobustPCA(2, window=200), []
    for progress in np.linspace(0, 1, 60):
        rotation = np.pi / 2 * (progress > 0.8 if abrupt else progress)
        basis = np.cos(rotation) * start + np.sin(rotation) * end
        rows = rng.normal(rng.normal(size=(50, 2)) @ basis, 0.05)
        pca.partial_fit(rows + 10 * (rng.random(rows.shape) < 0.05))
        sizes.append(len(pickle.dumps(pca)))
    assert (
        compute_subspace_sine(pca.components_, end)
        < (0.02 if abrupt else 0.15)
        < 0.8
        < compute_subspace_sine(pca.components_, start)
    )
    assert max(sizes[30:]) < 1.1 * max(sizes[:30])


def test_invalid_input_raises_descriptive_error():
    X, _, _ = make_table()
    with pytest.raises(ValueError, match="n_components=61 exceeds n_features=60"):
        RobustPCA(61).fit(X)
    with pytest.raises(ValueError, match="every entry"):
        RobustPCA().fit(X * np.nan)
    pca = RobustPCA().fit(X)
    with pytest.raises(ValueError, match="expected n_components_=2"):
        pca.inverse_transform(X)
    with pytest.raises(ValueError, match="infinity"):
        pca.transform(np.full((1, 60), np.inf))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 1.5),
        ("standardize", "yes"),
        ("window", 1),
        ("window", None),
        ("random_state", -1),
        ("random_state", "seed"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_invalid_parameter_is_named_with_its_value(method, name, value):
    with pytest.raises(ValueError, match=f"{name}={value!r}; expected"):
        getattr(RobustPCA(**{name: value}), method)(make_table()[0])


def test_high_rank_is_not_capped():
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(200, 40)) @ rng.normal(size=(40, 60))
    assert RobustPCA().fit(rng.normal(low_rank, 0.05)).n_components_ == 40


def test_text_column_is_named():
    with pytest.raises(ValueError, match="station"):
        RobustPCA().fit(pd.DataFrame({"a": [1.0, 2, 3], "station": list("xyz")}))


def test_fill_values_do_not_reach_the_low_rank_part():
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 30))
    is_fill_value = rng.random(low_rank.shape) < 0.2
    pca = RobustPCA().fit(np.where(is_fill_value, 1e37, low_rank))
    assert_allclose(pca.low_rank_, low_rank, atol=1e-4)
    assert np.array_equal(pca.sparse_ != 0, is_fill_value)


def test_read_only_memmap_matches_in_memory_array(tmp_path):
    X = make_table(noise=0.01)[0]
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    pca = RobustPCA().fit(mapped)
    assert type(pca.low_rank_) is type(pca.transform(mapped)) is np.ndarray
    assert_allclose(pca.low_rank_, RobustPCA().fit(X).low_rank_)


def test_tensor_input_preserves_dtype_and_may_require_grad():
    torch = pytest.importorskip("torch")
    X = make_table(noise=0.01)[0].astype("f4")
    tensor = torch.tensor(X, requires_grad=True)
    pca, reference = RobustPCA().fit(tensor), RobustPCA().fit(X)
    torch.testing.assert_close(pca.low_rank_, torch.tensor(reference.low_rank_))
    assert_allclose(pca.transform(tensor), reference.transform(X))


def test_large_column_major_input():
    X, low_rank, _ = make_table(1500, 50, noise=0.01)
    assert compute_relative_error(RobustPCA().fit(np.asfortranarray(X)).low_rank_, low_rank) < 0.01
