"""The outlier map of Hubert, Rousseeuw and Vanden Branden, for both figures and HTML pages."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ranksplit._utils.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 1000
_MAX_LABEL_COUNT = 10
_MAX_LABEL_LENGTH = 20


def draw_outlier_map(
    axes: "Axes",
    distances: tuple[Array, Array, float, float],
    labels: Any,
    colors: tuple[str, str, str] = ("C0", "C1", "gray"),
) -> None:
    """Draw the score and orthogonal `distances` with their cutoffs, and label the farthest rows.

    `colors` are for regular rows, outlying rows and annotations. Of a long table, the farthest
    rows and an evenly spaced sample of the others are drawn.
    """
    x, y, x_cutoff, y_cutoff = distances
    ratios = np.maximum(x / x_cutoff, y / y_cutoff)
    order = np.argsort(-ratios)[: np.count_nonzero(ratios == ratios)]
    farthest, others = np.split(order, [_MAX_POINTS // 4])
    drawn = np.concatenate([farthest, others[:: len(others) // _MAX_POINTS + 1]])
    for mask, color in zip((ratios[drawn] <= 1, ratios[drawn] > 1), colors, strict=False):
        axes.plot(x[drawn[mask]], y[drawn[mask]], "o", color=color, markersize=4, alpha=0.7)
    axes.axvline(x_cutoff, color=colors[2], linestyle="--", linewidth=1)
    axes.axhline(y_cutoff, color=colors[2], linestyle="--", linewidth=1)
    for set_scale, values, cutoff in (axes.set_xscale, x, x_cutoff), (axes.set_yscale, y, y_cutoff):
        if np.any(values > 10 * cutoff):  # keep the regular rows visible
            set_scale("symlog", linthresh=10 ** np.ceil(np.log10(cutoff)))
    axes.margins(0.12)
    axes.set(xlabel="score distance", ylabel="orthogonal distance", xlim=0, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)

    positions: list[Array] = []
    for index in farthest[ratios[farthest] > 1]:
        point = x[index], y[index]
        position = (axes.transScale + axes.transLimits).transform(point)
        text = str(labels[int(index)])[:_MAX_LABEL_LENGTH]
        overlaps = (
            np.all(abs(position - other) < (0.025 * len(text), 0.05)) for other in positions
        )
        if len(positions) < _MAX_LABEL_COUNT and not any(overlaps):
            positions.append(position)
            axes.annotate(
                text,
                point,
                (0, 4),
                textcoords="offset points",
                horizontalalignment="center",
                color=colors[2],
                fontsize="small",
                parse_math=False,
            )
