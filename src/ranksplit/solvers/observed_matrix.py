"""The input of every solver."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranksplit._utils.arrays import cast, get_dtype, get_namespace, take_rows
from ranksplit._utils.typing import Array, Entries


@dataclass(frozen=True)
class ObservedMatrix:
    """Validated values and their per-entry metadata. Solvers receive it as a tall matrix.

    The arrays belong to a storage and may exceed memory, so read them by rows.
    """

    values: Entries
    weights: Entries | None
    """False or 0 for a missing entry; None if all entries are observed with equal weight."""
    max_abs: float
    """The largest magnitude of an observed real or imaginary part."""
    detection_limits: Entries | None = None
    """The limit of a censored entry, which has weight 0 and lies in [0, limit]; NaN elsewhere."""
    initial_low_rank: Entries | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return get_dtype(self.values)

    def map_arrays(self, function: Callable[[Entries], Entries]) -> "ObservedMatrix":
        """Apply the same reshaping or indexing `function` to every array."""
        arrays = self.weights, self.detection_limits, self.initial_low_rank
        weights, limits, initial = (None if x is None else function(x) for x in arrays)
        return ObservedMatrix(function(self.values), weights, self.max_abs, limits, initial)

    def read_rows(self, rows: slice) -> Entries:
        """Return a double-precision copy of `rows`, with NaN for missing entries."""
        values, double = self.values[rows, :], np.result_type(self.dtype, float)
        if self.weights is None:
            return cast(values, double) if double != self.dtype else values * 1
        is_observed = cast(self.weights[rows, :], bool)
        return get_namespace(values).where(is_observed, cast(values, double), np.nan)

    def take_rows(self, rows: Array | slice) -> "ObservedMatrix":
        """Return `rows` of every array, on the host."""
        return self.map_arrays(lambda array: take_rows(array, rows))

    def read_host_rows(self, rows: Array | slice) -> Array:
        """Like `read_rows`, but accept an index array and return a NumPy array."""
        return np.asarray(self.take_rows(rows).read_rows(slice(None)))
