"""Batched decomposition of many small matrices, such as the patch groups of an image."""

from dataclasses import replace

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.decomposition.layouts import BatchLayout, FrameLayout, Layout
from ranksplit.decomposition.method import Method
from ranksplit.decomposition.options import Options, validate_options
from ranksplit.decomposition.registry import get_method
from ranksplit.decomposition.solution import compute_solution
from ranksplit.decomposition.validation import validate_input
from ranksplit.storage import Storage


def _batch_weights(spec: Method) -> Method:
    """Return `spec` with its default weights computed for each group, on its own scale."""
    if (compute_weights := spec.compute_weights) is None:
        return spec

    def compute_batch_weights(groups: Array, observed: Array | None) -> Array:
        masks = [None] * len(groups) if observed is None else observed
        return np.stack(list(map(compute_weights, groups, masks)))

    return replace(spec, compute_weights=compute_batch_weights)


def compute_low_rank_batch(
    groups: Array,
    method: str,
    mask: Array | None = None,
    lam: float | None = None,
    max_iter: int | None = None,
    rank: int | None = None,
    tol: float | None = None,
    outliers: float | None = None,
) -> Array:
    """Return the low-rank part of each matrix in `groups`, of shape (groups, samples, ...).

    All groups are solved together if the method supports batching. Reaching `max_iter` issues no
    warning, and a method that does not accept `lam`, `rank` or `outliers` ignores them.
    """
    spec, storage = get_method(method), Storage()
    options = Options(max_iter=max_iter, tol=tol)
    options["lam"] = lam if "lam" in spec.options else None
    options["rank"] = rank if "rank" in spec.options else None
    options["outliers"] = outliers if "outliers" in spec.options else None
    user_options = validate_options(options, spec.name, spec.accepted_options)

    def compute_low_rank(
        spec: Method, values: Array, observed: Array | None, layout: Layout
    ) -> Array:
        data = validate_input(values, observed)
        spec.check_input(data)
        parts = compute_solution(data, spec, layout, user_options, storage).parts
        return np.asarray(parts.build_group("low_rank")["low_rank"])

    # Estimating these options takes a pilot run on one matrix.
    needs_pilot = any(
        name in spec.options and name not in user_options for name in ("rank", "outliers")
    )
    layout: Layout = BatchLayout(groups.shape)
    has_pixel_rows = spec.layout is not FrameLayout or groups[0, 0].size > groups.shape[1]
    if spec.supports_batching and len(groups) > 1 and has_pixel_rows and not needs_pilot:
        # All groups follow one penalty schedule, so normalize their magnitudes.
        zero_filled = groups if mask is None else np.where(mask, groups, 0)
        scales = abs(zero_filled).mean(axis=tuple(range(1, groups.ndim)), keepdims=True)
        scales[scales == 0] = 1
        low_rank = compute_low_rank(_batch_weights(spec), groups / scales, mask, layout)
        return np.asarray(low_rank * scales)
    masks, layout = [None] * len(groups) if mask is None else mask, spec.layout(groups.shape[1:])
    return np.stack(
        [compute_low_rank(spec, *pair, layout) for pair in zip(groups, masks, strict=True)]
    )
