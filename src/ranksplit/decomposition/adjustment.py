"""Changes to the parts of a result that need no new fit."""

from dataclasses import replace

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.decomposition.result import Decomposition


def clip_nonnegative_features(result: Decomposition) -> Decomposition:
    """Clip the low-rank part at 0 in each feature in which X has no negative value."""
    scorer = result._create_scorer()
    if scorer.data.dtype.kind == "c":
        return result

    def find_negative(values: Array) -> Array:
        return np.asarray((values < 0).any(axis=0))

    has_negative = np.zeros(1, bool)
    arrays = [scorer.data.values]
    for _, mask in scorer.storage.map_row_blocks(find_negative, arrays, scorer.block_size):
        has_negative = has_negative | mask
    if has_negative.all():
        return result
    return replace(result, _parts=result._parts.clip_features(~has_negative), _built_parts={})


def apply_threshold(result: Decomposition, threshold: float) -> Decomposition:
    """Make the sparse part the entries whose score in `list_outliers` exceeds `threshold`."""
    parts = result._parts.set_thresholds(threshold * result._create_scorer().estimate_scales())
    settings = {**result.settings, "threshold": threshold}
    return replace(result, settings=settings, _parts=parts, _built_parts={})
