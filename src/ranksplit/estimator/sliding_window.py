"""The latest rows of a stream, and the drift test that triggers refitting."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.estimator.table_model import TableModel
from ranksplit.solvers.auto.model import Rows
from ranksplit.solvers.auto.rows import RowFit

_DRIFT_TEST_ROWS = 64
_MAX_MODEL_AGE = 8
"""The number of window lengths after which the model is refitted even without drift."""


class SlidingWindow:
    """Buffers the latest `size` rows, and at most `size` / 2 more between drift tests."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._batches: list[Array] = []
        self._training_row_count = self._rows_since_test = self._rows_since_fit = 0
        self._stale_row_count = 0  # buffered rows that may predate the last detected drift
        self._was_fit_on_stale_rows = False
        self._reference_rows: Array = np.empty((0, 0))

    def append_rows(self, values: Array) -> None:
        """Buffer a copy of the latest rows that have an observed value."""
        rows = values[-self.size :]
        if np.isnan(rows).any():
            rows = values[np.flatnonzero(~np.isnan(values).all(axis=1))[-self.size :]]
        if len(rows):
            self._batches.append(rows.copy())
            self._rows_since_test += len(rows)
            self._rows_since_fit += len(rows)
            self._stale_row_count -= len(rows)

    def collect_rows(self) -> Array:
        """Return the latest `size` rows and discard older ones."""
        self._batches = [np.concatenate(self._batches)[-self.size :].copy()]
        return self._batches[0]

    def record_fit(self) -> None:
        """Record that a model was fitted on the buffered rows."""
        rows = self.collect_rows()
        self._training_row_count, self._rows_since_test, self._rows_since_fit = len(rows), 0, 0
        self._was_fit_on_stale_rows = self._stale_row_count > 0
        self._reference_rows = rows[:: max(len(rows) // _DRIFT_TEST_ROWS, 1)].copy()

    def needs_refit(self, model: TableModel) -> bool:
        """Test `model` whenever half of the rows are new, regardless of the batch size."""
        if self._rows_since_test < min(self._training_row_count, self.size / 2):
            return False
        self._rows_since_test = 0
        if self._detect_drift(model):
            self._stale_row_count = self.size
            return True
        is_expired = self._rows_since_fit > _MAX_MODEL_AGE * self.size
        return self._was_fit_on_stale_rows or self._training_row_count < self.size or is_expired

    def _detect_drift(self, model: TableModel) -> bool:
        """Run a two-sample z-test on each row statistic."""
        old = _compute_row_statistics(model, self._reference_rows)
        new = _compute_row_statistics(model, self.collect_rows()[-_DRIFT_TEST_ROWS:])
        standard_error = np.sqrt(old.var(axis=0) / len(old) + new.var(axis=0) / len(new))
        return bool(np.any(abs(new.mean(axis=0) - old.mean(axis=0)) > 2.5 * standard_error))


def _compute_row_statistics(model: TableModel, values: Array) -> Array:
    """Return each row's mean clipped error, log score norm and number of observed values."""

    def summarize_rows(_: slice, rows: Rows, fit: RowFit) -> Array:
        counts = np.broadcast_to(rows.observed, rows.values.shape).sum(axis=1)
        errors = np.minimum(abs(model.compute_residual(rows, fit)) / fit.thresholds, 0.5)
        prior = model.factors
        distances = (fit.scores - prior.score_means) ** 2 @ (1 / prior.score_variances)
        return np.column_stack(
            [errors.sum(axis=1) / np.maximum(counts, 1), np.log1p(distances), counts]
        )

    return model.map_rows(values, summarize_rows)
