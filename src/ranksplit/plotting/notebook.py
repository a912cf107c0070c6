"""An HTML summary of a decomposition, for a notebook's output cell."""

from collections.abc import Mapping
from html import escape

from ranksplit.plotting.formatting import format_value
from ranksplit.plotting.images import THUMBNAIL_SIDE, encode_array
from ranksplit.plotting.parts import Parts, is_image_stack, make_heatmaps, make_peak_panels

MAX_NOTEBOOK_ENTRIES = 2**26
"""Callers show only the repr of a larger result, so that displaying it does not build its parts."""


def render_notebook_html(
    parts: Parts,
    *,
    method: str,
    rank: int,
    converged: bool,
    n_iter: int,
    residual: float,
    gap: float | None,
    settings: Mapping[str, object],
) -> str:
    """Render the statistics of a decomposition and a thumbnail of each part.

    Parameters
    ----------
    parts
        The arrays to draw.
    method, rank, converged, n_iter, residual, gap, settings
        The attributes of the `Decomposition`.

    Returns
    -------
    str
        An HTML fragment with no script and no style sheet.
    """
    shape = parts.sparse.shape
    if is_image_stack(shape):
        index, panels = make_peak_panels(parts, THUMBNAIL_SIDE)
        uris = {title: encode_array(image) for title, image in panels.items()}
        caption, attributes = f" Frame {index}:", ""
    else:
        uris = {heatmap.title: heatmap.to_data_uri() for heatmap in make_heatmaps(parts)}
        caption, attributes = "", ' height="150" style="height: 150px; image-rendering: pixelated"'
    images = "".join(
        f'<div style="width: 180px"><small>{title}</small><br>'
        f'<img src="{uri}" alt="{title}" width="180"{attributes}></div>'
        for title, uri in uris.items()
    )
    rows = "".join(
        f"<tr><th>{escape(name)}</th><td>{escape(format_value(value))}</td></tr>"
        for name, value in settings.items()
    )
    rank_suffix = " (capped)" if settings.get("rank_capped") else ""
    return (
        f"<div><p><b>Decomposition</b> of {' &times; '.join(map(format_value, shape))} "
        f"by {escape(method)}: <b>rank {rank}</b>{rank_suffix}, "
        f"{'converged' if converged else 'did not converge'} in {n_iter:,} iterations, "
        f"residual {residual:.1e}{'' if gap is None else f', gap {gap:.1e}'}.{caption}</p>"
        f'<div style="display: flex; flex-wrap: wrap; gap: 8px">{images}</div>'
        f"<details><summary>Settings</summary><table>{rows}</table></details></div>"
    )
