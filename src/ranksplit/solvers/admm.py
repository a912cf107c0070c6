"""ADMM for min F(L) + H(E) subject to L + E = D, given the proximal operators of F and H.

    L = singular value shrinkage of Z = D - E + U
    T = a (D - L) + (1 - a) E + U           a is the relaxation parameter
    C = T - prox_H(T);      E = T - C;      U = C / rho;      mu = rho mu

Only T is stored: E and C are recomputed from it with the previous rule. The Lagrange multiplier is
Y = mu C.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Operands
from ranksplit.linalg.sketched_svd import SketchedSVD, compute_gram_spectrum
from ranksplit.prox.ops import entrywise, inner
from ranksplit.prox.rules import Rule
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block

type ValueRule = Callable[[Array, float], Array]
"""Maps singular values and the weight 1/mu to the shrunk singular values."""
type EntryRule = Callable[[float], Rule]
"""Maps the weight 1/mu to the entrywise proximal rule."""

_INITIAL_MU_FACTOR = 1.25  # the inexact ALM starts at mu = 1.25 / |D|2


def shrink_nuclear(values: Array, weight: float) -> Array:
    """Soft-threshold singular values: the proximal operator of `weight` times the nuclear norm."""
    return np.maximum(values - weight, 0)


class StepParameters(NamedTuple):
    """The constants of one iteration."""

    relaxation: float
    previous_multiplier_scale: float
    """U / C of the previous iteration."""
    multiplier_scale: float
    """U / C of this iteration."""


@entrywise
def compute_relaxed_target(
    parameters: StepParameters, r: Entries, e: Entries, c: Entries
) -> Entries:
    """Return T from r = D - L and the previous E and C."""
    return e + parameters.relaxation * (r - e) + parameters.previous_multiplier_scale * c


@entrywise
def compute_next_z(
    parameters: StepParameters, d: Entries, r: Entries, old_e: Entries, e: Entries, c: Entries
) -> tuple[Entries, Operands]:
    """Return the next Z and the squares of the primal residual, of the change of E, and of C."""
    primal, change = r - e, e - old_e
    z = d - e + parameters.multiplier_scale * c
    return z, (inner(primal, primal), inner(change, change), inner(c, c))


class _ADMMStep(NamedTuple):
    """The entrywise part of one iteration."""

    parameters: StepParameters
    previous_rule: Rule
    rule: Rule

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (t, low_rank), (d, w) = state, data
        old_c = self.previous_rule.compute_residual(t, d, w)
        old_e, r = t - old_c, d - low_rank
        t = compute_relaxed_target(self.parameters, r, old_e, old_c)
        c = self.rule.compute_residual(t, d, w)
        z, terms = compute_next_z(self.parameters, d, r, old_e, t - c, c)
        return (t, z), terms


class ADMMState:
    """The state of the iteration. A schedule may replace the rules between iterations."""

    def __init__(self, problem: Problem, value_rule: ValueRule, entry_rule: EntryRule) -> None:
        self.problem, self.value_rule, self.entry_rule = problem, value_rule, entry_rule
        self.svd = svd = SketchedSVD(problem)
        svd.select_precision(problem.frobenius_norm)
        svd.initialize(problem.get_data)
        self.mu = _INITIAL_MU_FACTOR / float(svd.values.max())
        """The penalty parameter of the next iteration."""
        self.last_mu, self.last_rule = self.mu, entry_rule(1 / self.mu)
        self.squared_primal = self.squared_change = self.squared_multiplier = 0.0
        """Squared Frobenius norms of D - L - E, of the last change of E, and of C."""
        self._allocate_state()
        if problem.matrix.initial_low_rank is not None:
            self._warm_start()

    @property
    def dual_residual(self) -> float:
        """The norm of the last change of E, relative to the norm of C."""
        if not self.squared_multiplier:
            return 0.0
        return math.sqrt(self.squared_change / self.squared_multiplier)

    @property
    def is_basis_saturated(self) -> bool:
        """True if the next L spans the entire sketch basis, which may then limit its rank."""
        values = self.svd.values
        return int(values.shape[-1]) < self.problem.shape[1] and float(values.min()) * self.mu > 1

    @property
    def is_at_noise_floor(self) -> bool:
        """True if most of the multiplier is at its bound because E absorbs dense noise.

        The multiplier also saturates while a high rank is still growing, but then C is as large
        as L.
        """
        problem, svd, squared = self.problem, self.svd, self.squared_multiplier
        saturation = squared * (self.last_mu / problem.default_lam) ** 2 / problem.observed_count
        return saturation > 0.55 and (
            squared < 0.3 * svd.norm**2 or 2 * svd.rank > problem.shape[1]
        )

    def run_iteration(self, rho: float, relaxation: float = 1.0) -> None:
        """Run one iteration, then multiply mu by `rho`."""
        rho = min(rho, self.problem.max_mu / self.mu)
        parameters = StepParameters(relaxation, self.last_mu / self.mu, 1 / rho)
        sums = self._run_pass(self.value_rule(self.svd.values, 1 / self.mu), parameters)
        self.squared_primal, self.squared_change, self.squared_multiplier = sums.tolist()
        self.svd.select_precision(math.sqrt(self.squared_primal))
        self.last_mu, self.mu = self.mu, self.mu * rho

    def _warm_start(self) -> None:
        """Set T = D - L from the initial L, and skip the small values of mu."""
        problem = self.problem
        self.mu = self.last_mu = 30 * self.mu
        self.last_rule = self.entry_rule(1 / self.mu)

        def initialize_block(block: Block) -> Entries:
            (t,), d = block.state, problem.get_data(block)
            initial = problem.get_initial_low_rank(block.rows)
            t[...] = d - problem.backend.upload_contiguous(initial, problem.dtype)
            return d - t + 2 * self.last_rule.compute_residual(t, d, block.weights)

        self.svd.initialize(initialize_block)

    def _allocate_state(self) -> None:
        self.problem.allocate_state(1)

    def _run_pass(self, shrunk_values: Array, parameters: StepParameters) -> Array:
        step = _ADMMStep(parameters, self.last_rule, self.entry_rule(1 / self.mu))
        self.last_rule = step.rule
        return self.svd.run_pass(shrunk_values, self.problem.make_block_update(step))


def run_dense_ialm(
    data: Array, update_entries: Callable[[Array, float], object], rho: float, iteration_count: int
) -> Array:
    """Run a fixed number of inexact ALM iterations on a small, wide matrix; return the last Z.

    `update_entries(L, 1 / mu)` must overwrite L with the next Z. `data` is not modified.
    """
    z, weight = data, 0.0
    for index in range(iteration_count):
        values, vectors = compute_gram_spectrum((z @ z.T).astype(float))
        weight = weight / rho if index else values[0] / _INITIAL_MU_FACTOR
        rank = np.count_nonzero(values > weight)
        basis = vectors[:, :rank].astype(data.dtype)
        gains = (shrink_nuclear(values, weight)[:rank] / values[:rank]).astype(data.dtype)
        z = (basis * gains) @ (basis.T @ z)
        update_entries(z, weight)
    return z
