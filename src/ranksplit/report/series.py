"""The charts of time series in the report of `ranksplit split`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ranksplit.plotting.series import SeriesPanel, downsample_panel
from ranksplit.tables.series import SeriesDecomposition

_MAX_SENSORS = 24
_DETAIL_CYCLES = 3  # on each side of the largest anomaly
_MIN_DETAIL_RADIUS = 30  # samples


class SensorCharts(NamedTuple):
    overview: SeriesPanel
    detail: SeriesPanel
    """The rows around the largest anomaly, or else the last rows."""
    anomaly_count: int


def make_sensor_charts(result: SeriesDecomposition, names: Sequence[str]) -> list[SensorCharts]:
    """Chart the sensors with the most anomalies, in column order."""
    radius = max(_DETAIL_CYCLES * result.settings["period"], _MIN_DETAIL_RADIUS)
    charts = []
    for panel in result.make_panels(_MAX_SENSORS, names):
        deviations = np.where(panel.is_anomaly, abs(panel.values - panel.expected), 0)
        center = int(deviations.argmax()) if deviations.any() else len(deviations)
        start = max(min(center - radius, len(deviations) - 2 * radius), 0)
        detail = panel.select_rows(slice(start, start + 2 * radius))
        anomaly_count = int(panel.is_anomaly.sum())
        charts.append(
            SensorCharts(downsample_panel(panel), downsample_panel(detail), anomaly_count)
        )
    return charts
