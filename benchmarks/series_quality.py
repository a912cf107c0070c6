"""`decompose_series` beside simple baselines, on public data.

python benchmarks/series_quality.py DATA_DIRECTORY [--held-out] [--speed]

The design was tuned on nyc_taxi, the first half of ETTh1 and the even hangzhou stations.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.metrics import roc_auc_score

import ranksplit as rs


def read_table(path):
    return pd.read_csv(path, index_col=0, parse_dates=True)


def compute_seasonal_median(table, period):
    return table.groupby(np.arange(len(table)) % period).transform("median")


def fit_stl(series, period):
    from statsmodels.tsa.seasonal import STL

    return STL(series, period, robust=True).fit().resid


def score_taxi(directory):
    series = read_table(directory / "nyc_taxi.csv")["value"]
    windows = json.loads((directory / "nyc_taxi_windows.json").read_text())
    labels = pd.Series(-1, series.index)
    for number, (start, stop) in enumerate(windows):
        labels[start:stop] = number
    residuals = {
        "ranksplit": series - rs.decompose_series(series).low_rank,
        "robust STL, weekly": fit_stl(series, 336),
        "weekly median": series - compute_seasonal_median(series, 336),
    }
    for name, residual in residuals.items():
        sizes, day_labels = abs(residual), labels.resample("D").max()
        days = (
            sizes.resample("D").mean(),
            (sizes**2).resample("D").mean(),
            sizes.resample("D").max(),
        )
        counts = [len(set(day_labels[day.nlargest(10).index]) - {-1}) for day in days]
        print(
            f"nyc_taxi, {name}: AUC {roc_auc_score(labels >= 0, sizes):.3f}; "
            f"events in the ten worst days by mean, RMS and maximum: {counts}"
        )


def time_taxi(directory):
    series = read_table(directory / "nyc_taxi.csv")["value"]
    functions = {
        "ranksplit": lambda: rs.decompose_series(series),
        "robust STL, daily": lambda: fit_stl(series, 48),
        "robust STL, weekly": lambda: fit_stl(series, 336),
    }
    for name, function in functions.items():
        function()
        start = time.perf_counter()
        function()
        print(f"nyc_taxi, {name}: {time.perf_counter() - start:.2f} s")


def score_spikes(table, rng):
    is_spike = np.zeros(table.shape, bool)
    is_spike[rng.choice(len(table), 30, replace=False), table.columns.get_loc("OT")] = True
    spikes = 15 * is_spike * rng.choice([-1, 1], table.shape)
    is_flagged = rs.decompose_series(table + spikes).sparse.to_numpy() != 0
    found_count, other_fraction = is_flagged[is_spike].sum(), is_flagged[~is_spike].mean()
    print(f"ETTh1: {found_count} of 30 spikes, and {other_fraction:.2%} of the other cells")


def score_gaps(name, table, is_hidden, day_length):
    """Print mean absolute errors; the seasonal median is the better of daily and weekly."""
    incomplete = table.mask(is_hidden)
    result = rs.decompose_series(incomplete)
    estimates = [
        result.low_rank,
        incomplete.interpolate(limit_direction="both"),
        *(compute_seasonal_median(incomplete, days * day_length) for days in (1, 7)),
    ]
    errors = [abs(estimate - table).where(is_hidden) for estimate in estimates]
    for label, columns in (("all", table.columns), ("OT", table.columns.intersection(["OT"]))):
        if len(columns):
            ours, linear, *medians = (np.nanmean(error[columns]) for error in errors)
            print(
                f"{name}, {label} (period {result.settings['period']}): ranksplit {ours:.3f}, "
                f"linear {linear:.3f}, seasonal median {min(medians):.3f}"
            )


def hide_runs(shape, length, rng):
    """Hide about 5% of each column, in runs of `length`."""
    is_hidden = np.zeros(shape, bool)
    for column in is_hidden.T:
        for start in rng.integers(0, shape[0] - length, shape[0] // (20 * length)):
            column[start : start + length] = True
    return is_hidden


def hide_days(shape, day_length, rng):
    return (rng.random((shape[0] // day_length, shape[1])) < 0.2).repeat(day_length, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    directory, half = arguments.data_directory / "tables", int(arguments.held_out)
    if arguments.speed:
        time_taxi(directory)
        return
    rng = np.random.default_rng(0)
    if arguments.held_out:
        parking = read_table(directory / "birmingham_parking.csv")
        score_gaps("birmingham_parking", parking, hide_days(parking.shape, 18, rng), 18)
    else:
        score_taxi(directory)
    ett = read_table(directory / "ETTh1.csv")
    ett = ett[half * len(ett) // 2 :][: len(ett) // 2]
    score_spikes(ett, rng)
    for hours in (6, 72):
        score_gaps(f"ETTh1, {hours} hours", ett, hide_runs(ett.shape, hours, rng), 24)
    tensor = loadmat(directory / "hangzhou_tensor.mat")["tensor"][half::2]
    metro = pd.DataFrame(tensor.reshape(len(tensor), -1).T.astype(float))
    score_gaps("hangzhou", metro, hide_days(metro.shape, 108, rng), 108)


if __name__ == "__main__":
    main()
