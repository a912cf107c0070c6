"""Fits every row of a problem to a model, wherever its blocks are stored."""

import math
from dataclasses import dataclass

import numpy as np

from ranksplit._utils.arrays import cast
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import MAX_UNCOMPILED_SIZE, Backend, Operands
from ranksplit.backends.reduction import adjoint
from ranksplit.linalg.factors import Factors, compute_thin_svd
from ranksplit.prox.ops import maximum, minimum, where
from ranksplit.solvers.auto.model import MAX_ORDINARY_LEVEL, OUTLIER_SIGMA, FactorModel, Rows
from ranksplit.solvers.auto.rows import RowFitter, split_rows
from ranksplit.solvers.auto.sample import ROWS_PER_COLUMN, UNIFORM_VARIANCE
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.solvers.preprocessing import Preprocessing
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block


@dataclass(frozen=True)
class RowReader:
    """Reads rows without clipping them, as columns may differ in scale by any factor."""

    backend: Backend
    matrix: ObservedMatrix
    preprocessing: Preprocessing

    def read_rows(self, rows: slice) -> Rows:
        upload, limits = self.backend.upload_contiguous, self.matrix.detection_limits
        values = upload(self.matrix.read_rows(rows))
        if limits is None:
            values = self.preprocessing.shift_and_scale(values, rows)
            return Rows(values, 1.0) if self.matrix.weights is None else Rows.from_nan(values)
        limits = upload(limits[rows, :], np.dtype(float))
        values = self.preprocessing.shift_and_scale(where(limits > 0, limits / 2, values), rows)
        widths = where(limits > 0, limits / self.preprocessing.scale, 0.0)
        return Rows.from_nan(values)._replace(interval_variance=UNIFORM_VARIANCE * widths**2)


def fit_all_rows(
    problem: Problem, model: FactorModel, feature_axis: int, min_threshold: float
) -> tuple[Factors, Entries]:
    """Return the SVD of the low-rank part, and the residual above which an entry is an outlier.

    A noisy feature raises its thresholds freely, but a noisy sample only by MAX_ORDINARY_LEVEL:
    beyond that, the whole sample is an outlier.
    """
    (m, n), blocks, backend = problem.shape, problem.blocks, problem.backend
    reader = RowReader(backend, problem.matrix, problem.preprocessing)
    max_level, column_factors = MAX_ORDINARY_LEVEL, np.ones(n)
    if feature_axis == 0:
        column_factors = np.minimum(max_level * np.median(model.sigma) / model.sigma, 1)
        max_level = math.inf

    is_exact = OUTLIER_SIGMA * model.sigma.max() <= min_threshold

    def fit_block(block: Block) -> Operands:
        fitter, factors = (
            RowFitter(backend, model, m * n > MAX_UNCOMPILED_SIZE),
            backend.upload_contiguous(column_factors),
        )
        start, scores, thresholds = block.rows.start, [], []
        for batch in split_rows(backend, (block.height, n)):
            fit = fitter.fit(reader.read_rows(slice(start + batch.start, start + batch.stop)))
            scores.append(fit.scores)
            if not is_exact:
                limits = fit.thresholds * (minimum(fit.levels, max_level) * factors)
                thresholds.append(cast(maximum(limits, min_threshold), np.float32))
        return tuple(backend.xp.concat(x) for x in (scores, thresholds) if x)

    specs = ((m, model.rank), model.loadings.dtype), ((m, n), np.dtype(np.float32))
    scores, *rest = blocks.gather(fit_block, *specs[: 1 if is_exact else 2])
    thresholds = min_threshold if is_exact else rest[0]
    loadings, max_size = model.loadings, blocks.storage.max_training_size
    if (
        max_size < n * min(m, ROWS_PER_COLUMN * n)
        and model.max_level == math.inf
        and model.rank
        and not is_exact
    ):
        loadings = _update_loadings(problem, reader, scores, loadings, thresholds)
    svd = compute_thin_svd(
        blocks, lambda block: scores[block.rows, :], loadings, len, problem.dtype
    )
    return svd, thresholds


def _update_loadings(
    problem: Problem, reader: RowReader, scores: Entries, loadings: Array, thresholds: Entries
) -> Array:
    """Take one least-squares step on the inliers of all rows, if the sample held too few."""
    backend = problem.backend

    def sum_block(block: Block) -> Operands:
        rows, left = reader.read_rows(block.rows), backend.upload_contiguous(scores[block.rows, :])
        residual = (rows.values - left @ backend.upload_contiguous(loadings)) * rows.observed
        is_inlier = abs(residual) < backend.upload_contiguous(thresholds[block.rows, :])
        return adjoint(left) @ left, adjoint(left) @ where(is_inlier, residual, 0.0)

    gram, gradient = problem.blocks.map_reduce(sum_block)
    return np.asarray(loadings + np.linalg.lstsq(gram, gradient)[0])
