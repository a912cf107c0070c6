"""Time series: expected values from trend, seasonality and other sensors, and the anomalies."""

from ranksplit.tables.series.api import decompose_series
from ranksplit.tables.series.result import SeriesDecomposition

__all__ = ["SeriesDecomposition", "decompose_series"]
