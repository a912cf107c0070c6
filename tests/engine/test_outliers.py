"""`cleaned`, `list_outliers` and `anomaly_scores` of a result."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import ranksplit as rs


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(size=(120, 2)) @ rng.normal(size=(2, 30)), 0.05)
    values[7, 11] += 40
    values[90, 2] -= 10
    values[5, 6] = np.nan
    return values


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"out": {}}])
def test_cleaned_replaces_only_outliers_and_missing_entries(X, options):
    mask = np.arange(X.size).reshape(X.shape) != 100
    result = rs.decompose(X, mask=mask, **options)
    is_replaced = (result.sparse != 0) | np.isnan(X) | ~mask
    assert is_replaced[7, 11] and is_replaced.mean() < 0.01
    np.testing.assert_array_equal(result.cleaned, np.where(is_replaced, result.low_rank, X))


def test_modifying_the_input_does_not_change_the_result(X):
    expected, actual = rs.decompose(X.copy()), rs.decompose(X)
    X[:] = 0
    np.testing.assert_array_equal(actual.cleaned, expected.cleaned)
    assert actual.list_outliers().equals(expected.list_outliers())


def test_cleaned_is_clipped_to_the_detection_limit(X):
    X = X + 3
    cleaned = rs.decompose(X, lod=2).cleaned[X < 2]
    assert (cleaned.min(), cleaned.max()) == (0, 2)


def test_outliers_are_listed_by_descending_score(X):
    result = rs.decompose(X.reshape(120, 5, 6))
    table = result.list_outliers()
    assert table.columns == ["row", "column", "value", "expected", "score"]
    assert len(table) == np.count_nonzero(result.sparse)
    assert table.row(0)[:4] == pytest.approx((7, "1 5", X[7, 11], result.low_rank[7, 1, 5]))
    assert table["score"][0] == pytest.approx(40 / 0.05, rel=0.3)
    assert table["score"].is_sorted(descending=True)
    assert result.stream_parts(block_size=60).list_outliers(1).equals(table.head(1))


def test_dataframe_labels_are_kept(X):
    frame = pd.DataFrame(X, pd.date_range("2024", periods=120)).add_prefix("c")
    result = rs.decompose(frame)
    assert result.list_outliers().iloc[0, :2].tolist() == [frame.index[7], "c11"]
    assert result.cleaned.index.equals(frame.index)


@pytest.mark.parametrize("options", [{"max_count": 0}, {"column_names": ["a"]}])
def test_list_outliers_rejects_invalid_arguments(X, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rs.decompose(X).list_outliers(**options)


def test_rank_zero_result_lists_no_outliers():
    result = rs.decompose(np.zeros((6, 5)))
    assert result.list_outliers().shape == (0, 5)
    assert (result.anomaly_scores < 0).all()


def test_anomaly_scores_rank_samples_without_outliers(X):
    X[50] += 0.1 * (-1) ** np.arange(30)
    X[60] = np.nan
    scores = rs.decompose(X).anomaly_scores
    assert np.argsort(-scores)[:3].tolist() == [7, 90, 50]
    assert scores.argmin() == 60
    assert 3 <= np.count_nonzero(scores > 0) <= 6


@pytest.mark.parametrize("source", ["loaded", "streamed", "torch", "cluster"])
def test_every_storage_gives_the_same_outliers(X, source, tmp_path):
    def check_result(actual):
        np.testing.assert_allclose(np.asarray(actual.cleaned), expected.cleaned, atol=1e-4)
        np.testing.assert_allclose(np.asarray(actual.anomaly_scores), scores, rtol=1e-2)
        assert actual.list_outliers(2)["row"].to_list() == [7, 90]

    expected = rs.decompose(X, "stable", noise=0.05)
    scores = expected.anomaly_scores
    if source == "loaded":
        expected.save(tmp_path / "result.npz")
        check_result(rs.load(tmp_path / "result.npz"))
    elif source == "streamed":
        check_result(rs.decompose(X, "stable", noise=0.05, out={}).stream_parts(block_size=100))
    elif source == "torch":
        check_result(rs.decompose(pytest.importorskip("torch").asarray(X), "stable", noise=0.05))
    else:
        distributed = pytest.importorskip("distributed")
        with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
            check_result(rs.decompose(da.from_array(X), "stable", noise=0.05))
