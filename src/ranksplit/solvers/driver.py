"""The loop that runs every solver. A solver is a generator that yields once per iteration."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ranksplit._utils.typing import Entries, Progress
from ranksplit.linalg.factors import Factors
from ranksplit.linalg.sketched_svd import SketchedSVD
from ranksplit.prox.rules import HardThreshold, Rule
from ranksplit.solvers.problem import Problem


class IterationRecord(NamedTuple):
    """One row of the convergence history."""

    residual: float
    rank: int
    gap: float | None


@dataclass(frozen=True)
class Iterate:
    """The state of a solver after one iteration."""

    get_factors: Callable[[], Factors]
    """Valid only until the solver advances."""
    rank: int
    residual: float
    converged: bool
    noise_rule: Rule
    """Its residual of D - L is the noise; the rest of D - L is the sparse part."""
    noise_weights: Entries = 1.0
    gap: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


type Solver = Iterator[Iterate]


def compute_rounding_threshold(problem: Problem, residual: float) -> float:
    """Return the magnitude up to which D - L is numerical error at this relative `residual`."""
    relative_error = max(min(residual, 1e-4), 1e-9, 4 * problem.epsilon)
    return 50 * relative_error * problem.robust_norm / math.sqrt(problem.observed_count)


def make_constrained_iterate(
    svd: SketchedSVD[Problem], squared_residual: float, tol: float
) -> Iterate:
    """Return the iterate of a model with L + S = D, given |D - L - S|F^2."""
    problem = svd.problem
    residual = max(math.sqrt(squared_residual) / problem.robust_norm, problem.epsilon)
    noise_rule = HardThreshold(compute_rounding_threshold(problem, max(residual, tol / 2)))
    return Iterate(svd.get_factors, svd.rank, residual, residual <= tol, noise_rule)


def run_solver(
    solver: Solver, max_iter: int, progress: Progress | None
) -> tuple[Iterate, list[IterationRecord]]:
    """Advance `solver` until it converges, is exhausted, or reaches `max_iter` iterations."""
    history: list[IterationRecord] = []
    for iterate in solver:
        if not math.isfinite(iterate.residual):
            raise FloatingPointError(
                f"the solver diverged in iteration {len(history) + 1}: residual={iterate.residual}"
            )
        history.append(IterationRecord(iterate.residual, iterate.rank, iterate.gap))
        if progress:
            progress(len(history), None)
        if iterate.converged or len(history) >= max_iter:
            break
    return iterate, history
