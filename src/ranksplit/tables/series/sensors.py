"""What the other sensors predict at the same instant, by the default method of `decompose`."""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.decomposition import decompose
from ranksplit.tables.series.scales import estimate_scales

MIN_SENSOR_COUNT = 3
"""With fewer sensors, a disagreement cannot be attributed to one of them."""

_MAX_SCALE_RATIO = 0.5


class SensorFit(NamedTuple):
    low_rank: Array
    """NaN in a row without a value."""
    is_outlier: Array
    scales: Array
    """Of the residuals."""
    components: Array


def fit_sensors(values: Array, period: int, threshold: float) -> SensorFit:
    """Decompose (time, sensors) values, in which NaN is missing."""
    result = decompose(values)
    residual = values - result.low_rank
    scales = estimate_scales(residual, period)
    is_outlier = (result.sparse != 0) & (abs(residual) > threshold * scales)
    return SensorFit(result.low_rank, is_outlier, scales, result.factors.right)


def find_redundant_entries(fit: SensorFit, is_known: Array, temporal_scales: Array) -> Array:
    """Mark the entries that the other sensors predict far better than neighboring times do."""
    scales = np.median(fit.scales, axis=0)
    leverages = (np.linalg.qr((fit.components / scales).T)[0] ** 2).sum(axis=1)
    # The leave-one-out error is the residual divided by 1 - leverage.
    is_redundant = scales < _MAX_SCALE_RATIO * (1 - leverages) * np.median(temporal_scales, axis=0)
    known_counts = np.count_nonzero(is_known & is_redundant, axis=1, keepdims=True)
    return np.asarray(is_redundant & (known_counts >= max(2 * len(fit.components), 1)))
