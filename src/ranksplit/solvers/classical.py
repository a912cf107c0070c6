"""Baseline PCP solvers that predate the inexact ALM. Each defines one entrywise step."""

import math
from dataclasses import replace
from typing import NamedTuple

from ranksplit._utils.typing import Entries
from ranksplit.backends import Operands, Step
from ranksplit.linalg.sketched_svd import SketchedSVD
from ranksplit.prox.ops import clip, inner, magnitude, where
from ranksplit.prox.rules import soft_threshold
from ranksplit.solvers.admm import shrink_nuclear
from ranksplit.solvers.convex import PursuitModel
from ranksplit.solvers.driver import Solver, make_constrained_iterate
from ranksplit.solvers.problem import Problem
from ranksplit.solvers.schedules import solve_geometric
from ranksplit.storage import Block

_MAX_INNER_ITERATIONS = 200


def solve_admm(problem: Problem, lam: float, tol: float) -> Solver:
    """Run ADMM with the conventional fixed penalty parameter mu = mn / (4 |D|1)."""
    xp = problem.backend.xp
    (l1_norm,) = problem.blocks.map_reduce(lambda block: (xp.sum(abs(problem.get_data(block))),))
    model = PursuitModel(problem, lam)
    model.admm.mu = math.prod(problem.shape) / (4 * float(l1_norm))
    return solve_geometric(model, 1.0, tol)


def _initialize_svd(problem: Problem, state_count: int) -> tuple[SketchedSVD[Problem], float]:
    """Allocate zeroed state; return the sketch of Z = D and the spectral norm of D."""
    problem.allocate_state(state_count)
    svd = SketchedSVD(problem)
    svd.initialize(problem.get_data)
    return svd, float(svd.values.max())


def _run_pass(svd: SketchedSVD[Problem], threshold: float, step: Step) -> list[float]:
    sums = svd.run_pass(shrink_nuclear(svd.values, threshold), svd.problem.make_block_update(step))
    return list(map(float, sums))


class _ExactALMStep(NamedTuple):
    """One inner iteration, followed by the multiplier update if `dual_step_size` is 1."""

    bound: float
    dual_step_size: float
    multiplier_scale: float

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (old_s, u, low_rank), (d, w) = state, data
        s = soft_threshold(d - low_rank + u, w * self.bound)
        primal, change = d - low_rank - s, s - old_s
        u = (u + self.dual_step_size * primal) * self.multiplier_scale
        return (s, u, d - s + u), (inner(primal, primal), inner(change, change))


def solve_exact_alm(problem: Problem, lam: float, tol: float) -> Solver:
    """Minimize over L and S to convergence before each multiplier update."""
    svd, spectral_norm = _initialize_svd(problem, 2)
    mu = 0.5 / spectral_norm

    def compute_signs(block: Block) -> Entries:
        d, w = problem.get_data(block), block.weights
        return clip(d / where(d == 0, 1.0, magnitude(d)), w * 1.0)

    svd.initialize(compute_signs)
    divisor = mu * max(float(svd.values.max()), 1 / lam)

    def initialize_multiplier(block: Block) -> Entries:
        u = block.state[1]
        u[...] = compute_signs(block) / divisor
        return problem.get_data(block) + u

    svd.initialize(initialize_multiplier, power_steps=0)
    while True:
        for _ in range(_MAX_INNER_ITERATIONS):
            squared_primal, squared_change = _run_pass(
                svd, 1 / mu, _ExactALMStep(lam / mu, 0.0, 1.0)
            )
            yield replace(make_constrained_iterate(svd, squared_primal, tol), converged=False)
            # L is a nonexpansive function of S, so the change of S bounds the change of L.
            if math.sqrt(squared_change) < 10 * max(tol, problem.epsilon) * problem.robust_norm:
                break
        rho = min(6.0, problem.max_mu / mu)
        squared_primal, _ = _run_pass(svd, 1 / mu, _ExactALMStep(lam / mu, 1.0, 1 / rho))
        mu *= rho
        yield make_constrained_iterate(svd, squared_primal, tol)


class _APGStep(NamedTuple):
    """A proximal gradient step from the extrapolated iterate (a, b)."""

    momentum: float
    bound: float

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (old_low_rank, old_s, s, low_rank), (d, w) = state, data
        a, b = low_rank + self.momentum * (low_rank - old_low_rank), s + self.momentum * (s - old_s)
        step, primal = (a + b - d) * 0.5, d - low_rank - s
        next_s = soft_threshold(b - step, w * self.bound)
        return (low_rank, s, next_s, a - step), (inner(primal, primal),)


def solve_apg(problem: Problem, lam: float, tol: float) -> Solver:
    """Accelerated proximal gradient on v (|L|* + lam |S|1) + |D - L - S|F^2 / 2, with v -> 0."""
    svd, spectral_norm = _initialize_svd(problem, 3)
    v, q = 0.99 * spectral_norm, 1.0
    _run_pass(svd, math.inf, _APGStep(0.0, lam * v / 2))
    while True:
        next_v = max(0.9 * v, 1 / problem.max_mu)
        next_q = (1 + math.sqrt(1 + 4 * q**2)) / 2
        (squared_primal,) = _run_pass(svd, v / 2, _APGStep((q - 1) / next_q, lam * next_v / 2))
        v, q = next_v, next_q
        yield make_constrained_iterate(svd, squared_primal, tol)


class _DualAscentStep(NamedTuple):
    bound: float

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (y, low_rank), (d, w) = state, data
        primal = w * (d - low_rank - soft_threshold(y, self.bound))
        y = y + 0.9 * primal
        return (y, y), (inner(primal, primal),)


def solve_iterative_thresholding(problem: Problem, lam: float, tol: float) -> Solver:
    """Dual ascent on PCP + (|L|F^2 + |S|F^2) / (2 tau), with tau = 10 |D|2."""
    svd, spectral_norm = _initialize_svd(problem, 1)
    tau = 10 * spectral_norm
    while True:
        (squared_primal,) = _run_pass(svd, tau, _DualAscentStep(lam * tau))
        yield make_constrained_iterate(svd, squared_primal, tol)
