"""Nonconvex models: a convex warm-up determines their scales, then their rules replace PCP's."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.prox.penalties import Penalty, ProximalMap
from ranksplit.prox.rules import SoftThreshold
from ranksplit.solvers.admm import ADMMState, EntryRule, ValueRule, shrink_nuclear
from ranksplit.solvers.driver import Solver, make_constrained_iterate
from ranksplit.solvers.problem import Problem

_MAX_WARMUP_ITERATIONS = 40


@dataclass(frozen=True)
class PenaltyPair:
    """Factories for the two proximal operators, which depend on the L of the warm-up."""

    make_value_rule: Callable[[float], ValueRule] = lambda spectral_norm: shrink_nuclear
    """Takes the spectral norm of L."""
    make_entry_rule: Callable[[float], EntryRule] = lambda rms: SoftThreshold
    """Takes the root mean square of the entries of L."""
    restart_factor: float = 10.0
    """After the warm-up, mu is reset to `restart_factor` / |L|2."""


def penalize_singular_values(
    penalty: Penalty, relative_scale: float
) -> Callable[[float], ValueRule]:
    """Apply `penalty` to the singular values, at the scale `relative_scale` * |L|2."""

    def make_rule(spectral_norm: float) -> ValueRule:
        prox = ProximalMap(penalty, relative_scale * spectral_norm)
        return lambda values, weight: (
            values - prox.tabulate(weight).compute_residual(values, values, 1.0)
        )

    return make_rule


def penalize_entries(penalty: Penalty, relative_scale: float) -> Callable[[float], EntryRule]:
    """Apply `penalty` to the entries, at the scale `relative_scale` * rms(L)."""
    return lambda rms: ProximalMap(penalty, relative_scale * rms).tabulate


def make_symmetric_pair(penalty: Penalty) -> PenaltyPair:
    """Apply the same `penalty` to singular values and entries, as GNRPCA does."""
    return PenaltyPair(penalize_singular_values(penalty, 0.3), penalize_entries(penalty, 1), 3)


def make_weighted_nuclear(weights: Array) -> Callable[[float], ValueRule]:
    """Weighted nuclear norm with nondecreasing `weights`; the last weight repeats."""

    def shrink_values(values: Array, weight: float) -> Array:
        indices = np.minimum(np.arange(values.shape[-1]), len(weights) - 1)
        return np.asarray(np.maximum(values - weight * weights[indices], 0))

    return lambda spectral_norm: shrink_values


def make_truncated_nuclear(rank: int) -> Callable[[float], ValueRule]:
    """Nuclear norm that excludes the `rank` largest singular values."""
    return make_weighted_nuclear(np.append(np.zeros(rank), 1))


def make_reweighted_rule(spectral_norm: float) -> ValueRule:
    """Nuclear norm with weights 1 / (1 + s / spectral_norm), for s from the previous iteration."""
    previous: Array | None = None

    def shrink_values(values: Array, weight: float) -> Array:
        nonlocal previous
        reference = values if previous is None else np.zeros_like(values)
        if previous is not None:
            count = min(values.shape[-1], previous.shape[-1])
            reference[..., :count] = previous[..., :count]
        previous = np.maximum(values - weight / (1 + reference / spectral_norm), 0)
        return previous

    return shrink_values


def make_pcp_state(problem: Problem, lam: float) -> ADMMState:
    """Return the initial ADMM state with the proximal operators of PCP."""
    return ADMMState(problem, shrink_nuclear, lambda weight: SoftThreshold(lam * weight))


def solve_nonconvex(state: ADMMState, penalties: PenaltyPair, lam: float, tol: float) -> Solver:
    """Warm up with the rules of `state`, since a cold start fails on large outliers; then switch
    to `penalties`."""
    problem, svd = state.problem, state.svd
    for _ in range(_MAX_WARMUP_ITERATIONS):
        state.run_iteration(1.5)
        iterate = make_constrained_iterate(svd, state.squared_primal, tol)
        yield replace(iterate, converged=iterate.converged and not svd.rank)
        if math.sqrt(state.squared_primal) < 1e-3 * min(svd.norm, problem.robust_norm):
            break
    if svd.rank:
        spectral_norm = float(svd.shrunk_values.max())
        rms = svd.norm / math.sqrt(math.prod(problem.shape))
        state.run_iteration(penalties.restart_factor / (spectral_norm * state.mu))
        yield replace(make_constrained_iterate(svd, state.squared_primal, tol), converged=False)
        entry_rule = penalties.make_entry_rule(rms)
        state.value_rule = penalties.make_value_rule(spectral_norm)
        state.entry_rule = lambda weight: entry_rule(lam * weight)
    while True:
        state.run_iteration(1.2)
        yield make_constrained_iterate(svd, state.squared_primal, tol)
