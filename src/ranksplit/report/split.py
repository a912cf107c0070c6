"""The report of `ranksplit split`, for a table, an array or an image stack."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Array
from ranksplit.decomposition import Decomposition
from ranksplit.linalg.statistics import estimate_column_scales
from ranksplit.plotting.charts import MAX_POINTS, Chart, make_fit_charts
from ranksplit.plotting.heatmap import Heatmap, estimate_half_range
from ranksplit.plotting.images import THUMBNAIL_SIDE, encode_array
from ranksplit.plotting.parts import (
    STACK_PANEL_TITLES,
    Parts,
    compute_heatmap_strides,
    compute_pixel_strides,
    is_image_stack,
    iterate_stack_panels,
    make_heatmaps,
)
from ranksplit.plotting.sampling import compute_stride, load_subsample
from ranksplit.report.page import write_page
from ranksplit.report.peaks import find_peak_indices
from ranksplit.report.player import MAX_SLIDES, Player, Slide
from ranksplit.report.series import make_sensor_charts
from ranksplit.report.timeline import Timeline
from ranksplit.tables.series import SeriesDecomposition

if TYPE_CHECKING:
    import polars as pl

    from ranksplit.io.dataset import Dataset

_MAX_COMPONENTS = 4
_MAX_OUTLIERS = 12
_MAX_BARS = 60
_SUBSAMPLE_SIDE = THUMBNAIL_SIDE * 4 // 3  # so that a slightly larger frame is not halved


class _Component(NamedTuple):
    energy_fraction: float
    loadings: Chart | str  # a data URI for an image stack
    scores: Chart


def write_split_report(
    path: Path,
    title: str,
    dataset: "Dataset",
    result: Decomposition,
    outliers: "pl.DataFrame",
    rows: "pl.DataFrame | None",
    summary: Mapping[str, object],
) -> None:
    """Write the page, reading only subsamples. `outliers` is sorted by descending score."""
    shape = dataset.values.shape
    is_stack = is_image_stack(shape)
    strides = compute_heatmap_strides(shape)
    if is_stack:
        strides = [1, *compute_pixel_strides(shape, _SUBSAMPLE_SIDE)]
    column_names = dataset.column_names[:: strides[1]]
    parts = Parts(
        result.low_rank,
        result.sparse,
        result.noise,
        get_scores=lambda: result.scores,
        estimate_scales=estimate_column_scales if result.settings.get("standardize") else None,
        data=dataset.values,
    )
    sensors = []
    if isinstance(result, SeriesDecomposition):
        sensors, rows = make_sensor_charts(result, dataset.column_names), None
    write_page(
        path,
        "split.html",
        title=title,
        command="split",
        summary=summary,
        result=result,
        shape=shape,
        strides=strides,
        is_complex=dataset.values.dtype.kind == "c",
        player=_make_player(parts) if is_stack else None,
        sensors=sensors,
        heatmaps=[] if is_stack or sensors else make_heatmaps(parts),
        column_names=column_names,
        charts=make_fit_charts(result.factors.values, result.rank, result.history),
        components=[] if sensors else _make_components(result, shape, strides[1:], column_names),
        outliers=outliers.head(_MAX_OUTLIERS),
        rows=rows,
        outlying_rows=rows if rows is None else _select_outlying_rows(rows),
    )


def _select_outlying_rows(rows: "pl.DataFrame") -> "pl.DataFrame":
    table = rows.filter("outlying").sort("anomaly_score", descending=True).head(_MAX_OUTLIERS)
    return table.select("row", "anomaly_score", "score_distance", "orthogonal_distance")


def _make_player(parts: Parts) -> Player:
    norms = to_host(parts.get_scores())
    indices = find_peak_indices(norms, MAX_SLIDES)
    frames = iterate_stack_panels(parts, indices, _SUBSAMPLE_SIDE)
    slides = [
        Slide(
            label=f"frame {index:,}",
            position=index,
            images=[encode_array(panels[title], THUMBNAIL_SIDE) for title in STACK_PANEL_TITLES],
        )
        for index, panels in zip(indices, frames, strict=True)
    ]
    x = np.array(find_peak_indices(norms, MAX_POINTS))
    timeline = Timeline("Norm of the sparse part", x, norms[x], (0, len(norms) - 1))
    return Player(STACK_PANEL_TITLES, slides, timeline, int(norms[indices].argmax()))


def _make_components(
    result: Decomposition, shape: tuple[int, ...], strides: Sequence[int], names: Sequence[str]
) -> list[_Component]:
    """Return the leading components; none for a tensor, whose factors are per Fourier slice."""
    factors = result.factors
    if factors.left.ndim > 2 or not result.rank:
        return []
    values, row_stride = to_host(factors.values), compute_stride(shape[0], MAX_POINTS)
    energies = (values / values[0]) ** 2
    x_label = "frame" if is_image_stack(shape) else "row"
    components = []
    for index in range(min(len(values), _MAX_COMPONENTS)):
        loadings = load_subsample(factors.right[index].reshape(shape[1:]), *strides)
        scores = load_subsample(factors.left[:, index], row_stride) * values[index]
        if np.iscomplexobj(loadings):
            loadings, scores = abs(loadings), abs(scores)
        elif loadings.max() < -loadings.min():  # the sign convention of the output files
            loadings, scores = -loadings, -scores
        rows = np.arange(len(scores)) * row_stride + bool(names)
        components.append(
            _Component(
                float(energies[index] / energies.sum()),
                _visualize_loadings(loadings, shape, strides[0], names),
                Chart("Scores", x_label, rows, {"score": scores}),
            )
        )
    return components


def _visualize_loadings(
    loadings: Array, shape: tuple[int, ...], stride: int, names: Sequence[str]
) -> Chart | str:
    if is_image_stack(shape):
        plane = np.atleast_3d(loadings).mean(axis=2)
        if np.quantile(plane, 0.01) >= 0:  # the mean image, whose heat map would be all red
            return encode_array(plane, THUMBNAIL_SIDE)
        return Heatmap("Loadings", plane, 0, estimate_half_range(plane, 0.995)).to_data_uri()
    columns = np.arange(loadings.size) * stride + bool(names)
    chart = Chart("Loadings", "column", columns, {"loading": loadings.ravel()})
    return replace(chart, style="bar", categories=names) if loadings.size <= _MAX_BARS else chart
