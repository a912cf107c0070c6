"""`ranksplit split` on tables with timestamps."""

import numpy as np
import pandas as pd
import pytest

TIMES = pd.date_range("2024-01-01", periods=240, freq="h")
MEAN = 20 + 8 * np.sin(2 * np.pi * np.arange(240) / 24)


def make_table(column_count=1):
    values = MEAN[:, None] + np.random.default_rng(0).normal(0, 0.1, (240, column_count))
    values[100, 0], values[150, 0] = values[100, 0] + 5, np.nan
    table = pd.DataFrame(values, columns=["<b>load", "b", "c"][:column_count])
    table.insert(0, "time", TIMES)
    return table


@pytest.fixture
def write_csv(tmp_path):
    def write_table(table):
        table.to_csv(tmp_path / "input.csv", index=False)
        return tmp_path / "input.csv"

    return write_table


@pytest.mark.parametrize("column_count", [1, 3])
def test_seasonal_table_with_missing_timestamps(column_count, write_csv, run_split, tmp_path):
    table = make_table(column_count).drop(range(30, 37))
    summary = run_split(write_csv(table))
    assert (summary["method"], summary["period"], summary["outliers"]) == ("series", 24, 1)
    outliers, rows, cleaned = (
        pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("outliers", "rows", "cleaned")
    )
    assert list(outliers["row"]) == list(rows["row"][rows["outlying"]]) == [str(TIMES[100])]
    np.testing.assert_allclose(cleaned["<b>load"], MEAN[table.index], atol=0.5)
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert report.count("<svg") == 2 * column_count
    assert "&lt;b&gt;load" in report and "<b>load" not in report


@pytest.mark.parametrize(
    "times",
    [
        TIMES.strftime("%d/%m/%Y %H:%M"),
        TIMES.strftime("%m/%d/%Y %I:%M %p"),
        TIMES.strftime("%Y-%m-%dT%H:%M:%S.000+02:00"),
        TIMES.as_unit("s").asi8,
        TIMES.as_unit("ms").asi8,
    ],
)
def test_timestamp_formats(times, write_csv, run_split):
    table = make_table().assign(time=times).drop(range(30, 37))
    summary = run_split(write_csv(table), "--outputs", "outliers")
    assert (summary["period"], summary["outliers"]) == (24, 1)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_typed_timestamps(suffix, run_split, tmp_path):
    table, path = make_table(), tmp_path / f"input.{suffix}"
    (table.to_parquet if suffix == "parquet" else table.to_excel)(path, index=False)
    assert run_split(path, "--outputs", "cleaned")["period"] == 24


def test_period_and_threshold_options(write_csv, run_split):
    path = write_csv(make_table(2).drop(columns="time"))
    summary = run_split(path, "--period", "48", "--threshold", "100", "--outputs", "sparse")
    assert (summary["period"], summary["outliers"]) == (48, 0)


@pytest.mark.parametrize("case", ["aperiodic", "irregular", "--period=none", "--rank=2"])
def test_other_tables_are_matrices(case, write_csv, run_split):
    table, rng = make_table(3), np.random.default_rng(0)
    if case == "aperiodic":
        table["time"] = rng.permutation(TIMES)
    elif case == "irregular":
        table["time"] = TIMES[0] + pd.to_timedelta(rng.integers(1, 9999, 240).cumsum(), "s")
    options = [case] if case.startswith("--") else []
    assert run_split(write_csv(table), "--outputs", "sparse", *options)["method"] == "auto"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--period", "day"], "expected auto, none or a number"),
        (["--period", "100"], "needs 3 cycles"),
        (["--period", "none"], "a single column"),
        (["--method", "pcp"], "--method cannot be used for a time series"),
        (["--memory-limit", "80KB"], "--memory-limit"),
    ],
)
def test_invalid_options(options, message, write_csv, run_split, tmp_path):
    assert message in run_split(write_csv(make_table()), *options, expect_error=True)
    assert not list(tmp_path.glob("out/*.csv"))
