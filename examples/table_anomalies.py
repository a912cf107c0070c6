"""Detect anomalous readings in a table of sensors that depend on a few latent factors."""

import numpy as np
import pandas as pd

import ranksplit as rs

rng = np.random.default_rng(0)
hours = pd.date_range("2024-06-01", periods=500, freq="h")
weather = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 20))
readings = pd.DataFrame(weather + 0.05 * rng.normal(size=(500, 20)), hours).add_prefix("sensor ")
readings.loc["2024-06-05 09:00", "sensor 3"] += 2  # within the sensor's usual range
readings.loc["2024-06-12 17:00", "sensor 11"] -= 3
readings.loc["2024-06-15", "sensor 7"] = np.nan  # a day without data

result = rs.decompose(readings)

anomalies = result.sparse.stack().abs().nlargest(2)
imputed = readings.fillna(result.low_rank)
print(f"{result.rank} factors explain the table. The largest anomalies:\n{anomalies.round(2)}")
