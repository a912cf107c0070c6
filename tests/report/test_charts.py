"""Matplotlib charts as inline SVG."""

import re
import subprocess
import sys

import matplotlib
import numpy as np
import pytest

from ranksplit.plotting.charts import Chart
from ranksplit.report.inline_charts import render_svg

CHART = Chart("Errors", "iteration", np.arange(3), {"a": np.array([1, 1e-3, 1e-7])}, log_scale=True)


def test_svg_uses_only_page_colors_and_plain_text():
    svg = render_svg(CHART, 340, 176)
    assert "var(--accent)" in svg
    assert not re.search(r"(fill|stroke): #", svg)
    assert ">1e-6</text>" in svg


def test_svg_ignores_and_preserves_user_rc_params():
    expected = render_svg(CHART, 340, 176)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        assert render_svg(CHART, 340, 176) == expected
        assert matplotlib.rcParams["font.size"] == 30


@pytest.mark.parametrize("log_scale", [False, True])
@pytest.mark.parametrize("values", [[1], [5, 5], [1e-300, 1], [1e200, 3e200], [1, np.inf, np.nan]])
def test_extreme_values_have_finite_coordinates(values, log_scale):
    series = {"a": np.array(values, float)}
    svg = render_svg(Chart("", "", np.arange(len(values)), series, log_scale=log_scale), 340, 176)
    assert "var(--accent)" in svg
    assert not re.search("nan|inf", svg)


def test_matplotlib_is_imported_on_first_use_and_without_pyplot():
    script = """
import sys
import numpy as np
from ranksplit.plotting.charts import Chart
from ranksplit.report.inline_charts import render_svg
assert "matplotlib" not in sys.modules
render_svg(Chart("", "", np.arange(2), {"a": np.ones(2)}), 340, 176)
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
