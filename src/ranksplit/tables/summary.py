"""The summary that `split_file` returns."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.decomposition import Decomposition
from ranksplit.io.dataset import Dataset
from ranksplit.linalg.statistics import estimate_column_scales
from ranksplit.tables.outputs import CellCounts, get_row_names

_SERIES_SETTINGS = "period", "long_period"
_MAX_LISTED_COUNT = 5
_MAX_SAMPLE_SIZE = 2**20
"""In cells: the variance explained in a longer table is computed from evenly spaced rows."""


def build_summary(dataset: Dataset, result: Decomposition, counts: CellCounts) -> dict[str, object]:
    """Describe the input and the fit. Columns and rows are listed only for a table."""
    summary = {
        **dataset.metadata,
        "shape": " x ".join(map(str, result.shape)),
        "missing_cells": counts.missing_count,
    }
    if dataset.detection_limits is not None:
        summary["cells_under_a_limit"] = int(np.count_nonzero(dataset.detection_limits > 0))
    summary["method"] = result.method
    summary |= {name: result.settings[name] for name in _SERIES_SETTINGS if name in result.settings}
    summary |= {
        "converged": result.converged,
        "iterations": result.n_iter,
        "rank": result.rank,
        "outliers": counts.outlier_count,
        "outlier_share": counts.outlier_count / (math.prod(result.shape) - counts.missing_count),
    }
    if not dataset.column_names:
        return summary
    names = dataset.column_names
    return summary | {
        "fitted_columns": [*itertools.compress(names, ~counts.empty_column_mask)],
        "variance_explained": _compute_variance_explained(result),
        "most_outliers_by_row": _list_largest(counts.row_outlier_counts, get_row_names(dataset)),
        "most_outliers_by_column": _list_largest(counts.column_outlier_counts, names),
    }


def _compute_variance_explained(result: Decomposition) -> float:
    """Return the mean R^2 of the low-rank part over the columns of `cleaned` that vary."""
    step = math.ceil(math.prod(result.shape) / _MAX_SAMPLE_SIZE)
    cleaned, low_rank = (np.asarray(x[::step]) for x in (result.cleaned, result.low_rank))
    is_known = cleaned == cleaned
    scales, counts = estimate_column_scales(cleaned), is_known.sum(axis=0).clip(1)
    cleaned, low_rank = (np.where(is_known, x / scales, 0) for x in (cleaned, low_rank))
    totals = np.sum(((cleaned - cleaned.sum(axis=0) / counts) * is_known) ** 2, axis=0)
    is_varying = totals > np.finfo(totals.dtype).eps * counts
    ratios = np.sum((cleaned - low_rank) ** 2, axis=0)[is_varying] / totals[is_varying]
    return float(np.mean(1 - ratios.clip(max=1))) if len(ratios) else 1.0


def _list_largest(counts: Array, names: Sequence[Any] | Any) -> dict[str, int]:
    indices = np.argsort(-counts, kind="stable")[:_MAX_LISTED_COUNT].tolist()
    return {str(names[index]): int(counts[index]) for index in indices if counts[index]}
