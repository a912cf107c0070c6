"""Matplotlib figures. They are created through pyplot, so `plt.show()` and notebooks show them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.plotting.charts import Chart, draw_chart, make_fit_charts
from ranksplit.plotting.frame_thumbnail import FrameThumbnail
from ranksplit.plotting.heatmap import GRADIENT_COLORS, MISSING_COLOR, Heatmap
from ranksplit.plotting.images import DisplayRange, make_thumbnail
from ranksplit.plotting.parts import (
    Parts,
    compute_heatmap_strides,
    is_image_stack,
    make_heatmaps,
    make_peak_panels,
)
from ranksplit.plotting.sampling import compute_stride

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_IMAGE_SIDE = 640
_MAX_LABEL_COUNT = 26
_MAX_LABEL_LENGTH = 14


def plot_decomposition(
    parts: Parts,
    *,
    method: str,
    rank: int,
    converged: bool,
    singular_values: Any,
    history: Sequence[Any],
) -> "Figure":
    """Plot the data and its parts above the singular values and the convergence.

    Parameters
    ----------
    parts
        A matrix is drawn as heat maps of a strided sample; an image stack, as the frame with
        the highest score.
    method, rank, converged
        Shown in the title.
    singular_values
        Of the low-rank part; for a tensor, one row per slice.
    history
        One record per iteration, with attributes `residual`, `rank` and `gap`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    title = f"{method}: rank {rank}{'' if converged else ', not converged'}"
    figure, (top_row, bottom_row) = _create_figure(title, 4, 3)
    if is_image_stack(parts.sparse.shape):
        index, panels = make_peak_panels(parts, _MAX_IMAGE_SIDE)
        figure.suptitle(f"{title}; frame {index}")
        _draw_images(top_row, panels)
    else:
        strides = compute_heatmap_strides(parts.sparse.shape)
        labels = list(map(str, parts.column_labels[:: strides[1]]))
        for axes, heatmap in zip(top_row, make_heatmaps(parts), strict=True):
            _draw_heatmap(axes, heatmap, strides, labels)
    _draw_charts(bottom_row, make_fit_charts(singular_values, rank, history))
    return figure


def plot_frame(
    image: Array, background: Array, mask: Array, *, index: int, time: float
) -> "Figure":
    """Plot a video frame beside its background, foreground and mask.

    Parameters
    ----------
    image, background
        Arrays of the same dtype, with shape (H, W[, channels]).
    mask
        Boolean, with shape (H, W).
    index, time
        The frame's index and its timestamp in seconds, for the title.

    Returns
    -------
    matplotlib.figure.Figure
    """
    thumbnail = FrameThumbnail.from_arrays(image, background, mask, index, time, _MAX_IMAGE_SIDE)
    figure, (row,) = _create_figure(thumbnail.label, 4)
    _draw_images(row, thumbnail.make_panels(DisplayRange.from_images([thumbnail.image])))
    return figure


def plot_alignment(aligned: Array, transforms: Array, *, converged: bool) -> "Figure":
    """Plot the mean and up to three aligned images above the shift of each image's center.

    Parameters
    ----------
    aligned
        The images, with shape (N, H, W[, channels]).
    transforms
        Shape (N, 3, 3), acting on homogeneous (y, x, 1) coordinates.
    converged
        Shown in the title.

    Returns
    -------
    matplotlib.figure.Figure
    """
    count = len(aligned)
    indices = range(0, count, compute_stride(count, 3))
    images = {f"Image {i}": make_thumbnail(aligned[i], _MAX_IMAGE_SIDE) for i in indices}
    display_range = DisplayRange.from_images(images.values())
    images = {"Mean": make_thumbnail(aligned.mean(axis=0), _MAX_IMAGE_SIDE), **images}
    center = np.append((np.array(aligned.shape[1:3]) - 1) / 2, 1)
    y_shifts, x_shifts, _ = (center - transforms @ center).T
    shifts = {"down": y_shifts, "right": x_shifts}
    chart = Chart("Shift, in pixels", "image", np.arange(count), shifts, "scatter")
    title = f"{count} aligned images{'' if converged else ', not converged'}"
    figure, (top_row, bottom_row) = _create_figure(title, len(images), 1)
    _draw_images(top_row, {name: display_range.to_uint8(image) for name, image in images.items()})
    _draw_charts(bottom_row, [chart])
    return figure


def _create_figure(title: str, *column_counts: int) -> "tuple[Figure, list[list[Axes]]]":
    """Return a figure and one row of axes per item of `column_counts`."""
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=(12, 3.3 * len(column_counts)), layout="constrained")
    figure.suptitle(title)
    rows = figure.subfigures(len(column_counts), squeeze=False).flat
    return figure, [
        list(row.subplots(1, column_count, squeeze=False).flat)
        for row, column_count in zip(rows, column_counts, strict=True)
    ]


def _draw_images(row: "Sequence[Axes]", images: Mapping[str, Array]) -> None:
    for axes, (title, image) in zip(row, images.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1 if image.dtype == bool else 255)
        axes.set_title(title)
        axes.set_axis_off()


def _draw_charts(row: "Sequence[Axes]", charts: Sequence[Chart]) -> None:
    for axes, chart in zip(row, charts, strict=True):
        draw_chart(axes, chart)
        axes.set(title=chart.title, xlabel=chart.x_label)
        if len(chart.series) > 1:
            axes.legend(frameon=False)


def _draw_heatmap(
    axes: "Axes", heatmap: Heatmap, strides: Sequence[int], labels: Sequence[str]
) -> None:
    from matplotlib.colors import ListedColormap

    title, values, center, half_range = heatmap
    # Ticks are indices into the full array, unless trailing axes were flattened.
    y_stride, x_stride = strides[0], strides[1] if len(strides) == 2 else 1
    image = axes.imshow(
        values,
        cmap=ListedColormap(GRADIENT_COLORS).with_extremes(bad=MISSING_COLOR),
        vmin=center - half_range,
        vmax=center + half_range,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, values.shape[1] * x_stride - 0.5, len(values) * y_stride - 0.5, -0.5),
    )
    axes.set_title(title)
    axes.figure.colorbar(image, ax=axes, pad=0.02).ax.tick_params(labelsize=8)
    axes.tick_params(labelsize=8)
    if labels:
        indices = range(0, len(labels), compute_stride(len(labels), _MAX_LABEL_COUNT))
        axes.set_xticks(
            [(index + 0.5) * x_stride - 0.5 for index in indices],
            [labels[index][:_MAX_LABEL_LENGTH] for index in indices],
            rotation=90,
            fontsize=6,
            parse_math=False,
            usetex=False,
        )
