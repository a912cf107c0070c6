"""Runs a method on validated input: preprocessing, the solver, and retries."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ranksplit._utils.arrays import get_float_dtype, get_namespace, move_like
from ranksplit._utils.typing import Entries, Progress
from ranksplit.decomposition.layouts import Layout
from ranksplit.decomposition.method import Method, SolverContext
from ranksplit.decomposition.options import STORAGE_OPTIONS
from ranksplit.decomposition.parts import Parts
from ranksplit.linalg.factors import Factors, compute_thin_svd
from ranksplit.linalg.sketched_svd import SketchedSVD
from ranksplit.linalg.slices import NO_SLICING
from ranksplit.prox.rules import HardThreshold
from ranksplit.solvers.driver import Iterate, IterationRecord, Solver, run_solver
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.solvers.preprocessing import (
    MAX_BOUND_FACTOR,
    fit_preprocessing,
    mask_extreme_entries,
)
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block, Blocks, Storage

_CLIP_BOUND_FACTORS = (1.0, 100.0, MAX_BOUND_FACTOR)


@dataclass(frozen=True)
class Solution:
    """The outcome of one solver run, without the solver's working arrays."""

    parts: Parts
    history: tuple[IterationRecord, ...]
    settings: dict[str, Any]
    converged: bool
    is_reliable: bool
    """False if the low-rank part approaches the clip bound at a clipped entry."""
    offset_ratio: float
    """See `Preprocessing`."""


def compute_solution(
    data: ObservedMatrix,
    method: Method,
    layout: Layout,
    options: dict[str, Any],
    storage: Storage,
    progress: Progress | None = None,
) -> Solution:
    """Solve with extreme entries clipped, and with wider bounds if they were not outliers."""
    if method.compute_weights and "weights" not in options:
        data = replace(data, weights=method.compute_weights(data.values, data.weights))
    matrix = data.map_arrays(lambda array: layout.orient_matrix(layout.flatten_array(array)))
    rng = np.random.default_rng(options.get("random_state", 0))

    def preprocess_and_solve(blocks: Blocks, remove_offset: bool) -> Solution:
        preprocessing, attempts = fit_preprocessing(matrix, blocks, rng, remove_offset), []
        masked = matrix
        if method.supports_missing:
            masked = mask_extreme_entries(matrix, blocks, preprocessing)
        for factor in _CLIP_BOUND_FACTORS:
            widened = replace(preprocessing, clip_bound=preprocessing.clip_bound * factor)
            problem = Problem(masked, widened, blocks, rng, layout.slicing)
            context = SolverContext(problem, method, layout, options)
            attempts.append(_solve_once(context, storage, progress))
            if attempts[-1].is_reliable:
                return attempts[-1]
        return attempts[0]

    with storage.open_blocks(matrix.values, _get_checkpoint_key(data, method, options)) as blocks:
        remove_offset = "nonnegative" not in options and data.detection_limits is None
        solution = preprocess_and_solve(blocks, remove_offset)
        # A certified solver stops early if removing the offset has moved the optimum.
        history, max_iter = solution.history, solution.settings["max_iter"]
        stopped_early = not solution.converged and len(history) < max_iter
        if history[-1].gap and stopped_early and 1 < solution.offset_ratio < 1e6:
            retry = preprocess_and_solve(blocks, remove_offset=False)
            return retry if retry.converged else solution
        return solution


def _get_checkpoint_key(data: ObservedMatrix, method: Method, options: dict[str, Any]) -> Any:
    """Return all that determines the iterates; None if that includes a callable or a generator."""
    excluded = (*STORAGE_OPTIONS, "progress", "mask", "weights", "lod", "start")
    items = sorted(item for item in options.items() if item[0] not in excluded)
    if any(callable(value) or hasattr(value, "random") for _, value in items):
        return None
    arrays = data.values, data.weights, data.detection_limits, data.initial_low_rank
    return method.name, options.get("device"), items, arrays


