"""Labels, masks and dtypes of pandas, Polars, xarray and Dask containers."""

import datetime

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import ranksplit as rs

rng = np.random.default_rng(0)
X = np.outer(rng.uniform(1, 2, 40), np.arange(1.0, 9)) + rng.normal(0, 0.01, (40, 8))
X[3, 4] = 90
MASK = rng.random(X.shape) > 0.1
LIMITS = 1.2 * np.arange(1.0, 9)
NAMES, TIMES = list("abcdefgh"), pd.date_range("2024", periods=40)
FRAME = pd.DataFrame(X, TIMES, NAMES)
DATA_ARRAY = xr.DataArray(X, {"time": TIMES, "sensor": NAMES})
OPTIONS = {"mask": MASK, "weights": rng.uniform(0.5, 2, X.shape), "start": X.clip(0, 16)}


def assert_same_parts(actual, expected):
    for name in ("low_rank", "sparse", "cleaned"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-9)


@pytest.mark.parametrize("data", [FRAME, DATA_ARRAY, pl.from_pandas(FRAME)])
def test_limits_are_matched_by_column_name(data):
    limits = pd.Series([*LIMITS, 99], [*NAMES, "unused"]).iloc[::-1]
    assert_same_parts(rs.decompose(data, lod=limits), rs.decompose(data, lod=LIMITS))


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("data", [FRAME, DATA_ARRAY])
def test_dataframe_option_is_matched_by_label(data, name):
    option = pd.DataFrame(OPTIONS[name], TIMES, NAMES).iloc[::-1, ::-1]
    expected = rs.decompose(data, "pcp", **{name: OPTIONS[name]})
    assert_same_parts(rs.decompose(data, "pcp", **{name: option}), expected)


def test_data_array_option_is_matched_by_dimension_and_label():
    mask = DATA_ARRAY.copy(data=MASK)[::-1, ::-1].T
    expected = rs.decompose(X, mask=MASK)
    assert_same_parts(rs.decompose(DATA_ARRAY, mask=mask), expected)
    assert_same_parts(rs.decompose(DATA_ARRAY, mask=mask.chunk(7)), expected)
    actual = rs.decompose(DATA_ARRAY, mask=mask.sel(sensor="a"))
    assert_same_parts(actual, rs.decompose(X, mask=MASK[:, :1]))


def test_option_with_default_labels_is_matched_by_position():
    actual = rs.decompose(FRAME, mask=pd.DataFrame(MASK), lod=pd.Series(LIMITS))
    assert_same_parts(actual, rs.decompose(FRAME, mask=MASK, lod=LIMITS))


def test_missing_or_ambiguous_label_is_an_error():
    with pytest.raises(ValueError, match="lod lacks the label 'h'"):
        rs.decompose(FRAME, lod=pd.Series(LIMITS, list("abcdefgz")))
    with pytest.raises(ValueError, match="lod has duplicate labels"):
        rs.decompose(FRAME, lod=pd.Series([*LIMITS, 1], list("abcdefgha")))


@pytest.mark.parametrize("dtype", [float, int])
def test_dask_array_keeps_the_mask_of_its_chunks(dtype):
    masked = np.ma.masked_array(np.where(MASK, 100 * X, -999).astype(dtype), ~MASK)
    assert_same_parts(rs.decompose(da.from_array(masked, chunks=9)), rs.decompose(masked))


def test_masked_limit_means_no_limit():
    actual = rs.decompose(X, lod=np.ma.masked_greater(LIMITS, 5))
    assert_same_parts(actual, rs.decompose(X, lod=np.where(LIMITS > 5, np.nan, LIMITS)))


def test_polars_frame_is_treated_as_a_pandas_frame(tmp_path):
    frame = FRAME.where(MASK).assign(a=lambda frame: frame.a * 1e4)
    result = rs.decompose(pl.from_pandas(frame))
    assert_same_parts(result, rs.decompose(frame))
    assert result.settings["standardize"] and result.low_rank.columns == NAMES
    assert result.list_outliers().row(0)[:2] == (3, "e")
    result.save(tmp_path / "result.npz")
    assert rs.load(tmp_path / "result.npz").sparse.equals(result.sparse)


@pytest.mark.parametrize("package", [pd, pl])
@pytest.mark.parametrize("value", [datetime.datetime(2024, 1, 1), "text"])
def test_non_numeric_column_is_named(package, value):
    with pytest.raises(ValueError, match="column 'note'"):
        rs.decompose(package.DataFrame({"a": X[:, 0], "b": X[:, 1], "note": [value] * 40}))


def test_sparse_and_nullable_dtypes_are_read():
    mask = pd.DataFrame(MASK, TIMES, NAMES, dtype="boolean").where(MASK)
    expected = rs.decompose(FRAME, mask=MASK)
    assert_same_parts(rs.decompose(FRAME, mask=mask), expected)
    assert_same_parts(rs.decompose(FRAME, mask=pl.from_pandas(mask)), expected)
    assert_same_parts(rs.decompose(FRAME.where(MASK).astype(pd.SparseDtype(float))), expected)


def test_list_of_masked_arrays_keeps_its_masks():
    rows = list(np.ma.array(np.where(MASK, X, 0), mask=~MASK))
    assert_same_parts(rs.decompose(rows, "ialm"), rs.decompose(X, "ialm", mask=MASK))


def test_coordinates_may_be_modified_after_the_call():
    data = DATA_ARRAY.assign_coords(depth=("sensor", np.arange(8)))
    result = rs.decompose(data, "ialm")
    data.depth.values[:] = 0
    np.testing.assert_array_equal(result.low_rank.depth, np.arange(8))
