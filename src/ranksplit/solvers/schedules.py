"""Penalty parameter schedules and stopping criteria for the convex models."""

import math
from dataclasses import replace
from itertools import count

from ranksplit.solvers.driver import Iterate, Solver
from ranksplit.solvers.duality_gap import ConvexModel, DualityGap


def solve_inexact_alm(model: ConvexModel, tol: float) -> Solver:
    """Use the standard schedule, with slower growth of mu if entries are missing."""
    return solve_geometric(model, 1 + 0.5 * model.admm.problem.observed_fraction**3, tol)


def solve_geometric(model: ConvexModel, rho: float, tol: float) -> Solver:
    """Multiply mu by `rho` in every iteration; converge on the primal residual alone."""
    while True:
        model.run_iteration(1.0 if model.admm.is_basis_saturated else rho, 1.0)
        yield model.make_iterate(tol)


def solve_certified(model: ConvexModel, tol: float, gap_tol: float) -> Solver:
    """Iterate until the primal residual is within `tol` and the duality gap within `gap_tol`.

    Geometric growth of mu suffices if E is sparse; otherwise it stalls above the optimum. Residual
    balancing then closes the gap, and a final growth phase restores primal feasibility.
    """
    admm, gap = model.admm, DualityGap(model, gap_tol)

    yield from _run_growth_phase(model, gap, tol)
    admm.svd.widens_at_small_gap, primal_discount = True, 0.7
    while gap.value > gap_tol:
        yield from _run_balancing_phase(model, gap, tol, primal_discount)
        balanced_mu, primal_discount = admm.mu, 0.0
        for iterate in solve_geometric(model, 2.5, tol):
            if iterate.converged:
                gap.update_bounds()
            yield _attach_gap(iterate, gap)
            if iterate.converged:
                break
        model.run_iteration(balanced_mu / admm.mu, 1.0)
        yield _attach_gap(model.make_iterate(tol), gap, may_converge=False)


def _attach_gap(iterate: Iterate, gap: DualityGap, may_converge: bool = True) -> Iterate:
    converged = iterate.converged and may_converge and gap.value_with_offset <= gap.gap_tol
    return replace(iterate, gap=gap.value_with_offset, converged=converged)


def _run_growth_phase(model: ConvexModel, gap: DualityGap, tol: float) -> Solver:
    """Increase mu, faster once the rank is stable, then hold it while the dual residual decreases.

    Ends early if E becomes dense or the dual residual stalls.
    """
    admm, rho, primal, dual_at_last_check = model.admm, 1.5, 1.0, math.inf
    m, n = admm.problem.shape
    duals: list[float] = []
    for _ in range(50):
        model.run_iteration(rho, 1.0)
        iterate, dual = model.make_iterate(tol), admm.dual_residual
        has_halved, primal = iterate.residual < primal / 2, iterate.residual
        duals = [*duals, dual] if iterate.converged else []
        is_stalled = len(duals) > 4 and dual >= 0.7 * duals[-4]
        # On a large square matrix a check costs several passes: defer it until it should succeed.
        should_check = (
            dual < gap.gap_tol or n <= 400 or m >= 8 * n
        ) and dual <= dual_at_last_check / 2
        if iterate.converged and (is_stalled or should_check):
            gap.update_bounds()
            dual_at_last_check = dual
        yield _attach_gap(iterate, gap, may_converge=dual_at_last_check == dual)
        if is_stalled or (admm.is_at_noise_floor and primal > 1e-4):
            return
        if iterate.converged or (has_halved and primal < 100 * tol):
            rho = 1.0
        else:
            rho = 2.0 if admm.svd.is_rank_stable and primal < 0.1 else 1.5


def _run_balancing_phase(
    model: ConvexModel, gap: DualityGap, tol: float, primal_discount: float
) -> Solver:
    """Balance the primal and dual residuals, doubling the cooldown after each reversal of mu.

    The growth phase that follows removes most of the primal contribution to the gap, so this ends
    once the gap without the fraction `primal_discount` of that contribution is within tolerance.
    """
    admm, rho, last_rho = model.admm, 1.0, 1.0
    cooldown, remaining_cooldown, next_check = 1, 0, 5
    for iteration in count(1):
        model.run_iteration(rho, 1.6)
        iterate, is_near_optimum = model.make_iterate(tol), False
        if iteration == next_check:
            gap.update_bounds()
            is_near_optimum = gap.value - primal_discount * gap.primal_contribution <= gap.gap_tol
            next_check += 5 if gap.value < 5 * gap.gap_tol else 10
        yield _attach_gap(iterate, gap, may_converge=is_near_optimum)
        if is_near_optimum:
            return
        primal = math.sqrt(admm.squared_primal) / admm.problem.frobenius_norm
        dual = admm.dual_residual
        if remaining_cooldown:
            rho, remaining_cooldown = 1.0, remaining_cooldown - 1
        else:
            rho = 2.0 if dual < 7 * primal else 0.5 if dual > 25 * primal else 1.0
        if rho != 1:
            cooldown *= 2 if rho * last_rho == 1 else 1
            remaining_cooldown, last_rho = cooldown, rho
