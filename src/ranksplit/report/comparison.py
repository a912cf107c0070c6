"""The report of `ranksplit compare`: a sortable table, and images side by side."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.plotting.formatting import format_value
from ranksplit.plotting.heatmap import Heatmap, estimate_center, estimate_half_range
from ranksplit.plotting.images import DisplayRange, encode_array
from ranksplit.report.page import render_page

type Rows = Sequence[Mapping[str, Any]]
type Galleries = Mapping[str, Mapping[str, Array]]

_MAX_LOSSLESS_PIXELS = 128 * 128  # smaller images are upscaled, which would show JPEG blocks


class _Column(NamedTuple):
    """`direction` is 1 if higher is better, -1 if lower is better, and 0 if neither."""

    title: str
    format_spec: str = ""
    direction: int = 0
    multiplier: int = 1


_COLUMNS = {
    "method": _Column("method"),
    "f_measure": _Column("F-measure", ".3f", 1),
    "precision": _Column("precision", ".3f", 1),
    "recall": _Column("recall", ".3f", 1),
    "psnr": _Column("PSNR, dB", ".2f", 1),
    "fsim": _Column("FSIM", ".3f", 1),
    "error": _Column("error", ".2e", -1),
    "rank": _Column("rank"),
    "foreground_share": _Column("foreground", ".1%"),
    "changed_share": _Column("changed", ".1%"),
    "outlier_share": _Column("outliers", ".1%"),
    "iterations": _Column("iterations"),
    "converged": _Column("converged"),
    "seconds_per_frame": _Column("ms per frame", ".2f", -1, 1000),
    "seconds": _Column("seconds", ".3f", -1),
}


def format_table(rows: Rows) -> list[list[str]]:
    """Return the header and then each of `rows`, as formatted cells."""
    keys = _get_column_keys(rows)
    header = [_COLUMNS[key].title for key in keys]
    return [header, *([_format_cell(key, row[key]) for key in keys] for row in rows)]


def render_comparison_page(
    title: str, input_type: str, rows: Rows, galleries: Galleries, notes: Sequence[str]
) -> str:
    """Render the `rows`, `galleries` and `notes` of a `Comparison`.

    `input_type` is "matrix", "images" or "video".
    """
    keys = _get_column_keys(rows)[1:]
    # With several images, the caption's statistic is not that of the image above it.
    prefix = "mean " * (input_type == "images" and len(galleries) > 1)
    captions = {
        row["method"]: f"{prefix}{_COLUMNS[key].title}: {_format_cell(key, row[key])}"
        for row in rows
        for key in keys[:1]
    }
    is_matrix = input_type == "matrix"
    return render_page(
        "comparison.html",
        title=title,
        command="comparison",
        notes=notes,
        columns=[_COLUMNS[key] for key in keys],
        rows=[{**row, "cells": [_make_cell(key, row[key], rows) for key in keys]} for row in rows],
        galleries=_encode_heatmaps(galleries) if is_matrix else _encode_images(galleries),
        captions=captions,
        is_matrix=is_matrix,
    )


def _get_column_keys(rows: Rows) -> list[str]:
    return [key for key in rows[0] if key in _COLUMNS]


def _is_missing(value: Any) -> bool:
    return value is None or value != value


def _format_cell(key: str, value: Any) -> str:
    column = _COLUMNS[key]
    if _is_missing(value):
        return "-"
    if column.format_spec:
        return format(column.multiplier * float(value), column.format_spec)
    return format_value(value)


def _make_cell(key: str, value: Any, rows: Rows) -> dict[str, object]:
    """`sort_key` is the index among the column's sorted values, so the script parses no numbers."""
    values = sorted({row[key] for row in rows if not _is_missing(row[key])})
    sort_key = None if _is_missing(value) else values.index(value)
    best_key = {1: len(values) - 1, 0: math.nan, -1: 0}[_COLUMNS[key].direction]
    is_best = len(values) > 1 and sort_key == best_key
    return {"text": _format_cell(key, value), "sort_key": sort_key, "is_best": is_best}


def _encode_images(galleries: Galleries) -> dict[str, dict[str, str]]:
    """Images with the dtype of their gallery's input use its display range."""

    def make_uri(image: Array, source: Array) -> str:
        display_range = DisplayRange.from_images([source]) if image.dtype == source.dtype else None
        lossless = math.prod(image.shape[:2]) <= _MAX_LOSSLESS_PIXELS
        return encode_array(image, display_range=display_range, lossless=lossless)

    return {
        title: {name: make_uri(image, gallery["input"]) for name, image in gallery.items()}
        for title, gallery in galleries.items()
    }


def _encode_heatmaps(galleries: Galleries) -> dict[str, dict[str, str]]:
    """Each column gets the color range of its input column, so that no unit dominates."""
    data = galleries["Low rank"]["input"]
    centers = np.array([estimate_center(column) for column in data.T])
    half_ranges = np.array([estimate_half_range(column, 0.9) for column in (data - centers).T])

    def make_uri(title: str, part: Array) -> str:
        values = (part if title == "Sparse" else part - centers) / half_ranges
        return Heatmap(title, values, 0, 1.5).to_data_uri()

    return {
        title: {name: make_uri(title, part) for name, part in gallery.items()}
        for title, gallery in galleries.items()
    }
