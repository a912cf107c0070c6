"""Compare methods by the low-rank part that they recover from a matrix."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.comparison.trials import DEFAULT_METHODS, Comparison, Metrics, Previews, run_trials
from ranksplit.decomposition import METHODS, Decomposition, decompose
from ranksplit.decomposition.options import Options
from ranksplit.decomposition.validation import validate_input
from ranksplit.plotting.sampling import compute_stride, load_subsample

_MAX_PREVIEW_SIDE = 240  # rows and columns of a heat map


def compare_matrix(
    X: Array,
    methods: Sequence[str] = DEFAULT_METHODS,
    *,
    truth: Array | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Decompose a matrix with each method.

    Parameters
    ----------
    X
        The data, with NaN at missing entries.
    methods
        The names of the methods.
    truth
        The true low-rank part.
    **options
        The options of `decompose`. `rank` is passed only to the methods that accept it, and
        `progress` counts methods.

    Returns
    -------
    Comparison
        Its rows have `rank`, `outlier_share`, `iterations`, `converged` and `seconds`; with
        `truth`, also `error`, the relative Frobenius error of the low-rank part.
    """
    validate_input(X)  # invalid data raises one error instead of a failure per method
    if truth is not None and truth.shape != X.shape:
        raise ValueError(f"truth has shape {truth.shape}; expected the shape of X, {X.shape}")
    progress = options.pop("progress", None)
    observed_count = np.count_nonzero(~np.isnan(X))

    def run_method(method: str) -> Decomposition:
        has_rank = "rank" in METHODS[method].accepted_options
        result = decompose(X, method, **(options if has_rank else options | Options(rank=None)))
        _ = result.low_rank  # computed on first access, which belongs in the timing
        return result

    def evaluate_result(result: Decomposition, seconds: float) -> tuple[Metrics, Previews]:
        metrics: Metrics = {}
        if truth is not None:
            metrics["error"] = compute_relative_error(truth, result.low_rank)
        metrics |= {
            "rank": result.rank,
            "outlier_share": float(np.count_nonzero(result.sparse) / observed_count),
            "iterations": result.n_iter,
            "converged": result.converged,
            "seconds": seconds,
        }
        low_rank, sparse = _make_preview(result.low_rank), _make_preview(result.sparse)
        return metrics, {"Low rank": low_rank, "Sparse": sparse}

    previews = {"input": {"Low rank": _make_preview(X)}}
    if truth is not None:
        low_rank = _make_preview(truth)
        previews["truth"] = {"Low rank": low_rank, "Sparse": _make_preview(X) - low_rank}
    callback = progress if callable(progress) else None
    return run_trials(methods, run_method, evaluate_result, previews, callback)


def compute_relative_error(truth: Array, estimate: Array) -> float:
    """Return the Frobenius error over entries that are not NaN in either; NaN if `truth` is 0."""
    mask = ~(np.isnan(truth) | np.isnan(estimate))
    expected = truth[mask].astype(np.result_type(truth, float))
    peak = abs(expected).max(initial=0)  # normalize by it, or the squares may overflow
    if not peak:
        return math.nan
    error = np.linalg.norm((estimate[mask] - expected) / peak)
    return float(error / np.linalg.norm(expected / peak))


def _make_preview(values: Array) -> Array:
    """Return the real part of evenly spaced rows and columns."""
    matrix = values.reshape(len(values), -1)
    strides = (compute_stride(size, _MAX_PREVIEW_SIDE) for size in matrix.shape)
    return load_subsample(matrix, *strides).real.astype(float)
