"""Time series with their expected values and anomalies."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.plotting.sampling import compute_stride

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_INTERVALS = 600


class SeriesPanel(NamedTuple):
    """One sensor, in time order."""

    name: str
    times: Array
    values: Array
    expected: Array
    is_anomaly: Array

    def select_rows(self, rows: Array | slice) -> "SeriesPanel":
        return SeriesPanel(self.name, *(array[rows] for array in self[1:]))


def select_panels(
    names: Sequence[str],
    times: Array,
    values: Array,
    expected: Array,
    is_anomaly: Array,
    max_count: int,
) -> list[SeriesPanel]:
    """Return the `max_count` columns with the most anomalies, in column order."""
    order = np.argsort(times, kind="stable")
    columns = np.sort(np.argsort(-is_anomaly.sum(axis=0), kind="stable")[:max_count])
    return [
        SeriesPanel(names[j], times, values[:, j], expected[:, j], is_anomaly[:, j]).select_rows(
            order
        )
        for j in columns
    ]


def plot_series(panels: Sequence[SeriesPanel], title: str) -> "Figure":
    """Plot one row per panel, on a common time axis."""
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=(12, 1.2 + 1.8 * len(panels)), layout="constrained")
    figure.suptitle(title)
    rows = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, panel in zip(rows, panels, strict=True):
        draw_series(axes, panel, ("0.6", "C0", "C3"), 8)
        axes.set_title(panel.name, loc="left", fontsize=10, parse_math=False, usetex=False)
    figure.legend(
        *rows[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
    )
    return figure


def draw_series(axes: "Axes", panel: SeriesPanel, colors: Sequence[str], tick_count: int) -> None:
    """Draw the values, the expected values and the anomalies, in `colors`."""
    dates: Any = import_module("matplotlib.dates")  # It has no type annotations.

    axes.plot(panel.times, panel.values, color=colors[0], linewidth=1.1, label="observed")
    axes.plot(panel.times, panel.expected, color=colors[1], linewidth=0.7, label="expected")
    anomalies = panel.select_rows(panel.is_anomaly)
    axes.plot(
        anomalies.times, anomalies.values, "o", color=colors[2], markersize=3, label="anomaly"
    )
    if panel.times.dtype.kind == "M":
        locator = dates.AutoDateLocator(minticks=2, maxticks=tick_count, interval_multiples=False)
        formatter = dates.AutoDateFormatter(locator)
        formatter.scaled[1 / 24] = "%m-%d %H:%M"
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    axes.margins(x=0.005)
    axes.spines[["top", "right"]].set_visible(False)


def downsample_panel(panel: SeriesPanel) -> SeriesPanel:
    """Keep, in each of `_MAX_INTERVALS` intervals, the extreme values and the largest anomaly."""
    length = compute_stride(len(panel.times), _MAX_INTERVALS)
    levels = np.nan_to_num(np.where(np.isnan(panel.values), panel.expected, panel.values))
    deviations = np.where(panel.is_anomaly, abs(panel.values - panel.expected), 0)
    keys = np.pad([levels, -levels, deviations], ((0, 0), (0, -len(levels) % length)), "edge")
    offsets = keys.reshape(3, -1, length).argmax(axis=2)
    return panel.select_rows(np.unique(offsets + np.arange(0, len(levels), length)))
