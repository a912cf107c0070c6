"""An entry of the method registry, and the context from which it creates its solver."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ranksplit._utils.arrays import get_float_dtype
from ranksplit._utils.typing import Array, Entries
from ranksplit.backends import Operands
from ranksplit.decomposition.layouts import Layout
from ranksplit.decomposition.options import STORAGE_OPTIONS, normalize_penalty_name
from ranksplit.prox import PENALTIES, Penalty
from ranksplit.prox.ops import where
from ranksplit.solvers.auto.model import OUTLIER_SIGMA
from ranksplit.solvers.auto.solver import solve_auto
from ranksplit.solvers.driver import Iterate, Solver, run_solver
from ranksplit.solvers.observed_matrix import ObservedMatrix
from ranksplit.solvers.problem import Problem
from ranksplit.storage import Block

_COMMON_OPTIONS = ("mask", "standardize", "tol", "max_iter", "random_state", "progress")


@dataclass(frozen=True)
class Method:
    """A model, its solver and its documentation."""

    name: str
    create_solver: Callable[["SolverContext"], Solver]
    objective: str
    use_case: str
    source: str
    options: tuple[str, ...] = ("lam",)
    """In addition to those that every method accepts."""
    note: str = ""
    """Differences from `source`."""
    supports_missing: bool = True
    supports_complex: bool = True
    supports_batching: bool = False
    """Whether one solver run can decompose many small matrices."""
    is_portable: bool = True
    """Whether it also runs on a GPU, on disk and on a cluster."""
    layout: type[Layout] = Layout
    compute_weights: Callable[[Array, Array | None], Array] | None = None
    """Computes the default `weights` from X and its observed mask."""
    tol: float = 1e-7
    max_iter: int = 1000

    @property
    def accepted_options(self) -> tuple[str, ...]:
        return (*self.options, *_COMMON_OPTIONS, *STORAGE_OPTIONS)

    @property
    def is_certified(self) -> bool:
        """Whether the solver computes a duality gap."""
        return "gap_tol" in self.options

    def check_input(self, data: ObservedMatrix) -> None:
        """Raise ValueError for missing or complex entries that the model does not support."""
        if data.weights is not None and not self.supports_missing:
            raise ValueError(f"method {self.name!r} does not take missing entries; 'auto' does")
        if data.dtype.kind == "c" and not self.supports_complex:
            raise ValueError(f"method {self.name!r} does not take complex values; 'auto' does")

    def describe(self) -> dict[str, str]:
        """Return the labeled text that the command line and the manual show."""
        requirements = ["no missing entries"] * (not self.supports_missing)
        requirements += ["real values"] * (not self.supports_complex)
        lines = {
            "minimises": self.objective,
            "use": self.use_case,
            "needs": ", ".join(requirements),
            "options": ", ".join(self.options),
            "source": self.source,
            "differs": self.note,
        }
        return {label: text for label, text in lines.items() if text}


@dataclass
class SolverContext:
    """A problem and the user's options. `settings` records every option that is looked up."""

    problem: Problem
    method: Method
    layout: Layout
    options: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def tol(self) -> float:
        """By default at least 1e-5 for single precision, whose rounding errors exceed 1e-7."""
        is_single = np.finfo(get_float_dtype(self.problem.matrix.dtype)).bits == 32
        return float(self.get_option("tol", max(self.method.tol, 1e-5 if is_single else 0)))

    @property
    def gap_tol(self) -> float:
        return float(self.get_option("gap_tol", 1e-4))

    @property
    def feature_axis(self) -> int:
        """The axis of the solver's matrix that indexes features."""
        return 0 if self.layout.is_transposed else 1

    @cached_property
    def pilot(self) -> "PilotEstimate":
        """The result of `auto`, which provides the defaults of other methods."""
        problem = self.problem
        tol = max(1e-7, 100 * problem.epsilon)
        solver = solve_auto(problem, tol, self.options.get("rank"), feature_axis=self.feature_axis)
        return PilotEstimate(problem, run_solver(solver, sys.maxsize, None)[0])

    def get_option(self, name: str, default: Any) -> Any:
        """Return the user's value, or else `default`, which is called if it is callable."""
        if name in self.options:
            value = self.options[name]
        else:
            value = default() if callable(default) else default
        self.settings[name] = value
        return value

    def get_scaled_option(self, name: str, compute_default: Callable[[], float]) -> float:
        """Convert an option from the units of X to the problem's, which `compute_default` uses."""
        scale = self.problem.preprocessing.scale
        return float(self.get_option(name, lambda: compute_default() * scale)) / scale

    def get_lam(self, factor: float = 1.0) -> float:
        """Return `lam`; by default factor / sqrt(observed entries along the longer axis)."""
        return float(self.get_option("lam", factor * self.problem.default_lam))

    def get_penalty(self, default: str) -> Penalty:
        """Return the function that `penalty` is or names."""
        penalty = self.get_option("penalty", default)
        return PENALTIES[normalize_penalty_name(penalty)] if isinstance(penalty, str) else penalty

    def get_rank(self, min_rank: int = 1) -> int:
        """Return `rank`; by default the pilot estimate."""
        rank = self.get_option("rank", lambda: max(self.pilot.rank, min_rank))
        if not min_rank <= rank <= (max_rank := min(self.problem.shape)):
            raise ValueError(
                f"rank={rank}; method {self.method.name!r} requires a rank from {min_rank} to "
                f"{max_rank} for this X"
            )
        return int(rank)

    def get_outlier_fraction(self) -> float:
        """Return `outliers`; by default the pilot estimate."""
        return float(self.get_option("outliers", lambda: self.pilot.compute_outlier_fraction()))


class PilotEstimate:
    """The rank, noise level and sparse part that `auto` estimates."""

    def __init__(self, problem: Problem, iterate: Iterate) -> None:
        self.rank, self.noise = iterate.rank, float(iterate.settings["noise"])
        self._problem, self._factors, self._iterate = problem, iterate.get_factors(), iterate
        if iterate.settings["model"] == "median":
            # Its weak components rely on a robust fit; other solvers would spend them on outliers.
            outlier_norm = OUTLIER_SIGMA * self.noise * math.sqrt(problem.observed_count)
            self.rank = int(np.count_nonzero(self._factors.values > outlier_norm))

    def compute_outlier_fraction(self) -> float:
        """Return the fraction of the observed entries that are outliers."""
        count = self._sum_sparse(self._problem.backend.xp.count_nonzero)
        return int(count) / self._problem.observed_count

    def compute_linf1_norm(self, axis: int) -> float:
        """Return the sum of the sparse part's maximum magnitudes along `axis`."""
        maxima = self._sum_sparse(lambda sparse: [abs(sparse).max(axis)])
        return math.fsum(np.concatenate(maxima) if axis else np.max(maxima, axis=0))

    def _sum_sparse(self, measure: Callable[[Entries], Any]) -> Any:
        """Sum `measure` of the sparse part over the blocks."""
        problem, factors, upload = self._problem, self._factors, self._problem.backend.upload
        rule, weights = self._iterate.noise_rule, self._iterate.noise_weights

        def measure_block(block: Block) -> Operands:
            rows = block.rows
            values = problem.preprocessing.apply(upload(problem.matrix.read_rows(rows)), rows)
            residual = values - upload(factors.reconstruct(rows))
            residual = where(residual == residual, residual, 0.0)
            scale = weights if isinstance(weights, float) else upload(weights[rows, :])
            return (measure(residual - rule.compute_residual(residual, values, scale)),)

        return problem.blocks.map_reduce(measure_block)[0]
