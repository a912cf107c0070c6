"""Proximal operators of entrywise penalties.

A rule splits a value t into a sparse part prox(t) and a residual t - prox(t).
`rule.compute_residual(t, d, w)` returns that residual for a data entry d of weight w.
A missing entry has weight 0, and therefore residual 0.
"""

from typing import NamedTuple

from ranksplit._utils.typing import Array, Entries
from ranksplit.prox.ops import (
    approximate_log2,
    clip,
    entrywise,
    interpolate,
    magnitude,
    maximum,
    minimum,
    where,
)

CELLS_PER_OCTAVE = 32


@entrywise
def soft_threshold(x: Entries, threshold: Entries) -> Entries:
    """Shrink `x` towards 0 by `threshold`."""
    return x - clip(x, threshold)


class SoftThreshold(NamedTuple):
    """Soft thresholding at `bound`; with `fraction` < 1, the proximal operator of a Huber loss."""

    bound: float
    fraction: float = 1.0

    def compute_residual(self, t: Entries, d: Entries, w: Entries) -> Entries:
        return clip(t * self.fraction, w * self.bound)


class HardThreshold(NamedTuple):
    """Hard thresholding at `bound`."""

    bound: float

    def compute_residual(self, t: Entries, d: Entries, w: Entries) -> Entries:
        return where(magnitude(t) > w * self.bound, 0.0, t)


class BoxConstraint(NamedTuple):
    """Projection of the sparse part onto magnitudes of at most `bound`."""

    bound: float

    def compute_residual(self, t: Entries, d: Entries, w: Entries) -> Entries:
        return soft_threshold(t, w * self.bound)


@entrywise
def compute_slack(d: Entries, w: Entries) -> Entries:
    """Return the half-width of a censored entry's interval [0, 2d]; w < 0 marks such an entry."""
    return magnitude(d) * (abs(w) - w) * 0.5


class Censored(NamedTuple):
    """`rule`, with zero cost within the interval of a censored entry."""

    rule: SoftThreshold

    def compute_residual(self, t: Entries, d: Entries, w: Entries) -> Entries:
        return self.rule.compute_residual(soft_threshold(t, compute_slack(d, w)), d, abs(w))


class NonnegativeLowRank(NamedTuple):
    """`rule`, with the sparse part constrained to at most d so that the low-rank part is >= 0."""

    rule: SoftThreshold | Censored

    def compute_residual(self, t: Entries, d: Entries, w: Entries) -> Entries:
        return maximum(self.rule.compute_residual(t, d, w), t - d)


class TabulatedProx(NamedTuple):
    """A proximal operator as a lookup table. Weights must be 0 or 1.

    The residual is t up to `threshold`. Above it, `table` gives the residual in units of
    `threshold`, at knots evenly spaced in `approximate_log2(|t| / threshold)`.
    """

    threshold: float
    table: Array

    def compute_residual(self, t: Entries, d: Entries, w: Entries) -> Entries:
        ratio = magnitude(t) * (1 / self.threshold)
        position = minimum(
            approximate_log2(maximum(ratio, 1.0)) * CELLS_PER_OCTAVE, self.table.shape[0] - 1.0
        )
        relative_bound = where(ratio > 1, interpolate(self.table, position), 1.0)
        return w * clip(t, self.threshold * relative_bound)


type Rule = (
    SoftThreshold | HardThreshold | BoxConstraint | Censored | NonnegativeLowRank | TabulatedProx
)
