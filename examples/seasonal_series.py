"""Detect anomalies in a seasonal series: three incidents, and a holiday."""

import numpy as np

import ranksplit as rs

rng = np.random.default_rng(0)
time = np.arange(90 * 48 + 17)  # half hours
daily = 100 + 60 * np.sin(2 * np.pi * time / 48)
weekly = np.where(time // 48 % 7 < 5, 1, 0.6)
traffic = daily * weekly + rng.normal(size=len(time))
traffic[[1000, 2500, 4000]] += [40, -30, 25]
traffic[time // 48 == 30] *= 0.6

result = rs.decompose_series(traffic)

print(f"period: {result.settings['period']} samples")
anomaly_indices = np.flatnonzero(result.sparse)
for day, count in zip(*np.unique(anomaly_indices // 48, return_counts=True), strict=True):
    print(f"day {day}: {count} of 48 samples are anomalous")
