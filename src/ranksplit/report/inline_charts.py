"""Export Matplotlib charts as inline SVG that takes its colors from the page's CSS variables."""

import io
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ranksplit.plotting.charts import Chart, draw_chart
from ranksplit.plotting.outlier_map import draw_outlier_map
from ranksplit.plotting.series import SeriesPanel, draw_series

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

# In SVG user units. charts.css aligns category labels with these margins.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 16, 10, 22
_PLACEHOLDER_COLORS = {
    "accent": "#000001",
    "warm": "#000002",
    "muted": "#000003",
    "line": "#000004",
}
_RC_PARAMS = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.bottom": False,
    "axes.spines.left": False,
    "font.size": 11,
    "grid.color": _PLACEHOLDER_COLORS["line"],
    "path.simplify": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ranksplit",  # makes element IDs reproducible
    "text.parse_math": False,
    "xtick.bottom": False,
    "xtick.color": _PLACEHOLDER_COLORS["muted"],
    "ytick.color": _PLACEHOLDER_COLORS["muted"],
    "ytick.left": False,
}


def render_svg(chart: Chart, width: int, height: int) -> str:
    """Return an `<svg>` element whose only text is tick values; templates add the labels."""

    def draw(axes: "Axes") -> None:
        axes.set_prop_cycle(color=[_PLACEHOLDER_COLORS["accent"], _PLACEHOLDER_COLORS["warm"]])
        draw_chart(axes, chart)
        _configure_x_axis(axes, chart)
        _configure_y_axis(axes, chart)
        for line in axes.lines:
            line.set_gid("series")

    return _render_axes(draw, width, height)


def render_outlier_map(rows: "pl.DataFrame", width: int, height: int) -> str:
    """Return an `<svg>` element for the table of rows.csv."""

    def draw(axes: "Axes") -> None:
        x, y = (rows[f"{name}_distance"].to_numpy() for name in ("score", "orthogonal"))
        distances = x, y, rows["score_cutoff"][0], rows["orthogonal_cutoff"][0]
        accent, warm, muted, _ = _PLACEHOLDER_COLORS.values()
        draw_outlier_map(axes, distances, rows["row"], (accent, warm, muted))
        axes.set(xlabel="", ylabel="")
        axes.minorticks_off()
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(_format_tick)

    return _render_axes(draw, width, height)


def render_series(panel: SeriesPanel, width: int, height: int) -> str:
    """Return an `<svg>` element for one time series."""

    def draw(axes: "Axes") -> None:
        draw_series(axes, panel, [_PLACEHOLDER_COLORS[x] for x in ("muted", "accent", "warm")], 5)
        axes.yaxis.set_major_formatter(_format_tick)

    return _render_axes(draw, width, height)


def _render_axes(draw: Callable[["Axes"], None], width: int, height: int) -> str:
    from matplotlib import style
    from matplotlib.figure import Figure

    buffer = io.StringIO()
    with style.context(["default", _RC_PARAMS]):
        figure = Figure((width / 72, height / 72), frameon=False)
        axes = figure.add_subplot(frameon=False)
        figure.subplots_adjust(
            _LEFT / width, _BOTTOM / height, 1 - _RIGHT / width, 1 - _TOP / height
        )
        draw(axes)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    # Clip paths and group IDs would collide between the charts of one page.
    svg = re.sub(r' clip-path="[^"]*"', "", buffer.getvalue()).replace('<g id="', '<g class="')
    body = svg[svg.index("<g ") : svg.rindex("</g>") + len("</g>")]
    for variable, color in _PLACEHOLDER_COLORS.items():
        body = body.replace(color, f"var(--{variable})")
    body = re.sub(r"\s+", " ", re.sub(r"font-family:[^;\"]*;?", "", body))
    return f'<svg viewBox="0 0 {width} {height}" data-width="{width}">{body}</svg>'


def _compute_x_limits(chart: Chart) -> tuple[float, float]:
    """Return the range of the x axis, padded for bars, markers and a single point."""
    low, high = float(chart.x.min()), float(chart.x.max())
    padding = 0.5 if chart.style in ("scatter", "bar") or low == high else 0
    return low - padding, high + padding


def _configure_x_axis(axes: "Axes", chart: Chart) -> None:
    axes.set_xlim(_compute_x_limits(chart))
    if chart.categories:
        axes.set_xticks([])
    else:
        axes.xaxis.set_major_formatter(_format_tick)


def _configure_y_axis(axes: "Axes", chart: Chart) -> None:
    low, high = axes.dataLim.intervaly.tolist()
    if chart.log_scale:
        first = math.floor(math.log10(low))
        last = min(max(math.ceil(math.log10(high)), first + 1), 308)
        axes.set_ylim(10.0**first or low, max(10.0**last, high))
        exponents = np.arange(last, max(first, -308) - 1, -math.ceil((last - first) / 5) or -1)
        axes.set_yticks(10.0**exponents)
        axes.minorticks_off()
    elif high - low <= 1e-4 * abs(high):  # constant up to rounding
        axes.set_ylim(low - (abs(low) or 1), high + (abs(high) or 1))
    axes.yaxis.set_major_formatter(_format_tick)


def _format_tick(value: float, _position: float) -> str:
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value + 0:,.6g}")  # 1e6, not 1e+06
