"""Describe x-y charts and draw them on Matplotlib axes, for both figures and HTML pages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Array
from ranksplit.plotting.sampling import compute_stride

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 500


@dataclass(frozen=True)
class Chart:
    """Named series over a common `x`, with NaN for missing points. `categories` label `x`."""

    title: str
    x_label: str
    x: Array
    series: Mapping[str, Array]
    style: Literal["line", "scatter", "bar"] = "line"
    log_scale: bool = False
    categories: Sequence[str] = ()

    def get_drawable_mask(self, values: Array) -> Array:
        """Return which of `values` can be drawn on the y axis."""
        return np.asarray(np.isfinite(values) & (values > (0 if self.log_scale else -np.inf)))

    @property
    def is_empty(self) -> bool:
        """Whether no series has a drawable point."""
        return not any(self.get_drawable_mask(values).any() for values in self.series.values())


def make_fit_charts(singular_values: Any, rank: int, history: Sequence[Any]) -> list[Chart]:
    """Chart the singular values (for a tensor, the maximum over slices) and the convergence."""
    values = to_host(singular_values)
    title = "Singular values" + " (largest over the slices)" * (values.ndim > 1)
    values = np.atleast_2d(values).max(axis=0)[:rank]
    indices = np.arange(0, len(values), compute_stride(len(values), MAX_POINTS))
    spectrum = Chart(title, "component", indices + 1, {"value": values[indices]}, "scatter", True)
    return [spectrum, *make_convergence_charts(history)]


def make_convergence_charts(history: Sequence[Any]) -> list[Chart]:
    """Chart the `residual`, `gap` and `rank` attributes of the records in `history`."""
    iterations = np.linspace(1, len(history), min(len(history), MAX_POINTS)).round().astype(int)
    residual, rank, gap = (
        np.array([getattr(history[iteration - 1], name) for iteration in iterations], float)
        for name in ("residual", "rank", "gap")
    )
    errors = {"residual": residual} | ({} if np.isnan(gap).all() else {"duality gap": gap})
    return [
        Chart("Convergence", "iteration", iterations, errors, log_scale=True),
        Chart("Rank", "iteration", iterations, {"rank": rank}),
    ]


def draw_chart(axes: "Axes", chart: Chart) -> None:
    """Draw the series and set the scales. The caller adds the title, axis label and legend."""
    from matplotlib.ticker import MaxNLocator

    for name, values in chart.series.items():
        mask = chart.get_drawable_mask(values)
        x, y = chart.x[mask], values[mask]
        if chart.style == "bar":
            axes.bar(x, y, label=name)
            continue
        line_format = "o" if chart.style == "scatter" or len(x) == 1 else "-"
        axes.plot(x, y, line_format, label=name, markersize=4)
    steps = [1, 2, 5, 10]
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=steps, integer=True, min_n_ticks=1))
    if not chart.log_scale:
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=steps, integer=True))
    elif not chart.is_empty:
        axes.set_yscale("log")
    axes.spines[["top", "right"]].set_visible(False)
