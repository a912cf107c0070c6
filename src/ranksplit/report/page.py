"""Render self-contained HTML pages from templates, with every value escaped."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ranksplit.plotting.formatting import format_timestamp, format_value
from ranksplit.plotting.heatmap import GRADIENT_COLORS
from ranksplit.report.inline_charts import render_outlier_map, render_series, render_svg

if TYPE_CHECKING:
    from jinja2 import Environment


def render_page(template_name: str, **context: object) -> str:
    """Render a file of `templates/` with the variables in `context`."""
    text = _get_environment().get_template(template_name).render(context)
    return text.encode(errors="replace").decode()  # file names can contain lone surrogates


def write_page(path: Path, template_name: str, **context: object) -> None:
    """Write the result of `render_page` in chunks, which avoids several copies of it in memory."""
    stream = _get_environment().get_template(template_name).stream(context)
    stream.dump(str(path), "utf-8", errors="replace")


@cache
def _get_environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("ranksplit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = format_value, format_timestamp, render_outlier_map, render_series, render_svg
    environment.filters |= {function.__name__: function for function in filters}
    environment.globals["gradient_colors"] = GRADIENT_COLORS
    return environment
