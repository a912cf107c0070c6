"""The duality gap of the convex models.

The multiplier Y always satisfies the entrywise dual constraints. Divided by its spectral norm it is
dual feasible, so <Y, D> is a lower bound on the optimum even if the iteration was inexact.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ranksplit._utils.arrays import cast, get_single_precision_dtype, select_broadcast_rows
from ranksplit._utils.typing import Array
from ranksplit.backends import Gram, Operands
from ranksplit.linalg.sketched_svd import BlockSource
from ranksplit.solvers.admm import ADMMState
from ranksplit.solvers.driver import Iterate
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block

_MAX_EXACT_COLUMNS = 400  # above this, a Lanczos estimate and a Cholesky check beat `eigvalsh`


class MultiplierStatistics(NamedTuple):
    """The result of one pass over the scaled multiplier C = Y / mu."""

    sums: Array
    gram: Array
    offset_product: float
    """<C, the offset that preprocessing removed>."""


@dataclass(frozen=True)
class ObjectiveTerms:
    """Terms of the primal and dual objectives.

    The dual objective at Y / c is `dual_linear / c - dual_quadratic / c^2`, for any
    c >= max(`min_divisor`, |Y|2).
    """

    entry_penalty: float
    """H(D - L)."""
    multiplier: MultiplierStatistics
    dual_linear: float
    residual_linear: float
    """`dual_linear` with D - L substituted for D."""
    dual_quadratic: float = 0.0
    min_divisor: float = 1.0


class ConvexModel(Protocol):
    """An ADMM iteration for |L|* + H(D - L) that can bound its objective."""

    admm: ADMMState

    def run_iteration(self, rho: float, relaxation: float) -> None:
        """Run one iteration, then multiply mu by `rho`."""

    def compute_objective_terms(self, gap_tol: float) -> ObjectiveTerms:
        """Evaluate the objectives with enough precision to certify `gap_tol`."""

    def make_iterate(self, tol: float) -> Iterate:
        """Return the current iterate, without a duality gap."""


class DualityGap:
    """The best lower bound so far, and its relative gap to the objective at the last update."""

    def __init__(self, model: ConvexModel, gap_tol: float) -> None:
        self._model, self.gap_tol = model, gap_tol
        self._offset_norm = _compute_offset_norm(model.admm.problem)
        self._lower = self._lower_with_offset = 0.0
        self.value = 1.0
        """The gap of the preprocessed problem."""
        self.value_with_offset = 1.0
        """A gap that also holds with the removed offset restored."""
        self.primal_contribution = 0.0
        """The part of the gap caused by the primal residual."""

    def update_bounds(self) -> None:
        """Recompute the gap in one pass."""
        admm, terms = self._model.admm, self._model.compute_objective_terms(self.gap_tol)
        problem, mu = admm.problem, admm.last_mu
        upper = problem.slicing.compute_nuclear_norm(admm.svd.shrunk_values) + terms.entry_penalty
        if self._lower < (1 - self.gap_tol) * upper or self._offset_norm:
            target = terms.dual_linear / (upper * (1 - self.gap_tol) + terms.dual_quadratic)
            norm = mu * bound_spectral_norm(terms.multiplier.gram, target / mu, problem.rng)
            divisor = max(norm, terms.min_divisor)
            lower = terms.dual_linear / divisor - terms.dual_quadratic / divisor**2
            lower_with_offset = lower + mu * terms.multiplier.offset_product / divisor
            self._lower = max(self._lower, lower)
            self._lower_with_offset = max(self._lower_with_offset, lower_with_offset)
        self.value = max(1 - self._lower / upper, 0)
        gap_with_offset = 1 - self._lower_with_offset / (upper + self._offset_norm)
        self.value_with_offset = max(gap_with_offset, self.value)
        excess = terms.entry_penalty - terms.residual_linear + terms.dual_quadratic
        self.primal_contribution = excess / upper


def measure_multiplier(
    problem: Problem, gap_tol: float, source: BlockSource
) -> MultiplierStatistics:
    """Run one pass over C; `source` returns a block's rows of C and additional partial sums."""
    backend, offset = problem.backend, problem.preprocessing.offset
    dtype = np.result_type(problem.dtype, float)
    if math.prod(problem.shape) >= 2**18 and gap_tol >= 2e-5:
        dtype = get_single_precision_dtype(dtype)

    def measure_block(block: Block) -> Operands:
        c, sums = source(block)
        offset_product = 0.0
        if offset is not None:
            scaled = select_broadcast_rows(offset, block.rows).conj() / problem.preprocessing.scale
            offset_product = backend.xp.sum(c * backend.upload_contiguous(scaled))
        return sums, Gram(problem.slicing.split(cast(c, dtype)), backend), offset_product

    sums, gram, offset_product = problem.blocks.map_reduce(measure_block)
    return MultiplierStatistics(sums, gram, complex(offset_product).real)


def _compute_offset_norm(problem: Problem) -> float:
    """Return the nuclear norm of the offset that preprocessing removed."""
    if problem.preprocessing.offset is None:
        return 0.0
    column, row = problem.get_offset_factors()
    row_norms = np.linalg.norm(problem.slicing.split(row), axis=-1)
    return float(np.linalg.norm(column)) * problem.slicing.compute_nuclear_norm(row_norms)


def bound_spectral_norm(gram: Array, target: float, rng: np.random.Generator) -> float:
    """Return an upper bound on |C|2 from C'C, or infinity if no candidate is verified.

    `target` is the largest bound that would still close the duality gap.
    """
    n = gram.shape[-1]
    if n <= _MAX_EXACT_COLUMNS or gram.ndim > 2 or gram.real.itemsize == 8:
        margin = 1 + 10 * float(np.finfo(gram.dtype).eps)
        return margin * float(np.sqrt(np.linalg.eigvalsh(gram).max(initial=0)))
    from scipy.linalg import get_lapack_funcs  # NumPy's Cholesky would use double precision

    cholesky = get_lapack_funcs("potrf", (gram,))
    estimate = _estimate_max_eigenvalue(gram, rng)
    for candidate in sorted({estimate * (1 + 2e-5), max(target**2, estimate * (1 + 1e-3))}):
        shifted = -gram
        shifted.flat[:: n + 1] += candidate
        # The Cholesky factor exists only if no eigenvalue exceeds `candidate`.
        if cholesky(shifted.T, overwrite_a=True, clean=False)[1] == 0:
            return float(np.sqrt(candidate * (1 + 4e-6)))
    return np.inf


def _estimate_max_eigenvalue(gram: Array, rng: np.random.Generator, step_count: int = 24) -> float:
    """Return a Lanczos estimate, which is a lower bound."""
    basis = np.zeros((step_count, len(gram)), np.result_type(gram.dtype, float))
    products = np.zeros_like(basis)
    vector = rng.standard_normal(len(gram))
    for k in range(step_count):
        for _ in range(2):
            vector = vector - (basis.conj() @ vector) @ basis
        basis[k] = vector / (float(np.linalg.norm(vector)) or 1)
        vector = products[k] = gram @ basis[k].astype(gram.dtype)
    return float(np.linalg.eigvalsh(basis.conj() @ products.T)[-1])
