"""`plot`, `repr` and the notebook display."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

import ranksplit as rs
from ranksplit.plotting.sampling import load_subsample

RNG = np.random.default_rng(0)
LOW_RANK = RNG.normal(size=(40, 2)) @ RNG.normal(size=(2, 30))
X = LOW_RANK.copy()
X[3, 4] += 50


@pytest.fixture(autouse=True)
def headless_backend():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def get_axes_by_title(figure):
    return {axes.get_title(): axes for axes in figure.axes}


def get_image_array(figure, title):
    return get_axes_by_title(figure)[title].images[0].get_array()


def test_loaded_result_plots_its_parts(tmp_path):
    rs.decompose(X).save(tmp_path / "a.npz")
    result = rs.load(tmp_path / "a.npz")
    figure = result.plot()
    for title, expected in {"Data": X, "Low rank": LOW_RANK, "Sparse": X - LOW_RANK}.items():
        np.testing.assert_allclose(get_image_array(figure, title), expected, atol=1e-3)
    values = get_axes_by_title(figure)["Singular values"].lines[0].get_ydata()
    np.testing.assert_allclose(values, np.linalg.svd(LOW_RANK)[1][:2], rtol=1e-4)
    assert "<b>rank 2</b>" in result._repr_html_()


@pytest.mark.parametrize("container", [np.asarray, xr.DataArray, da.from_array])
def test_stack_plots_its_highest_scoring_frame(container):
    stack = np.outer(RNG.uniform(1, 2, 50), RNG.uniform(1, 2, 400)).reshape(50, 20, 20)
    stack[37, 4:7, 5:8] = 9
    result = rs.decompose(container(stack))
    np.testing.assert_array_equal(get_image_array(result.plot(), "Mask"), stack[37] == 9)
    assert "Frame 37" in result._repr_html_()


def test_notebook_html_does_not_build_large_parts(monkeypatch):
    monkeypatch.setattr("ranksplit.plotting.MAX_NOTEBOOK_ENTRIES", X.size - 1)
    result = rs.decompose(X)
    assert "rank=2" in result._repr_html_()
    assert "low_rank" not in vars(result)


def test_column_names_are_not_parsed_as_mathtext():
    figure = rs.decompose(pd.DataFrame(X).add_prefix(r"$\nope{$"), "pcp").plot()
    figure.draw_without_rendering()  # raises if the label is parsed as mathtext
    assert get_axes_by_title(figure)["Data"].get_xticklabels()[0].get_text() == r"$\nope{$0"


@pytest.mark.parametrize(
    ("values", "method"),
    [
        (np.zeros((9, 7)), "auto"),
        (np.full((9, 7), 1e200), "auto"),
        (X[:2, :2], "pcp"),
        (X * 1j, "pcp"),
        (np.where(np.arange(30) == 2, np.nan, X), "pcp"),
        (X.reshape(40, 6, 5), "tensor"),
        (np.outer(LOW_RANK[:6, 0], LOW_RANK[:, :24]).reshape(6, 16, 20, 3), "tensor"),
        (np.zeros((4, 16, 16), np.uint16), "ialm"),
    ],
)
def test_degenerate_results_are_rendered(tmp_path, run_command, values, method):
    result = rs.decompose(values, method)
    assert result.plot().get_suptitle().startswith(f"{method}: rank {result.rank}")
    assert result._repr_html_().count("data:image/") == 4
    np.save(tmp_path / "a.npy", values)
    run_command("split", tmp_path / "a.npy", "-o", tmp_path / "out", "--method", method)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert not re.search(r"nan|inf", " ".join(re.findall(r' (?:d|style)="(.*?)"', page)))


@pytest.mark.parametrize("container", [pd.DataFrame, xr.DataArray, da.from_array])
def test_load_subsample_accepts_containers(container):
    np.testing.assert_array_equal(load_subsample(container(X), 7, 4), X[::7, ::4])


def test_frame_repr_and_plot():
    clip = np.full((12, 48, 64), 80, np.uint8)
    clip[7, 10:30, 20:40] = 200
    frame = list(rs.video.separate(clip))[7]
    assert repr(frame).startswith(
        "Frame(index=7, time=0.280, shape=(48, 64), dtype=uint8, masked=1"
    )
    figure = frame.plot()
    assert (
        get_image_array(figure, "Input")[20, 30],
        get_image_array(figure, "Background")[20, 30],
    ) == (200, 80)
    np.testing.assert_array_equal(get_image_array(figure, "Mask"), frame.mask)


def test_alignment_repr_and_plot():
    y, x = np.mgrid[:48, :48]
    blobs = np.stack([np.exp(-((y - 24 - n) ** 2 + (x - 24) ** 2) / 60) for n in (-2, 0, 2)])
    alignment = rs.image.align(blobs, motion="translation")
    assert repr(alignment).startswith("Alignment(shape=(3, 48, 48), dtype=float64, converged=True")
    y_shifts, x_shifts = get_axes_by_title(alignment.plot())["Shift, in pixels"].lines
    np.testing.assert_allclose(
        [y_shifts.get_ydata(), x_shifts.get_ydata()], [[2, 0, -2], [0] * 3], atol=0.2
    )
