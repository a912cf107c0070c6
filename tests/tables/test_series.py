"""`decompose_series` recovers the known parts of synthetic time series."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy.signal import lfilter

import ranksplit as rs


def make_traffic(day_count=42, noise=1.0):
    """Return noisy hourly values with a daily and a weekly cycle and a trend, and their mean."""
    hours = np.arange(24 * day_count)
    daily = 40 * np.sin(2 * np.pi * hours / 24) + 15 * np.cos(4 * np.pi * hours / 24)
    mean = 100 + 0.02 * hours + daily * np.where(hours // 24 % 7 < 5, 1, 0.6)
    index = pd.date_range("2024-01-01", periods=len(hours), freq="h")
    values = mean + noise * np.random.default_rng(0).normal(size=len(hours))
    return pd.Series(values, index, name="cars"), mean


def make_autoregressive(shape, coefficient, seed=1):
    return lfilter([1], [1, -coefficient], np.random.default_rng(seed).normal(size=shape), axis=0)


def test_spikes_are_the_only_anomalies():
    series, mean = make_traffic()
    series.iloc[[0, 300, 1007]] += [15, -12, 1e9]
    original = series.copy()
    result = rs.decompose_series(series)
    assert (result.settings["period"], result.settings["long_period"]) == (24, 168)
    assert np.flatnonzero(result.sparse).tolist() == [0, 300, 1007]
    assert abs(result.low_rank - mean).mean() < 0.5
    pd.testing.assert_series_equal(result.low_rank + result.sparse + result.noise, original)
    pd.testing.assert_series_equal(series, original)
    assert result.list_outliers()["row"].tolist() == series.index[[1007, 0, 300]].tolist()
    assert result.anomaly_scores.argmax() == result.scores.argmax() == 1007


@pytest.mark.parametrize("sensor_count", [1, 5])
@pytest.mark.parametrize("day", [0, 17, 41])
def test_abnormal_day_is_an_anomaly(sensor_count, day):
    mean = make_traffic()[1][:, None] * np.arange(1, sensor_count + 1)
    values = mean + np.random.default_rng(2).normal(size=mean.shape)
    rows = slice(24 * day, 24 * day + 24)
    values[rows] *= 0.7
    result = rs.decompose_series(values)
    assert result.sparse[rows].all()
    assert np.count_nonzero(result.sparse) <= 26 * sensor_count
    assert abs(result.low_rank / mean - 1)[rows].mean() < 0.02


def test_day_with_a_small_offset_is_an_anomaly():
    series, _ = make_traffic()
    series["2024-01-18"] += 4
    assert (rs.decompose_series(series).sparse["2024-01-18"] != 0).mean() > 0.7


@pytest.mark.parametrize("period", [2, 5, 7, 12, 52, 97, 288])
@pytest.mark.parametrize("shape", ["sine", "pulse", "random"])
def test_period_is_detected(period, shape):
    rng, phases = np.random.default_rng(period), np.arange(period)
    profile = {
        "sine": np.cos(2 * np.pi * phases / period),
        "pulse": phases <= period // 10,
        "random": rng.normal(size=period),
    }[shape]
    values = np.resize((profile - profile.mean()) / profile.std(), max(12 * period, 200) + 3)
    values += 0.2 * rng.normal(size=len(values)) + np.linspace(0, 5, len(values))
    values[rng.random(len(values)) < 0.05] = np.nan
    assert rs.decompose_series(values).settings["period"] == period


@pytest.mark.parametrize("coefficient", [0, 0.9, 1])
def test_series_without_a_period(coefficient):
    values = make_autoregressive(1500, coefficient)
    values[700] += 15
    result = rs.decompose_series(values)
    assert result.settings["period"] == 1
    assert result.sparse[700] > 10 and np.count_nonzero(result.sparse) < 5


def test_growing_amplitude_is_not_anomalous():
    months = np.arange(144)
    mean = 100 * 1.01**months * (1 + 0.2 * np.sin(2 * np.pi * months / 12))
    values = mean * np.random.default_rng(0).normal(1, 0.01, 144)
    result = rs.decompose_series(pd.Series(values, pd.period_range("2010", periods=144, freq="M")))
    assert result.settings["period"] == 12 and not result.sparse.any()
    assert abs(result.low_rank / mean - 1).mean() < 0.015


@pytest.mark.parametrize("constant", [0.0, 7.0])
def test_constant_and_empty_sensors(constant):
    series, _ = make_traffic()
    result = rs.decompose_series(pd.DataFrame({"a": series, "b": constant, "c": np.nan}))
    np.testing.assert_allclose(result.low_rank["b"], constant, atol=1e-5)
    assert result.low_rank["c"].isna().all() and not result.sparse.any().any()


def test_missing_timestamps_are_gaps_in_any_row_order():
    series, _ = make_traffic()
    series.iloc[np.r_[100:131, 500:505]] = np.nan
    subset = series.dropna().sample(frac=1, random_state=0)
    expected = rs.decompose_series(series).low_rank[subset.index]
    pd.testing.assert_series_equal(rs.decompose_series(subset).low_rank, expected)


def test_closing_hours_are_not_part_of_the_period():
    series, _ = make_traffic()
    series = series[series.index.day_of_week < 5].between_time("08:00", "17:00")
    assert rs.decompose_series(series).settings["period"] == 10


def test_jittered_timestamps():
    series, _ = make_traffic()
    expected = rs.decompose_series(series).low_rank.to_numpy()
    series.index += pd.to_timedelta(np.random.default_rng(0).uniform(0, 200, len(series)), "s")
    np.testing.assert_allclose(rs.decompose_series(series).low_rank, expected)


def test_daylight_saving_time_follows_the_local_clock():
    index = pd.date_range("2024-10-10", periods=900, freq="h", tz="Europe/Paris")
    values = 10.0 * (index.hour.to_numpy() // 6) + np.random.default_rng(0).normal(0, 0.1, 900)
    repeated_index = np.flatnonzero(index.tz_localize(None).duplicated("last"))[0]
    values[repeated_index] += 5
    result = rs.decompose_series(pd.Series(values, index))
    assert np.flatnonzero(result.sparse).tolist() == [repeated_index]


def test_gaps_use_neighboring_times_and_other_sensors():
    series, mean = make_traffic(noise=0.1)
    weather = 3 * make_autoregressive(len(mean), 0.95)
    complete = pd.DataFrame({"a": series + weather, "b": mean[::-1] - 2 * weather})
    table = complete.copy()
    table.iloc[200:272, 0] = table.iloc[600:603] = np.nan
    errors = abs(rs.decompose_series(table).cleaned - complete)["a"].to_numpy()
    assert errors[200:272].mean() < 0.5 * weather.std()
    assert errors[600:603].mean() < 0.5 * weather.std()


def test_anomaly_that_only_other_sensors_reveal():
    rng, (_, mean) = np.random.default_rng(0), make_traffic()
    factors = np.column_stack([mean / 10, rng.normal(size=(len(mean), 2))])
    clean = factors @ rng.uniform(-2, 2, (3, 12))
    values = clean + rng.normal(0, 0.02, clean.shape)
    values[400, 3] += 0.5
    values[600:650, 5] = np.nan
    result = rs.decompose_series(values)
    assert np.argwhere(result.sparse).tolist() == [[400, 3]]
    assert abs(result.low_rank - clean)[600:650, 5].mean() < 0.03


CONTAINERS = {
    "array": lambda series: series.to_numpy(np.float32),
    "masked": lambda series: np.ma.masked_invalid(series.to_numpy()),
    "series": lambda series: series.tz_localize("Asia/Tokyo"),
    "unnamed": lambda series: series.rename(None),
    "frame": lambda series: pd.DataFrame({"a": series, "$b^$": -series}),
    "polars_series": lambda series: pl.Series("cars", series.to_numpy()),
    "polars_frame": lambda series: pl.DataFrame({"cars": series.to_numpy()}),
    "xarray": lambda series: xr.DataArray(series),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_container_survives_saving_and_plots(name, tmp_path):
    from matplotlib import pyplot

    series, _ = make_traffic(10)
    series.iloc[[50, 90]] = 500, np.nan
    data = CONTAINERS[name](series)
    result = rs.decompose_series(data, 24)
    result.save(tmp_path / "result.npz")
    loaded = rs.load(tmp_path / "result.npz")
    assert loaded.settings == result.settings and loaded.shape == data.shape
    for part in ("low_rank", "sparse", "noise", "cleaned"):
        actual = getattr(loaded, part)
        assert isinstance(data, type(actual)) and actual.shape == data.shape
        assert getattr(actual, "name", None) == getattr(data, "name", None)
        assert np.asarray(actual).dtype == np.asarray(data).dtype
        np.testing.assert_array_equal(actual, getattr(result, part))
    assert abs(loaded.list_outliers()["value"][0]) == 500
    figure = loaded.plot()
    figure.canvas.draw()
    assert 500 in figure.axes[0].lines[2].get_ydata()
    pyplot.close(figure)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
def test_datetime_column_gives_the_timestamps(convert):
    series = make_traffic()[0].drop(pd.date_range("2024-01-09", periods=7, freq="h"))
    result = rs.decompose_series(convert({"time": series.index.to_numpy(), "cars": series.values}))
    np.testing.assert_allclose(result.low_rank["cars"], rs.decompose_series(series).low_rank)


def make_series_at(seconds):
    return pd.Series(1.0, pd.to_datetime(seconds, unit="s"))


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (np.ones(50), {"period": 20}, "needs 3 cycles"),
        (np.ones(50), {"period": 2.5}, "period=2.5"),
        (np.ones(50), {"period": 0}, "period=0"),
        (np.ones(50), {"threshold": -1}, "threshold=-1"),
        (np.ones((9, 9, 9)), {}, "shape"),
        (np.ones(50, complex), {}, "real numbers"),
        (np.full(50, np.nan), {}, "0 observed samples"),
        (np.r_[np.ones(50), np.inf], {}, "inf"),
        (pd.DataFrame({"city": ["Oslo"] * 50}), {}, "city"),
        (make_series_at(np.arange(50) // 2), {}, "25 distinct timestamps"),
        (make_series_at(np.random.default_rng(0).uniform(0, 1e6, 200)), {}, "irregular"),
    ],
)
def test_invalid_input(series, options, message):
    with pytest.raises(ValueError, match=message):
        rs.decompose_series(series, **options)


def test_weekly_period_beside_a_stronger_yearly_one():
    days = np.arange(1500)
    values = 20 * np.sin(2 * np.pi * days / 365.25) + 3 * (days % 7 > 4)
    values += np.random.default_rng(0).normal(size=1500) + 9 * (days == 700)
    result = rs.decompose_series(values)
    assert (result.settings["period"], np.flatnonzero(result.sparse).tolist()) == (7, [700])


@pytest.mark.parametrize("noise", ["cloud", "rounding", "counts"])
def test_non_gaussian_noise_is_not_anomalous(noise):
    rng, wave = np.random.default_rng(0), np.sin(2 * np.pi * np.arange(960) / 24)
    values = {
        "cloud": wave.clip(0) * rng.normal(10, 1, 960) * rng.uniform(0.4, 1, 40).repeat(24),
        "rounding": np.round(rng.normal(2 * wave, 0.1)),
        "counts": rng.poisson(0.3 * (1 + wave)),
    }[noise]
    values[404] += 8
    indices = np.flatnonzero(rs.decompose_series(values).sparse)
    assert 404 in indices and len(indices) < 5


def test_period_with_high_harmonics():
    angles = 2 * np.pi * np.arange(900) / 24
    values = np.cos(angles) + 0.33 * np.cos(7 * angles) + 0.22 * np.cos(5 * angles)
    values += np.random.default_rng(0).normal(0, 0.1, 900)
    assert rs.decompose_series(values).settings["period"] == 24
