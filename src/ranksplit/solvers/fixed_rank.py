"""Fixed-rank solvers, which alternate an entrywise rule on D - L with a rank projection."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Operands
from ranksplit.linalg.sketched_svd import SketchedSVD
from ranksplit.linalg.statistics import compute_median, compute_quantile
from ranksplit.prox.ops import clip, inner
from ranksplit.prox.rules import BoxConstraint, HardThreshold, Rule, SoftThreshold
from ranksplit.solvers.driver import Iterate, Solver, compute_rounding_threshold
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block


class InlierStep(NamedTuple):
    """Z = L + C, where C is the residual of `rule` at D - L; sums the squares of C."""

    rule: Rule

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (low_rank,), (d, w) = state, data
        c = self.rule.compute_residual(d - low_rank, d, w)
        return (low_rank + c,), (inner(c, c),)


def initialize_clipped[S: SketchedSVD[Problem]](svd: S) -> S:
    """Sketch D clipped around the initial L or the median of D, and return `svd`.

    Initializing from the unclipped D fails on large outliers.
    """
    problem, backend = svd.problem, svd.problem.backend
    svd.select_precision(problem.frobenius_norm)
    median = compute_median(problem.sample)

    def get_center(rows: Array | slice) -> Entries:
        if problem.matrix.initial_low_rank is None:
            return np.full((1, 1), median)
        return problem.get_initial_low_rank(rows)

    spread = compute_median(abs(problem.sample - get_center(problem.sample_rows)))
    step = InlierStep(SoftThreshold(5 * spread or problem.preprocessing.clip_bound))

    def clip_block(block: Block) -> Entries:
        z = backend.zeros((block.height, problem.shape[1]), svd.compute_dtype)
        z += backend.upload_contiguous(get_center(block.rows), svd.compute_dtype)
        backend.apply(step, (z,), problem.get_operands(block))
        return z

    svd.initialize(clip_block, power_steps=2)
    return svd


def truncate_values(values: Array, rank: int) -> Array:
    """Set all but the `rank` largest singular values to 0."""
    return np.where(np.arange(values.shape[-1]) < rank, values, 0.0)


class ConvergenceMonitor:
    """Tests convergence on the change of L between iterations."""

    def __init__(self, svd: SketchedSVD[Problem], tol: float) -> None:
        self._svd, self._tol, self._previous_threshold = svd, tol, math.inf
        svd.tracks_change = True

    def make_iterate(self, threshold: float) -> Iterate:
        """Return the iterate in which entries of D - L above `threshold` are outliers."""
        svd, problem, tol = self._svd, self._svd.problem, self._tol
        svd.select_precision(svd.change / 2)
        reference_norm = min(svd.norm, problem.robust_norm) or problem.robust_norm
        residual = max(svd.change / reference_norm, problem.epsilon)
        # Under dense noise the last digits of L converge slowly and are insignificant.
        is_at_noise_level = threshold > 0.99 * self._previous_threshold
        fraction, self._previous_threshold = min(1e-3, 1e4 * tol) * is_at_noise_level, threshold
        negligible_change = fraction * threshold * math.sqrt(problem.observed_count)
        converged = residual <= tol or svd.change < negligible_change
        threshold = max(threshold, compute_rounding_threshold(problem, 4 * max(residual, tol)))
        return Iterate(svd.get_factors, svd.rank, residual, converged, HardThreshold(threshold))


def _run_soft_thresholding(svd: SketchedSVD[Problem], monitor: ConvergenceMonitor) -> Solver:
    problem = svd.problem
    threshold = problem.preprocessing.spread  # start high, so that rows of large norm are fitted
    while True:
        median_error = compute_median(abs(problem.sample - svd.preview_sample(svd.values)))
        threshold = max(0.8 * threshold, 3 * median_error)
        svd.run_pass(svd.values, problem.make_block_update(InlierStep(SoftThreshold(threshold))))
        yield monitor.make_iterate(threshold)


def solve_fast_pcp(problem: Problem, rank: int, tol: float) -> Solver:
    """Soft-threshold D - L at a level that decreases with its median magnitude."""
    svd = initialize_clipped(SketchedSVD(problem, rank))
    return _run_soft_thresholding(svd, ConvergenceMonitor(svd, tol))


def solve_godec(problem: Problem, rank: int, outlier_fraction: float, tol: float) -> Solver:
    """Assign the largest `outlier_fraction` of the observed entries of D - L to the sparse part."""
    svd = initialize_clipped(SketchedSVD(problem, rank))
    monitor = ConvergenceMonitor(svd, tol)
    outlier_count = round(outlier_fraction * problem.observed_count)
    # The clipped start underfits rows of large norm, which a hard threshold would discard entirely.
    for iterate in islice(_run_soft_thresholding(svd, monitor), 8):
        yield replace(iterate, converged=False)
    for iteration in count():
        sample_errors = abs(problem.sample - svd.preview_sample(svd.values))
        build, reconstruct = svd.begin_pass(svd.values), svd.make_reconstructor()
        threshold = _select_threshold(problem, build, reconstruct, sample_errors, outlier_count)
        update = problem.make_block_update(InlierStep(HardThreshold(threshold)))
        svd.update_sketch(lambda block: update(block, reconstruct(block)))  # noqa: B023
        iterate = monitor.make_iterate(threshold)
        # The L of iteration 0 still comes from soft thresholding.
        yield iterate if iteration else replace(iterate, converged=False)


def _select_threshold(
    problem: Problem,
    build: Callable[[Block], Entries],
    reconstruct: Callable[[Block], Entries],
    sample_errors: Array,
    outlier_count: int,
) -> float:
    """Return the magnitude that exactly `outlier_count` entries of D - L exceed.

    A pass collects only the entries in a bracket around the sample quantile. The first pass gets L
    from `build`; retries with a wider bracket get it from `reconstruct`.
    """
    fraction = outlier_count / problem.observed_count
    margin = 3 * math.sqrt(fraction / sample_errors.size) + 1 / sample_errors.size

    def collect_bracket(
        lower: float, upper: float, get_low_rank: Callable[[Block], Entries]
    ) -> tuple[int, Array]:
        def process_block(block: Block) -> Operands:
            errors = abs(problem.get_data(block) - get_low_rank(block)) * block.weights
            is_above = errors > upper
            return problem.backend.xp.count_nonzero(is_above), [
                errors[(errors > lower) & ~is_above]
            ]

        above_count, parts = problem.blocks.map_reduce(process_block)
        return outlier_count - int(above_count), np.concatenate(parts)

    for get_low_rank in (build, *[reconstruct] * 64):
        lower = (
            compute_quantile(sample_errors, 1 - fraction - margin)
            if fraction + margin < 1
            else -1.0
        )
        upper = (
            compute_quantile(sample_errors, 1 - fraction + margin)
            if fraction > margin
            else math.inf
        )
        index, candidates = collect_bracket(lower, upper, get_low_rank)
        if 0 <= index < len(candidates):
            break
        margin *= 4
    # Round up, so that rounding error cannot move the selected entry into the sparse part.
    return float(-np.partition(-candidates, index)[index]) * (1 + 4 * problem.epsilon)


def solve_linf1_constrained(
    problem: Problem, rank: int, radius: float, axis: int, tol: float
) -> Solver:
    """Project D - L onto the l-infinity,1 ball of `radius`, whose groups extend along `axis`."""
    from ranksplit.solvers.linf1 import RowGroups, find_caps  # imports numba

    svd, backend = initialize_clipped(SketchedSVD(problem, rank)), problem.backend
    monitor = ConvergenceMonitor(svd, tol)
    groups = np.empty(problem.shape if axis else problem.shape[::-1], problem.dtype)
    residual = groups if axis else groups.T
    while True:
        build = svd.begin_pass(svd.values)

        def store_residual(block: Block) -> None:
            residual[block.rows] = problem.get_data(block) - build(block)  # noqa: B023

        problem.blocks.for_each(store_residual)
        caps = np.expand_dims(find_caps(RowGroups(groups, backend), radius).values, axis)

        def subtract_sparse(block: Block) -> tuple[Entries, Entries]:
            sparse = clip(residual[block.rows], caps[block.rows] if axis else caps)  # noqa: B023
            return problem.get_data(block) - backend.upload_contiguous(sparse, problem.dtype), 0.0

        svd.update_sketch(subtract_sparse)
        yield replace(monitor.make_iterate(0.0), noise_rule=BoxConstraint(1.0), noise_weights=caps)
