"""Any result that `save` writes, `load` reads back with the same labels."""

import datetime
import decimal
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dateutil import relativedelta, tz

import ranksplit as rs

SAVED_DIRECTORY = Path(__file__).parents[1] / "data" / "saved"
X = np.outer(np.arange(1.0, 7), np.arange(1.0, 7))
HOLIDAYS = ["2024-03-26", "2024-04-01"]
TIMEZONES = [
    *(None, "UTC", "Europe/Paris", "dateutil/America/New_York", tz.UTC, tz.tzoffset("X", -5400)),
    *(datetime.timezone(datetime.timedelta(hours=2), name) for name in ("EET", "Lab")),
]
FREQUENCIES = [
    *("D", "90min", "W-TUE", "QE-FEB", pd.DateOffset(months=1), pd.offsets.Easter()),
    pd.DateOffset(months=1, day=1, weekday=relativedelta.MO(2)),
    pd.offsets.BusinessHour(start="08:00", end="11:00"),
    pd.offsets.CustomBusinessDay(holidays=HOLIDAYS, weekmask="Mon Tue Sat"),
    pd.offsets.CustomBusinessDay(calendar=np.busdaycalendar("1110000", HOLIDAYS)),
]
OBJECTS = [
    *(None, 1, 2.5, "é\0", b"\xff", 2**70, 1j, ("a", pd.Timestamp("2024")), uuid.UUID(int=5)),
    *(decimal.Decimal("1.10"), datetime.date(1, 1, 1), datetime.time(3), datetime.timedelta(2, 3)),
    *(pd.NaT, pd.Timestamp("2024-01-01 00:00:00.000000001", tz="Asia/Tokyo"), pd.Timedelta(1)),
    *(pd.Period("2024Q1"), pd.Interval(0, 1)),
]


def make_flat_index(rng):
    def sample_option(options):
        return options[rng.integers(len(options))]

    numbers = rng.permutation(6)
    times = pd.date_range(
        "2024-03-25 09:00",
        periods=6,
        freq=sample_option(FREQUENCIES),
        tz=sample_option(TIMEZONES),
        unit=sample_option(["s", "us", "ns"]),
    )
    nullable_dtype = sample_option(["Int8", "Float64", "string", "str", "int64[pyarrow]"])
    objects = np.fromiter((OBJECTS[n] for n in rng.permutation(len(OBJECTS))[:6]), object)
    indexes = [
        *[times] * 4,
        times[numbers].insert(2, pd.NaT)[:6],
        pd.RangeIndex(9, -9, -3),
        pd.Index(numbers, dtype=sample_option(["uint8", "float32", "complex128", "object"])),
        pd.Index([*numbers[:5].tolist(), None], dtype=nullable_dtype),
        pd.Index(objects, dtype=object, tupleize_cols=False),
        pd.period_range("2024", periods=6, freq=sample_option(["D", "2M", "Q-FEB", "h"])),
        pd.timedelta_range("1h", periods=6, freq="15min"),
        pd.IntervalIndex.from_arrays(
            times, times + pd.Timedelta("1h"), sample_option(["left", "both"])
        ),
        pd.CategoricalIndex(
            sample_option([times, numbers, pd.cut(numbers, 3)]),
            ordered=sample_option([True, False]),
        ),
    ]
    return sample_option(indexes).rename(
        sample_option([None, "name", 3, ("a", 1), pd.Timestamp("2024")])
    )


def make_index(rng):
    if rng.random() < 0.8:
        return make_flat_index(rng)
    times = pd.date_range("2024", periods=6, tz=TIMEZONES[rng.integers(len(TIMEZONES))])
    return pd.MultiIndex.from_arrays([times, rng.choice(list("ab"), 6)], names=["day", "site"])


def save_and_load(result, directory):
    result.save(directory / "result.npz")
    return rs.load(directory / "result.npz")


@pytest.mark.parametrize("seed", range(100))
def test_random_dataframe_labels_round_trip(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(X, make_index(rng), make_index(rng))
    actual = save_and_load(rs.decompose(frame, "pcp"), tmp_path).low_rank
    for actual_axis, expected_axis in zip(actual.axes, frame.axes, strict=True):
        pd.testing.assert_index_equal(actual_axis, expected_axis, exact=True, check_freq=False)
        if getattr(expected_axis, "freq", None) is not None:
            assert actual_axis.shift(3).equals(expected_axis.shift(3))


@pytest.mark.parametrize("seed", range(60))
def test_random_data_array_labels_round_trip(tmp_path, seed):
    rng = np.random.default_rng(seed)
    index, other_index = make_index(rng), make_flat_index(rng)
    coords = {"row": ("row", index, {"units": "m"})}
    if index.nlevels > 1:
        coords = xr.Coordinates.from_pandas_multiindex(index, "row")
    attrs = {"range": np.arange(2), "history": [OBJECTS[rng.integers(len(OBJECTS))]]}
    array = xr.DataArray(X, coords, ("row", "column"), "heat", attrs)
    array = array.assign_coords(extra=("column", other_index), period=pd.Period("2024Q1"))
    result = rs.decompose(array, "pcp")
    actual = save_and_load(result, tmp_path).low_rank
    names = ["row", "extra", *index.names * (index.nlevels > 1)]
    xr.testing.assert_identical(actual.drop_vars(names), result.low_rank.drop_vars(names))
    for name in names:  # assert_identical cannot compare pd.NA
        pd.testing.assert_index_equal(
            actual[name].to_index(), array[name].to_index(), exact="equiv", check_freq=False
        )
        assert actual[name].attrs == array[name].attrs


RELEASED_INDEXES = {
    "holidays": pd.bdate_range("2024-03-25", periods=6, freq="C", holidays=HOLIDAYS),
    "date_offset": pd.date_range("2024", periods=6, freq=pd.DateOffset(months=1)),
    "dateutil_zone": pd.date_range("2024", periods=6, tz="dateutil/Europe/Paris"),
}


@pytest.mark.parametrize("name", RELEASED_INDEXES)
def test_version_1_time_labels_load(name):
    actual = rs.load(SAVED_DIRECTORY / f"{name}.npz").low_rank.index
    assert [str(time) for time in actual] == [str(time) for time in RELEASED_INDEXES[name]]


def test_loaded_result_keeps_missing_and_censored_entries(tmp_path):
    rng = np.random.default_rng(0)
    values = np.outer(rng.uniform(1, 2, 40), rng.uniform(1, 2, 8)) + rng.normal(0, 0.05, (40, 8))
    values[3, 4], values[5, 6], values[7, 1] = 50, np.nan, 0
    result = rs.decompose(values, lod=1.8)
    loaded = save_and_load(result, tmp_path)
    assert loaded.cleaned[7, 1] <= 1.8
    np.testing.assert_allclose(loaded.cleaned, result.cleaned)
    np.testing.assert_allclose(loaded.anomaly_scores, result.anomaly_scores)
    np.testing.assert_allclose(loaded.list_outliers()["value"], result.list_outliers()["value"])
