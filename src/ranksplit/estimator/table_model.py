"""The model of the default method for the rows of a table, in the table's own units."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends import Backend, Operands, open_backend
from ranksplit.linalg.statistics import compute_median, estimate_column_scales
from ranksplit.solvers.auto.candidates import Candidate
from ranksplit.solvers.auto.model import FactorModel, Noise, Rows
from ranksplit.solvers.auto.rank import MIN_STRENGTH, compute_leading_axes, compute_noise_edge
from ranksplit.solvers.auto.regression import SIGNIFICANT_SIGMA, estimate_prior
from ranksplit.solvers.auto.rows import RowFit, RowFitter, split_rows
from ranksplit.solvers.auto.sample import select_sample_rows
from ranksplit.solvers.auto.solver import iterate_selection
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.solvers.preprocessing import CLIP_FACTOR, MAX_BOUND_FACTOR, fit_preprocessing
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Blocks, Storage

_EDGE_MARGIN = 1.5
"""A component that was fitted to a minority also follows some of the noise of the majority."""


@dataclass(frozen=True)
class ColumnScaler:
    """Makes the model independent of the units of the columns."""

    origin: Array
    """Nonzero only to cut an offset down to CLIP_FACTOR scales, as noise may grow with size."""
    scales: Array
    center: Array
    """The median of each scaled column."""

    @classmethod
    def from_sample(cls, values: Array) -> Self:
        scales, median = estimate_column_scales(values), compute_median(values, 0)[0]
        center = np.clip(median / scales, -CLIP_FACTOR, CLIP_FACTOR)
        origin = np.where(abs(center) < CLIP_FACTOR, 0, median - center * scales)
        return cls(origin, scales, center)

    @np.errstate(over="ignore")
    def transform(self, values: Array) -> Array:
        """Return scaled values, with NaN for missing and fill values."""
        scaled = (values - self.origin) / self.scales
        scaled[abs(scaled - self.center) > CLIP_FACTOR * MAX_BOUND_FACTOR] = np.nan
        return np.asarray(scaled)


@dataclass(frozen=True)
class TableModel:
    scaler: ColumnScaler
    factors: FactorModel
    component_count: int
    """The number of directions in which the rows vary by more than the noise."""
    is_empty: Array
    """True for the columns without observed values."""
    converged: bool

    @classmethod
    def fit(cls, values: Array, rng: np.random.Generator) -> Self:
        """Learn from `values`, with NaN for missing entries. It has at least one component."""
        m, n = values.shape
        if m >= n:
            observed = values == values
            indices = select_sample_rows(values.shape, observed, rng, Storage.max_training_size)
            values = values[indices]
        resolution = max(float(np.finfo(values.dtype).eps) * 100, 1e-7)
        values = values.astype(float, copy=False)
        scaler = ColumnScaler.from_sample(values)
        scaled = scaler.transform(values)
        with open_backend(scaled.size) as backend:
            candidate = _select_model(backend, scaled, resolution, rng)
            model = (
                candidate.model if m >= n else _transpose_model(backend, candidate.model, scaled)
            )
        strengths = np.sqrt(len(scaled) * (1 + model.score_variances))
        edges = compute_noise_edge(scaled.shape, np.arange(model.rank), MIN_STRENGTH)
        count = int(np.count_nonzero(strengths > edges))
        table = cls(scaler, model, count, np.isnan(values).all(axis=0), candidate.converged)
        return table._add_components(values, 1 - count, rng)

    def map_rows(self, values: Array, extract: Callable[[slice, Rows, RowFit], Array]) -> Array:
        """Fit each row of `values`, and concatenate what `extract` takes from each batch."""
        with open_backend(values.size) as backend:
            fitter = RowFitter(backend, self.factors)

            def fit_batch(batch: slice) -> Operands:
                rows = Rows.from_nan(self.scaler.transform(np.ascontiguousarray(values[batch])))
                return ([extract(batch, rows, fitter.fit(rows))],)

            return np.concatenate(
                backend.map_reduce(fit_batch, split_rows(backend, values.shape))[0]
            )

    def compute_residual(self, rows: Rows, fit: RowFit) -> Array:
        return np.asarray((rows.values - fit.scores @ self.factors.loadings) * rows.observed)

    def reconstruct_rows(self, scores: Array) -> Array:
        """Return the low-rank rows in the table's units, with NaN in the empty columns."""
        origin = np.where(self.is_empty, np.nan, self.scaler.origin)
        return np.asarray(scores @ self.factors.loadings * self.scaler.scales + origin)

    def count_majority_components(self, scores: Array, majority_scores: Array) -> int:
        """Omit those that are near the noise in the majority, and twice as strong in all rows."""

        def compute_deviations(rows: Array) -> Array:
            unshrunk = (rows - rows.mean(axis=0)) * (1 + 1 / self.factors.score_variances)
            values = np.linalg.svdvals(unshrunk) / np.sqrt(len(rows))
            return np.pad(values, (0, count))[:count]

        count, shape = self.component_count, (len(majority_scores), len(self.is_empty))
        edges = compute_noise_edge(shape, np.arange(count), MIN_STRENGTH) / np.sqrt(shape[0])
        bounds = np.minimum(_EDGE_MARGIN * edges, compute_deviations(scores) / 2)
        return int(np.count_nonzero(compute_deviations(majority_scores) >= bounds))

    def _add_components(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """Append leading directions of the residual, with a prior that shrinks their scores."""
        model, column_count = self.factors, values.shape[1]
        if (count := min(count, column_count - model.rank)) <= 0:
            return self
        residual = self.map_rows(values, lambda _, rows, fit: self.compute_residual(rows, fit))
        white = np.clip(residual / model.sigma, -SIGNIFICANT_SIGMA, SIGNIFICANT_SIGMA)
        axes = compute_leading_axes(
            np.vstack([white, np.zeros((count, column_count))]), count, rng
        )[1]
        padded = replace(
            model,
            loadings=np.vstack([model.loadings, axes * model.sigma]),
            score_means=np.pad(model.score_means, (0, count)),
            score_variances=np.pad(model.score_variances, (0, count), constant_values=MIN_STRENGTH),
        )
        return replace(self, factors=padded)


def get_scores(batch: slice, rows: Rows, fit: RowFit) -> Array:
    """For `map_rows`: return the scores, with NaN for a row without observed values."""
    has_values = np.broadcast_to(rows.observed, rows.values.shape).any(axis=1)
    return np.where(has_values[:, None], fit.scores, np.nan)


def _select_model(
    backend: Backend, values: Array, tol: float, rng: np.random.Generator
) -> Candidate:
    """Run the selection of `decompose` on scaled `values`, with their long side as rows."""
    is_tall = len(values) >= values.shape[1]
    values = values if is_tall else values.T
    observed = values == values
    if not (max_abs := float(np.max(abs(values), where=observed, initial=0))):
        values, max_abs = (
            values + np.finfo(float).eps,
            np.finfo(float).eps,
        )  # PCP needs a nonzero norm
    matrix = ObservedMatrix(values, None if observed.all() else observed, max_abs)
    blocks = Blocks(Storage(), backend, (values.shape[0], values.shape[1]))
    preprocessing = fit_preprocessing(matrix, blocks, rng, remove_offset=False)
    scale = preprocessing.scale  # the model must stay in the units of `values`
    lengths = {
        name: getattr(preprocessing, name) * scale for name in ("clip_bound", "center", "spread")
    }
    problem = Problem(matrix, replace(preprocessing, scale=1.0, **lengths), blocks, rng)
    (candidate,) = deque(iterate_selection(problem, tol, None, 0.0, int(is_tall), False), maxlen=1)
    assert isinstance(candidate, Candidate)
    return candidate


def _transpose_model(backend: Backend, model: FactorModel, values: Array) -> FactorModel:
    """Convert a `model` of the columns of `values` into one of its rows."""
    fitter = RowFitter(backend, model)

    def fit_batch(batch: slice) -> Operands:
        fit = fitter.fit(Rows.from_nan(np.ascontiguousarray(values.T[batch])))
        return [fit.scores], [fit.levels[:, 0]]

    batches = split_rows(backend, values.T.shape)
    loadings, levels = map(np.concatenate, backend.map_reduce(fit_batch, batches))
    typical = np.median(model.sigma)
    sigma, row_weights = typical * levels, np.minimum(typical / model.sigma, 1) ** 2
    prior = estimate_prior(model.loadings.T, loadings.T, None, row_weights, sigma**-2)
    noise = Noise(*(np.median(term) * levels[None] for term in model.noise))
    return FactorModel(prior.loadings, prior.mean, prior.variances, sigma, noise, model.max_level)
