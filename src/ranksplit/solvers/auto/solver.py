"""Runs the default method on a problem: selects a model on a sample, then fits every row."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ranksplit.backends import Operands
from ranksplit.linalg.factors import Factors
from ranksplit.prox.rules import HardThreshold
from ranksplit.solvers.admm import ADMMState
from ranksplit.solvers.auto.candidates import Candidate, is_scattered
from ranksplit.solvers.auto.model import OUTLIER_SIGMA, FactorModel
from ranksplit.solvers.auto.reconstruction import RowReader, fit_all_rows
from ranksplit.solvers.auto.rows import BATCH_SIZE
from ranksplit.solvers.auto.sample import ROWS_PER_COLUMN, Sample, select_sample_rows
from ranksplit.solvers.auto.selection import ModelSelector, Stage
from ranksplit.solvers.auto.starts import extract_factors, is_rough_fit, iterate_pcp, make_start
from ranksplit.solvers.driver import Iterate, Solver, compute_rounding_threshold
from ranksplit.solvers.nonconvex import make_pcp_state
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block


def solve_auto(
    problem: Problem,
    tol: float,
    rank: int | None = None,
    noise: float | None = None,
    feature_axis: int = 1,
) -> Solver:
    """`rank` is an upper bound, and `noise` a lower bound on the noise's standard deviation."""
    min_threshold = compute_rounding_threshold(problem, tol / 2)
    fit_rows = partial(
        fit_all_rows, problem, feature_axis=feature_axis, min_threshold=min_threshold
    )

    def get_factors(stage: Stage) -> Factors:
        return fit_rows(stage.get_model())[0]

    def get_residual(change: float) -> float:
        return max(
            change * math.sqrt(problem.observed_count) / problem.robust_norm, problem.epsilon
        )

    for stage in iterate_selection(problem, tol, rank, noise or 0.0, feature_axis, True):
        if isinstance(stage, Stage):
            rule = HardThreshold(max(OUTLIER_SIGMA * stage.change, min_threshold))
            settings = {"model": None, "noise": 0.0, "rank_capped": False}
            residual, factors = get_residual(stage.change), partial(get_factors, stage)
            yield Iterate(factors, stage.rank, residual, False, rule, settings=settings)
        elif isinstance(stage, Iterate):
            yield replace(stage, settings={"model": "exact", "noise": 0.0, "rank_capped": False})
        else:
            svd, thresholds = fit_rows(stage.model)
            sigma = float(np.median(stage.model.sigma))
            has_noise = OUTLIER_SIGMA * sigma > min_threshold
            sigma = max(sigma * has_noise, noise or 0.0)
            yield Iterate(
                partial(replace, svd),
                stage.model.rank,
                get_residual(stage.change),
                stage.converged and (has_noise or tol >= problem.epsilon),
                HardThreshold(1.0),
                thresholds,
                settings={"model": stage.name, "noise": sigma, "rank_capped": stage.is_capped},
            )


def iterate_selection(
    problem: Problem,
    tol: float,
    rank: int | None,
    noise: float,
    feature_axis: int,
    accepts_exact_pcp: bool,
) -> Iterator[Stage | Candidate | Iterate]:
    """Yield each iteration, and last the selected candidate.

    With `accepts_exact_pcp`, a large problem may end with PCP's iterate instead: an exact split
    leaves nothing to refine.
    """
    (m, n), matrix, rng = problem.shape, problem.matrix, problem.rng
    max_size, max_rank = problem.blocks.storage.max_training_size, n if rank is None else rank
    indices = select_sample_rows(problem.shape, matrix.weights, rng, max_size)

    @cache
    def get_selector() -> ModelSelector:
        backend, preprocessing = problem.backend.get_host_backend(), problem.preprocessing
        reader = RowReader(backend, matrix.take_rows(indices), preprocessing.take_rows(indices))
        rows, resolution = reader.read_rows(slice(None)), max(tol, OUTLIER_SIGMA * problem.epsilon)
        sample = Sample.from_rows(rows, resolution, noise, feature_axis == 0)
        return ModelSelector(
            backend, sample, partial(problem.take_rows, indices), max_rank, tol, rng
        )

    is_whole = m <= ROWS_PER_COLUMN * n or len(indices) == m
    pcp_problem, rows = (
        (problem, indices) if is_whole else (problem.take_rows(indices), slice(None))
    )
    state = make_pcp_state(pcp_problem, pcp_problem.default_lam)
    may_be_exact = accepts_exact_pcp and is_whole and m * n > BATCH_SIZE and not noise

    def get_pcp_model() -> FactorModel:
        selector = get_selector()
        start = make_start(selector.sample, *extract_factors(state, rows))
        return selector.make_fit(start).get_model()

    factors = None
    for iterate in iterate_pcp(state, tol):
        yield Stage(get_pcp_model, iterate.rank, math.sqrt(state.squared_primal / (m * n)))
        if factors is None and is_rough_fit(state):
            factors = extract_factors(state, rows)
            if not may_be_exact:
                break
    if may_be_exact and iterate.rank <= max_rank and _is_exact(state, iterate):
        yield iterate
        return
    factors = factors or extract_factors(state, rows)
    pcp_problem.allocate_state(0)
    yield from get_selector().select_model(make_start(get_selector().sample, *factors))


def _is_exact(state: ADMMState, iterate: Iterate) -> bool:
    """Return True if PCP has converged with scattered outliers, and the inliers far outnumber its
    parameters."""
    problem, reconstruct = state.problem, state.svd.make_reconstructor()
    if not iterate.converged or problem.matrix.detection_limits is not None:
        return False
    threshold = compute_rounding_threshold(problem, iterate.residual)

    def count_outliers(block: Block) -> Operands:
        is_outlier = abs(problem.get_data(block) - reconstruct(block)) * block.weights > threshold
        count_nonzero = problem.backend.xp.count_nonzero
        return [count_nonzero(is_outlier, axis=1)], count_nonzero(is_outlier, axis=0)

    row_counts, column_counts = problem.blocks.map_reduce(count_outliers)
    parameter_count = iterate.rank * (sum(problem.shape) - iterate.rank)
    is_supported = 2 * parameter_count + column_counts.sum() < problem.observed_count
    return bool(is_supported and is_scattered(np.concatenate(row_counts), column_counts))
