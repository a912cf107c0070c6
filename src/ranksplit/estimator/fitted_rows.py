"""Rows together with their fit to a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends import open_backend
from ranksplit.estimator.table_model import TableModel, get_scores
from ranksplit.solvers.auto.model import MAX_ORDINARY_LEVEL, Rows
from ranksplit.solvers.auto.rows import RowFit, split_rows


@dataclass(frozen=True)
class FittedRows:
    model: TableModel
    values: Array
    scores: Array
    """NaN for a row without observed values."""
    is_outlier: Array

    @classmethod
    def from_values(cls, model: TableModel, values: Array) -> Self:
        is_outlier = np.empty(values.shape, bool)

        def mark_outliers(batch: slice, rows: Rows, fit: RowFit) -> Array:
            thresholds = fit.thresholds * np.minimum(fit.levels, MAX_ORDINARY_LEVEL)
            is_fill_value = ~np.isnan(values[batch]) & (rows.observed == 0)
            is_outlier[batch] = (
                abs(model.compute_residual(rows, fit)) > thresholds
            ) | is_fill_value
            return get_scores(batch, rows, fit)

        return cls(model, values, model.map_rows(values, mark_outliers), is_outlier)

    def read_rows(self, index: slice | Array) -> tuple[Array, Array]:
        """Return the rows, and the same with estimates in place of outliers and missing values."""
        values, estimates = self.values[index], self.model.reconstruct_rows(self.scores[index])
        is_replaced = self.is_outlier[index] | np.isnan(values) | self.model.is_empty
        return values, np.where(is_replaced, estimates, values)

    def map_batches(self, function: Callable[[Array, Array], Array]) -> Array:
        """Apply `function` to the result of `read_rows` for each batch, and concatenate."""
        with open_backend(self.values.size) as backend:
            batches = split_rows(backend, self.values.shape)
            results = backend.map_reduce(lambda rows: ([function(*self.read_rows(rows))],), batches)
        return np.concatenate(results[0])
