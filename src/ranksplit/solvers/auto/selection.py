"""Refines the starts on a sample and selects one model."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends import Backend
from ranksplit.solvers.auto.alternation import AlternatingFit
from ranksplit.solvers.auto.candidates import (
    MIN_GAP,
    MIN_SIGNAL_TO_NOISE,
    Candidate,
    has_scattered_outliers,
)
from ranksplit.solvers.auto.model import MAX_ORDINARY_LEVEL, FactorModel
from ranksplit.solvers.auto.rank import MIN_STRENGTH, compute_leading_axes
from ranksplit.solvers.auto.refinement import Refinement
from ranksplit.solvers.auto.sample import Sample
from ranksplit.solvers.auto.starts import (
    Start,
    compute_median_start,
    compute_pca_start,
    estimate_pca_rank,
    extract_factors,
    iterate_gnrpca,
    make_start,
)
from ranksplit.solvers.nonconvex import make_pcp_state
from ranksplit.solvers.problem import Problem

MIN_GROUP_FRACTION = 0.08
"""Outliers that form one block of this fraction of the entries are a group, and so signal."""
MAX_TABLE_WIDTH = 32
"""With so few columns, a block that is not a group is small enough to be pruned as sparse."""
MIN_NOISE_FRACTION = 0.02
"""In the `median` model, a component must be as strong as this fraction of a row's noise."""
MIN_REDUNDANCY = 4
"""In the `median` model, a row's entries per component; with fewer, outliers are ambiguous."""


class Stage(NamedTuple):
    """The state after one iteration."""

    get_model: Callable[[], FactorModel]
    rank: int
    change: float
    """The root mean square of the last update of the low-rank part."""


@dataclass(frozen=True)
class ModelSelector:
    backend: Backend
    sample: Sample
    make_problem: Callable[[], Problem]
    """Returns the sample as a problem for the ADMM solvers."""
    max_rank: int
    tol: float
    rng: np.random.Generator

    def select_model(self, pcp_start: Start) -> Iterator[Stage | Candidate]:
        """Yield each iteration, and last the selected candidate.

        That is the one with the shortest description if it is verified, and else `median`.
        """
        best = yield from self._refine_start("pcp", pcp_start)
        if not self.sample.is_observed.all() and (start := _truncate_at_gap(best)) is not None:
            best = _get_shorter(best, (yield from self._refine_start("pcp", start)))
        if not (best.is_conclusive and best.is_exact):
            rank, gap = estimate_pca_rank(self.sample)
            if gap > MIN_GAP and (rank > best.model.rank or not best.is_conclusive):
                start = compute_pca_start(self.sample, rank)
                best = _get_shorter(best, (yield from self._refine_start("pca", start)))
        if best.is_conclusive:
            yield best
            return

        start, is_outlier = compute_median_start(self.sample, self.rng)
        median = None
        is_scene = min(self.sample.shape) > MAX_TABLE_WIDTH and best.has_background
        if is_scene and not self._is_group(start, is_outlier):
            median, start = yield from self._refine_without(is_outlier, start)
        if median is None or median.has_gap or median.is_scattered:
            stagewise = yield from self._refine_start("stagewise", start, median is None)
            best = _get_shorter(best, stagewise)
        is_noisy = best.signal_to_noise < 2 * MIN_SIGNAL_TO_NOISE
        if not best.is_conclusive and (best.has_gap or is_noisy):
            best = _get_shorter(best, (yield from self._refine_gnrpca(best)))
        yield best if best.is_verified or median is None else median

    def make_fit(self, start: Start, excluded: Array | None = None) -> AlternatingFit:
        sample, max_rank = self.sample, min(self.max_rank, min(self.sample.shape) - 1)
        start = Start(start.scores[:, :max_rank], start.loadings[:max_rank], start.sigma)
        if excluded is None:
            return AlternatingFit(self.backend, sample, sample.rows, start)
        rows = sample.rows._replace(observed=(sample.is_observed & ~excluded) * 1.0)
        return AlternatingFit(self.backend, sample, rows, start, MAX_ORDINARY_LEVEL)

    def _refine_start(
        self, name: str, start: Start, is_exhaustive: bool = False
    ) -> Generator[Stage, None, Candidate]:
        """Unless `is_exhaustive`, stop adding components once the fit cannot be verified."""
        refinement = Refinement(self.make_fit(start), self.max_rank, MIN_STRENGTH, self.rng)

        def may_grow() -> bool:
            edge = math.sqrt(sum(self.sample.shape))
            is_strong = bool(np.all(refinement.singular_values > MIN_GAP * edge))
            return is_exhaustive or is_strong or has_scattered_outliers(refinement.fit)

        return (yield from _run_refinement(name, refinement, may_grow))

    def _refine_without(
        self, is_outlier: Array, start: Start
    ) -> Generator[Stage, None, tuple[Candidate, Start]]:
        """Learn from the other entries only, so that no component can form on these outliers."""
        fit = self.make_fit(start, is_outlier)
        min_strength = max(MIN_NOISE_FRACTION * min(self.sample.shape), MIN_STRENGTH)
        refinement = Refinement(fit, self.max_rank, min_strength, self.rng)
        refinement.max_added_rank = max(
            min(self.sample.shape) // MIN_REDUNDANCY, MAX_TABLE_WIDTH // 2
        )
        candidate = yield from _run_refinement("median", refinement, lambda: True)
        return candidate, Start(fit.scores, fit.loadings, fit.sigma)

    def _refine_gnrpca(self, best: Candidate) -> Generator[Stage, None, Candidate]:
        problem = self.make_problem()
        state = make_pcp_state(problem, problem.default_lam)
        for _ in iterate_gnrpca(state, self.tol):
            yield Stage(lambda: best.model, best.model.rank, best.change)
        start = make_start(self.sample, *extract_factors(state, slice(None)))
        return (yield from self._refine_start("gnrpca", start))

    def _is_group(self, start: Start, is_outlier: Array) -> bool:
        """The squared spectral norm of a matrix of signs is the area of its largest block."""
        signs = np.sign(self.sample.rows.values - start.scores @ start.loadings) * is_outlier
        (norm,), _ = compute_leading_axes(signs, 1, self.rng)
        return bool(norm**2 > MIN_GROUP_FRACTION * self.sample.is_observed.sum())


def _run_refinement(
    name: str, refinement: Refinement, may_grow: Callable[[], bool]
) -> Generator[Stage, None, Candidate]:
    fit = refinement.fit
    for _ in refinement.run(may_grow):
        yield Stage(fit.get_model, fit.rank, fit.change * float(np.median(fit.sigma)))
    return Candidate.from_refinement(name, refinement)


def _truncate_at_gap(candidate: Candidate) -> Start | None:
    """Drop the components after a wide gap: around missing entries, spurious ones can persist."""
    u, values, vt = np.linalg.svd(candidate.scores, full_matrices=False)
    ratios = values[:-1] / values[1:]
    if not (candidate.is_verified and np.any(ratios > MIN_GAP**2)):
        return None
    rank = np.flatnonzero(ratios > MIN_GAP**2)[-1] + 1
    model = candidate.model
    return Start((u * values)[:, :rank], vt[:rank] @ model.loadings, model.sigma * MIN_GAP)


def _get_shorter(*candidates: Candidate) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.description_length)