def _solve_once(context: SolverContext, storage: Storage, progress: Progress | None) -> Solution:
    problem, method, layout = context.problem, context.method, context.layout
    preprocessing = problem.preprocessing
    solver = (method.create_solver if problem.frobenius_norm else _solve_zero_matrix)(context)
    iterate, history = run_solver(solver, context.get_option("max_iter", method.max_iter), progress)
    factors, offset = iterate.get_factors(), preprocessing.offset
    problem.release_blocks()
    is_reliable = not _reaches_clip_bound(problem, factors)
    settings = {**context.settings, **iterate.settings}
    if "noise" in iterate.settings:
        settings["noise"] *= preprocessing.scale
    if offset is not None and problem.slicing == NO_SLICING:
        factors, offset = _merge_offset(context, factors, iterate), None
    parts = Parts(
        storage=storage,
        layout=layout,
        shape=problem.shape[::-1] if layout.is_transposed else problem.shape,
        dtype=get_float_dtype(problem.matrix.dtype),
        factors=layout.orient_matrix(factors),
        scale=preprocessing.scale,
        offset=offset,
        is_nonnegative="nonnegative" in context.options,
        noise_rule=iterate.noise_rule,
        noise_weights=layout.orient_matrix(iterate.noise_weights),
    )
    converged, offset_ratio = bool(iterate.converged), preprocessing.offset_ratio
    return Solution(parts, tuple(history), settings, converged, is_reliable, offset_ratio)


def _solve_zero_matrix(context: SolverContext) -> Solver:
    svd = SketchedSVD(context.problem)
    svd.initialize(context.problem.get_data)
    gap = 0.0 if context.method.is_certified else None
    yield Iterate(svd.get_factors, 0, 0.0, True, HardThreshold(0.0), gap=gap)


def _reaches_clip_bound(problem: Problem, factors: Factors) -> bool:
    """Return whether L exceeds 90% of the clip bound at any clipped entry."""
    preprocessing, threshold = problem.preprocessing, 0.9 * problem.preprocessing.clip_bound
    if not preprocessing.may_clip(problem.matrix):
        return False
    max_right_norm = float(np.linalg.norm(factors.right, axis=-2).max())
    max_center = float(abs(preprocessing.center).max())

    def count_entries(block: Block) -> tuple[Entries]:
        left = factors.left[..., block.rows, :]
        xp = get_namespace(left)
        norms = xp.linalg.vector_norm(left * move_like(left, factors.values[..., None, :]), axis=-1)
        if float(xp.max(norms)) * max_right_norm + max_center < threshold:  # Cauchy-Schwarz
            return (0,)
        is_clipped = preprocessing.compute_distances(problem.matrix, block.rows) > 1
        low_rank = move_like(is_clipped, problem.slicing.join(factors.reconstruct(block.rows)))
        is_large = abs(low_rank - preprocessing.get_center(low_rank, block.rows)) > threshold
        return (int(get_namespace(is_clipped).count_nonzero(is_clipped & is_large)),)

    return bool(problem.blocks.map_reduce(count_entries)[0])


def _merge_offset(context: SolverContext, factors: Factors, iterate: Iterate) -> Factors:
    """Return the SVD of `factors` plus the removed offset, without negligible singular values."""
    problem, backend = context.problem, context.problem.backend
    cutoff = 30 * max(iterate.residual, 1e-7) * problem.robust_norm
    if "lam" not in context.settings:  # The offset's direction was fitted, up to the noise level.
        noise = iterate.settings.get("noise", getattr(iterate.noise_rule, "bound", 0) / 3)
        cutoff = max(3e-6 * problem.robust_norm, 1.5 * noise * sum(map(math.sqrt, problem.shape)))
    column, row = problem.get_offset_factors()
    problem.blocks.distribute(column)

    def get_left(block: Block) -> Entries:
        columns = (x[block.rows, :] for x in (column, factors.left))
        uploaded = [backend.upload_contiguous(x, problem.dtype) for x in columns]
        return backend.xp.concat(uploaded, axis=1)

    right = np.vstack([row, factors.values[:, None] * factors.right])
    return compute_thin_svd(
        problem.blocks, get_left, right, lambda values: int(np.sum(values > cutoff)), problem.dtype
    )
