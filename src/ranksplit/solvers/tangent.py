"""Solvers that update L = U diag(s) V' in the tangent space of the fixed-rank manifold.

A pass accumulates U'C and the Gram matrix of [U, CV], where C is the inlier part of D - L. The next
U is a linear combination of those 2r columns.
"""

import math
from collections.abc import Callable
from itertools import count

import numpy as np

from ranksplit._utils.arrays import cast
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Gram, Operands
from ranksplit.linalg.sketched_svd import BlockUpdate, SketchedSVD, compute_whitening
from ranksplit.linalg.statistics import compute_quantile
from ranksplit.prox.rules import HardThreshold
from ranksplit.solvers.driver import Solver, make_constrained_iterate
from ranksplit.solvers.fixed_rank import (
    ConvergenceMonitor,
    InlierStep,
    initialize_clipped,
    truncate_values,
)
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block

_THRESHOLD_DECAY = 0.6  # per iteration of AccAltProj


class _TangentSVD(SketchedSVD[Problem]):
    """Sketches a point in the tangent space at L instead of Z."""

    def run_tangent_pass(
        self,
        shrunk_values: Array,
        update: BlockUpdate,
        get_coefficients: Callable[[Array, Array], Array],
    ) -> Array:
        """Build L, then sketch [U, CV] @ get_coefficients(U'C, V'), where C = Z - L."""
        backend = self.problem.backend
        build = self.begin_pass(shrunk_values)
        dtype = self.compute_dtype
        values, right = self.shrunk_values, self.right
        vectors, scales = (backend.upload_contiguous(x, dtype) for x in (right.T, values))

        def sketch_block(block: Block) -> Operands:
            z, sums = update(block, build(block))
            block.svd_input = backend.xp.concat(
                [block.left, backend.matmul(z, vectors) - block.left * scales], axis=1
            )
            gram = Gram(cast(block.svd_input, np.dtype(float)), backend)
            return sums, gram, backend.matmul(block.left.mT, z)

        sums, gram, projected_z = self._reduce_with_change(sketch_block)
        whitening, self._input_dtype = compute_whitening(gram, dtype), dtype
        projected_c = projected_z - gram[: len(values), : len(values)] * values @ right
        self._set_spectrum(whitening, whitening.T @ gram @ get_coefficients(projected_c, right))
        return np.asarray(sums)


def solve_accaltproj(problem: Problem, rank: int, tol: float) -> Solver:
    """Hard-threshold at a decaying level, project onto the tangent space, and truncate the rank."""
    svd = initialize_clipped(_TangentSVD(problem, rank))
    monitor, beta = ConvergenceMonitor(svd, tol), 0.5 / math.prod(problem.shape) ** 0.25
    svd.tracks_change = False

    def project_on_tangent_space(projected_c: Array, right: Array) -> Array:
        core = np.diag(svd.shrunk_values) - projected_c @ right.T
        return np.concatenate([core @ right + projected_c, right])

    for iteration in count():
        values, decay = svd.values, _THRESHOLD_DECAY**iteration
        threshold = beta * float(values[rank : rank + 1].sum() + decay * values[0])
        update = problem.make_block_update(InlierStep(HardThreshold(threshold)))
        (squared_residual,) = svd.run_tangent_pass(
            truncate_values(values, rank), update, project_on_tangent_space
        )
        iterate = make_constrained_iterate(svd, squared_residual, tol)
        # Under dense noise the residual plateaus, so also test the change of L.
        if svd.tracks_change and not iterate.converged:
            monitored = monitor.make_iterate(threshold)
            iterate = monitored if monitored.converged else iterate
        svd.tracks_change = decay < tol
        svd.select_precision(decay * problem.frobenius_norm / 10)
        yield iterate


def solve_scaled_gd(problem: Problem, rank: int, outlier_fraction: float, tol: float) -> Solver:
    """Run preconditioned gradient descent on both factors.

    Entries among the largest `2 * outlier_fraction` of both their row and column are excluded.
    """
    svd, backend = initialize_clipped(_TangentSVD(problem, rank)), problem.backend
    monitor, xp = ConvergenceMonitor(svd, tol), backend.xp
    # By chance, a short row may have more than twice the expected number of outliers.
    margin = max(outlier_fraction, 5 * math.sqrt(outlier_fraction / problem.shape[1]))
    quantile = max(1 - outlier_fraction - margin, 0.5)
    index = int(quantile * (problem.shape[1] - 1))
    step = InlierStep(HardThreshold(1 + 1e-5))  # retain the entry that equals the threshold

    def take_gradient_step(projected_c: Array, right: Array) -> Array:
        scales = svd.shrunk_values[:, None]
        updated_right = scales * right + 0.5 * projected_c
        return np.concatenate([updated_right, 0.5 * updated_right / scales])

    while True:
        values = truncate_values(svd.values, rank)
        sample_errors = abs(problem.sample - svd.preview_sample(values))
        column_thresholds = compute_quantile(sample_errors, quantile, axis=0)
        uploaded = backend.upload_contiguous(column_thresholds, problem.dtype)

        def update_block(block: Block, low_rank: Entries) -> tuple[Entries, Entries]:
            d = problem.get_data(block)
            errors = xp.sort(xp.astype(abs(d - low_rank), xp.float32), axis=1, stable=False)
            thresholds = xp.maximum(errors[:, index : index + 1], uploaded)  # noqa: B023
            return low_rank, backend.apply(step, (low_rank,), (d, thresholds))

        svd.run_tangent_pass(values, update_block, take_gradient_step)
        yield monitor.make_iterate(2 * float(np.median(column_thresholds)))
