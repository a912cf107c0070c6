"""ADMM for group-sparse penalties.

A group may span blocks, so an iteration takes two passes: one forms T, and after the proximal
operator of the group norm the other forms Z.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Operands
from ranksplit.prox.ops import inner
from ranksplit.prox.rules import SoftThreshold
from ranksplit.solvers.admm import (
    ADMMState,
    StepParameters,
    compute_next_z,
    compute_relaxed_target,
    shrink_nuclear,
)
from ranksplit.solvers.driver import Iterate, make_constrained_iterate
from ranksplit.solvers.duality_gap import ObjectiveTerms, measure_multiplier
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block


class GroupNorm(Protocol):
    """The norm H / lam, on full arrays of the problem's shape."""

    def update_prox(self, t: Entries, bound: float) -> None:
        """Evaluate the proximal operator of `bound` times the norm at `t`."""

    def compute_residual(self, block: Block, t: Entries) -> Entries:
        """Return a block's rows of t - prox(t); call `update_prox` first."""

    def compute_norm(self, r: Entries) -> float:
        """Return the norm of `r`."""


class _TargetStep(NamedTuple):
    parameters: StepParameters

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (c, _), (d, low_rank, e) = state, data
        return (compute_relaxed_target(self.parameters, d - low_rank, e, c), d - low_rank), ()


class _MultiplierStep(NamedTuple):
    parameters: StepParameters

    def update_entry(self, state: Operands, data: Operands) -> tuple[Operands, Operands]:
        (old_e, t, c), (d, r) = state, data
        z, terms = compute_next_z(self.parameters, d, r, old_e, t - c, c)
        return (t - c, c, z), terms


class GroupPursuitModel(ADMMState):
    """min |L|* + lam norm(D - L). The block state is E, C (T between the passes) and D - L."""

    def __init__(self, problem: Problem, lam: float, norm: GroupNorm) -> None:
        super().__init__(problem, shrink_nuclear, SoftThreshold)
        self.admm: ADMMState = self
        self._lam, self._norm = lam, norm

    def _allocate_state(self) -> None:
        problem = self.problem
        arrays = [problem.backend.zeros(problem.shape, problem.dtype) for _ in range(3)]
        problem.blocks.for_each(
            lambda block: setattr(block, "state", tuple(x[block.rows, :] for x in arrays))
        )
        _, self._target, self._residual = arrays

    def _run_pass(self, shrunk_values: Array, parameters: StepParameters) -> Array:
        problem, build = self.problem, self.svd.begin_pass(shrunk_values)
        backend = problem.backend

        def update_target(block: Block) -> None:
            e, c, r = block.state
            backend.apply(
                _TargetStep(parameters), (c, r), (problem.get_data(block), build(block), e)
            )

        def update_multiplier(block: Block) -> tuple[Entries, Entries]:
            e, t, r = block.state
            c, d = self._norm.compute_residual(block, t), problem.get_data(block)
            return c, backend.apply(_MultiplierStep(parameters), (e, t, c), (d, r))

        problem.blocks.for_each(update_target)
        self._norm.update_prox(self._target, self._lam / self.mu)
        return self.svd.update_sketch(update_multiplier)

    def compute_objective_terms(self, gap_tol: float) -> ObjectiveTerms:
        problem = self.problem

        def get_multiplier(block: Block) -> tuple[Entries, Entries]:
            (_, c, r), xp = block.state, problem.backend.xp
            return c, xp.stack([xp.sum(inner(c, x)) for x in (problem.get_data(block), r)])

        multiplier = measure_multiplier(problem, gap_tol, get_multiplier)
        penalty = self._lam * self._norm.compute_norm(self._residual)
        return ObjectiveTerms(penalty, multiplier, *(self.last_mu * multiplier.sums).tolist())

    def make_iterate(self, tol: float) -> Iterate:
        return make_constrained_iterate(self.svd, self.squared_primal, tol)


class L21Norm:
    """The sum of the Euclidean norms of the rows (axis 1) or the columns (axis 0)."""

    def __init__(self, problem: Problem, axis: int) -> None:
        self._problem, self._axis = problem, axis
        self._fractions: Entries = None

    def update_prox(self, t: Entries, bound: float) -> None:
        fractions = np.expand_dims(
            bound / np.maximum(self._compute_group_norms(t), bound), self._axis
        )
        real_dtype = np.finfo(self._problem.dtype).dtype
        self._fractions = self._problem.backend.upload_contiguous(fractions, real_dtype)

    def compute_residual(self, block: Block, t: Entries) -> Entries:
        return t * (self._fractions[block.rows, :] if self._axis else self._fractions)

    def compute_norm(self, r: Entries) -> float:
        return float(self._compute_group_norms(r).sum())

    def _compute_group_norms(self, x: Entries) -> Array:
        def sum_squares(block: Block) -> Operands:
            rows = x[block.rows, :]
            return ([np.vecdot(rows, rows)] if self._axis else inner(rows, rows).sum(axis=0),)

        (squares,) = self._problem.blocks.map_reduce(sum_squares)
        return np.asarray(np.sqrt((np.concatenate(squares) if self._axis else squares).real))
