"""Principal component pursuit (PCP) and its convex variants."""

import math
from dataclasses import replace
from typing import NamedTuple

from ranksplit._utils.typing import Entries
from ranksplit.backends import Operands, Step
from ranksplit.prox.ops import clip, inner, magnitude, minimum, where
from ranksplit.prox.rules import (
    Censored,
    NonnegativeLowRank,
    Rule,
    SoftThreshold,
    compute_slack,
    soft_threshold,
)
from ranksplit.solvers.admm import ADMMState, shrink_nuclear
from ranksplit.solvers.driver import Iterate, make_constrained_iterate
from ranksplit.solvers.duality_gap import ObjectiveTerms, measure_multiplier
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block


class _ObjectiveStep(NamedTuple):
    """Overwrites L with C; sums w |S|, |G|^2, the linear dual term, and <C, L>."""

    rule: Rule
    noise_bound: float

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (low_rank,), (t, d, w) = state, data
        c, slack = self.rule.compute_residual(t, d, w), compute_slack(d, w)
        r = soft_threshold(d - low_rank, slack)
        g = clip(r, abs(w) * self.noise_bound)
        linear = inner(c, d) - slack * magnitude(c)
        return (c,), (abs(w) * magnitude(r - g), inner(g, g), linear, inner(c, low_rank))


class _NonnegativeObjectiveStep(NamedTuple):
    """`_ObjectiveStep` under the constraint L >= 0, which lets C exceed its upper bound."""

    rule: Rule
    bound: float

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (low_rank,), (t, d, w) = state, data
        c, slack = self.rule.compute_residual(t, d, w), compute_slack(d, w)
        bound = abs(w) * self.bound
        clipped = where(d < 0, -bound, minimum(c, bound))
        linear = clipped * d - slack * abs(clipped)
        return (c,), (
            abs(w) * abs(soft_threshold(d - low_rank, slack)),
            0 * d,
            linear,
            c * low_rank,
        )


class PursuitModel:
    """min |L|* + lam sum w |S|, plus |G|F^2 / (2 nu) or kappa |G|F for the noise G."""

    def __init__(
        self,
        problem: Problem,
        lam: float,
        nu: float = 0.0,
        kappa: float | None = None,
        nonnegative: bool = False,
    ) -> None:
        self._lam, self._nu, self._kappa, self._nonnegative = lam, nu, kappa, nonnegative
        self._is_censored = problem.matrix.detection_limits is not None
        self.admm = ADMMState(problem, shrink_nuclear, self._make_entry_rule)
        if kappa:
            self._nu = 1 / self.admm.mu

    def _make_entry_rule(self, weight: float) -> Rule:
        base = SoftThreshold(self._lam * weight, weight / (weight + self._nu))
        rule = Censored(base) if self._is_censored else base
        return NonnegativeLowRank(rule) if self._nonnegative else rule

    @property
    def _multiplier_norm(self) -> float:
        return self.admm.last_mu * math.sqrt(self.admm.squared_multiplier)

    def run_iteration(self, rho: float, relaxation: float = 1.0) -> None:
        # With kappa, limit rho so that nu can track the value at which both noise penalties agree.
        self.admm.run_iteration(min(rho, 1.5) if self._kappa else rho, relaxation)
        if self._kappa:
            self._nu *= self._multiplier_norm / self._kappa

    def compute_objective_terms(self, gap_tol: float) -> ObjectiveTerms:
        admm, problem, nu, mu = self.admm, self.admm.problem, self._nu, self.admm.last_mu
        reconstruct = admm.svd.make_reconstructor()
        step: Step = _ObjectiveStep(admm.last_rule, self._lam * nu)
        if self._nonnegative:
            step = _NonnegativeObjectiveStep(admm.last_rule, self._lam / mu)

        def compute_multiplier(block: Block) -> tuple[Entries, Entries]:
            c = reconstruct(block)
            return c, problem.backend.apply(
                step, (c,), (*block.state, *problem.get_operands(block))
            )

        multiplier = measure_multiplier(problem, gap_tol, compute_multiplier)
        l1_norm, squared_noise, linear, low_rank_product = multiplier.sums.tolist()
        penalty, quadratic, min_divisor = self._lam * l1_norm, 0.0, 1.0
        if self._kappa:
            penalty += self._kappa * math.sqrt(squared_noise)
            min_divisor = max(1, self._multiplier_norm / self._kappa)
        elif nu:
            penalty += squared_noise / (2 * nu)
            quadratic = nu * self._multiplier_norm**2 / 2
        residual_linear = mu * (linear - low_rank_product)
        return ObjectiveTerms(
            penalty, multiplier, mu * linear, residual_linear, quadratic, min_divisor
        )

    def make_iterate(self, tol: float) -> Iterate:
        iterate = make_constrained_iterate(self.admm.svd, self.admm.squared_primal, tol)
        if self._lam * self._nu <= iterate.noise_rule.bound:  # type: ignore[union-attr]
            return iterate
        weights = self.admm.problem.matrix.weights
        return replace(
            iterate,
            noise_rule=SoftThreshold(self._lam * self._nu),
            noise_weights=1.0 if weights is None else weights,
        )
