"""The distances of rows within and from the principal subspace of their majority (ROBPCA).

Each function takes the rows twice: `values` has NaN where missing, and `cleaned` has estimates in
place of missing and outlying entries, so that those do not move a row within the subspace.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.linalg.outlyingness import compute_outlyingness
from ranksplit.linalg.statistics import MAD_TO_SIGMA, compute_median, estimate_column_scales

MAX_OUTLYING_FRACTION = 0.25
MAX_SAMPLE_SIZE = 2**18
_CORE_FRACTION = 0.72
"""Of the rows, on which the subspace is fitted; with a margin below 1 - MAX_OUTLYING_FRACTION."""
_TAIL_PROBABILITY = 0.001
"""That a new normal row exceeds the cutoff of one distance."""
_FALSE_DISCOVERY_RATE = 0.01
_CONCENTRATION_STEP_COUNT = 5
_FOLD_COUNT = 5
_CLIP_SIGMA = 10.0
"""A value beyond this many robust standard deviations has bounded or logarithmic influence."""
_RESOLUTION = 1e-4
"""In standard deviations of a column: smaller differences count as rounding."""
_MAX_MAGNITUDE = 1e30
_WILSON_HILFERTY_EXPONENT = 2 / 3
"""A Euclidean norm of normal values to this power is nearly normal."""


class RowDistances(NamedTuple):
    """The two distances of each row; NaN for a row without observed values.

    Attributes
    ----------
    score_distance
        The Mahalanobis distance from the center within the subspace of the majority.
    orthogonal_distance
        The distance from that subspace, in standard deviations of the columns. An outlying entry
        counts by the logarithm of its magnitude.
    score_cutoff, orthogonal_cutoff
        A row is outlying if either distance exceeds its cutoff.
    """

    score_distance: Array
    orthogonal_distance: Array
    score_cutoff: float
    orthogonal_cutoff: float

    @property
    def is_outlying(self) -> Array:
        """True for each row that exceeds a cutoff."""
        is_far = self.score_distance > self.score_cutoff
        return is_far | (self.orthogonal_distance > self.orthogonal_cutoff)


class _Calibration(NamedTuple):
    """A normal distribution of the transformed distances."""

    cutoff: float
    spread: float
    dof: float
    """Of the t distribution of a new value, as the mean and `spread` are estimates."""

    @classmethod
    def from_distances(
        cls, distances: Array, is_core: Array, min_cutoff: float = _RESOLUTION
    ) -> Self:
        """Grow the sample from the core by sigma clipping, which stops at a gap."""
        from scipy.special import stdtrit

        values, minimum = (x**_WILSON_HILFERTY_EXPONENT for x in (distances, min_cutoff))
        sample = values[is_core]
        for _ in range(2):  # the core may contain a few large values
            median = np.median(sample)
            sample = values[values <= median + 3 * MAD_TO_SIGMA * np.median(abs(sample - median))]
        for _ in range(_CONCENTRATION_STEP_COUNT):
            dof, spread = max(len(sample) / 2, 2), float(sample.std())  # clipping costs efficiency
            cutoff = max(sample.mean() + stdtrit(dof, 1 - _TAIL_PROBABILITY) * spread, minimum)
            sample = values[values <= cutoff * (1 + 1e-9)]
        spread = max(spread, float(minimum) / 10)
        return cls(float(cutoff) ** (1 / _WILSON_HILFERTY_EXPONENT), spread, dof)

    def compute_excess(self, distances: Array) -> Array:
        """Return the standard deviations by which `distances` exceed the cutoff."""
        exponent = _WILSON_HILFERTY_EXPONENT
        return np.asarray((distances**exponent - self.cutoff**exponent) / self.spread)

    def compute_p_values(self, distances: Array) -> Array:
        """Return the tail probabilities of `distances`; 1 for those within the cutoff."""
        from scipy.special import stdtr, stdtrit

        excess, p_values = self.compute_excess(distances), np.ones(len(distances))
        quantile = stdtrit(self.dof, _TAIL_PROBABILITY)
        p_values[excess > 0] = stdtr(self.dof, quantile - excess[excess > 0])
        return p_values


class _Subspace(NamedTuple):
    center: Array
    scales: Array
    axes: Array
    variances: Array
    residual_variances: Array

    @classmethod
    def fit(cls, cleaned: Array, is_core: Array, rank: int, scales: Array) -> Self:
        from scipy.linalg import eigh

        center = cleaned[is_core].mean(axis=0)
        rows = (cleaned[is_core] - center) / scales
        is_wide, size = len(rows) < rows.shape[1], min(rows.shape)
        gram = rows @ rows.T if is_wide else rows.T @ rows
        vectors = eigh(gram, subset_by_index=(max(size - rank, 0), size - 1))[1][:, ::-1]
        axes = np.linalg.qr(rows.T @ vectors)[0].T if is_wide else vectors.T
        scores = rows @ axes.T
        variances = (np.mean(x**2, 0) + _RESOLUTION**2 for x in (scores, rows - scores @ axes))
        return cls(center, scales, axes, *variances)

    def project_rows(self, cleaned: Array) -> tuple[Array, Array]:
        """Return the white scores and the residual."""
        rows = (cleaned - self.center) / self.scales
        scores = rows @ self.axes.T
        rows -= scores @ self.axes
        return scores / np.sqrt(self.variances), rows

    def compute_distances(self, values: Array, cleaned: Array, limit: float) -> Array:
        """Return rows of: the score distance, and the orthogonal one with and without outliers.

        Beyond `limit`, an outlying entry counts logarithmically. Otherwise scattered outliers
        would raise the cutoff until it hid the rows that are outlying as a whole.
        """
        (scores, residual), is_observed = self.project_rows(cleaned), values == values
        outliers = np.where(is_observed, values - cleaned, 0) / self.scales
        indices = np.nonzero(outliers)
        outliers[indices] = limit * np.arcsinh(outliers[indices] / limit)
        residual *= is_observed
        coverage = is_observed @ self.residual_variances / self.residual_variances.sum()
        squares = np.column_stack(
            [np.vecdot(x, x) for x in (scores, residual + outliers, residual)]
        )
        squares[:, 1:] /= np.where(coverage > 0, coverage, 1)[:, None]
        return np.where(coverage[:, None] > 0, np.sqrt(squares), np.nan)


@dataclass(frozen=True)
class MajorityModel:
    """The subspace of the most central rows, and cutoffs that hold for rows it has not seen."""

    origin: Array
    units: Array
    subspace: _Subspace
    limit: float
    calibrations: tuple[_Calibration, ...]
    max_replaced_fraction: float

    @staticmethod
    def get_sample_size(column_count: int, rank: int, max_size: int = MAX_SAMPLE_SIZE) -> int:
        """Return the number of rows for `fit`: `max_size` entries, unless it needs more."""
        return max(min(max_size // column_count, 4096), 256, 6 * rank)

    @classmethod
    def fit(cls, values: Array, cleaned: Array, rank: int, standardize: bool = True) -> Self:
        """Fit a subspace of dimension `rank`, or half the number of core rows if that is less."""
        has_values = (values == values).any(axis=1)
        has_values[0] |= not has_values.any()
        values, cleaned = (x[has_values].astype(float) for x in (values, cleaned))
        origin, units = compute_median(cleaned, 0)[0], estimate_column_scales(values)
        units = units if standardize else np.full_like(units, units.max())
        fractions = _compute_replaced_fractions(values, cleaned)
        max_fraction = max(
            MAX_OUTLYING_FRACTION, np.quantile(fractions, _CORE_FRACTION, method="higher")
        )
        values, cleaned = _normalize_rows(values, cleaned, origin, units)
        core_size, rng = math.ceil(_CORE_FRACTION * len(values)), np.random.default_rng(0)
        rank = max(min(rank, core_size // 2), 1)

        def estimate_scales(index: Array | slice) -> Array:
            return (
                _estimate_scales(values[index], cleaned[index])
                if standardize
                else np.ones(len(units))
            )

        scales = estimate_scales(slice(None))
        is_core = _select_core(cleaned, fractions <= max_fraction, core_size, rank, scales, rng)
        subspace = _Subspace.fit(cleaned, is_core, rank, scales)

        # A row is much closer to a subspace that it helped to fit, especially in wide data.
        folds = np.argsort(np.argsort(~is_core, kind="stable")) % _FOLD_COUNT
        masks = [folds == fold for fold in range(min(_FOLD_COUNT, len(values)))]
        held_out = [
            (mask, _Subspace.fit(cleaned[~mask], is_core[~mask], rank, estimate_scales(~mask)))
            if core_size > 1
            else (mask, subspace)
            for mask in masks
        ]
        residual, distances = np.empty_like(values), np.empty((len(values), 3))
        for mask, fit in held_out:
            outliers = (values[mask] - cleaned[mask]) / fit.scales
            residual[mask] = fit.project_rows(cleaned[mask])[1] + outliers
        sigmas = MAD_TO_SIGMA * compute_median(abs(residual), 0)
        limit = _CLIP_SIGMA * max(math.sqrt(np.mean(sigmas**2)), _RESOLUTION)
        for mask, fit in held_out:
            distances[mask] = fit.compute_distances(values[mask], cleaned[mask], limit)
        minima = 1.0, *[_RESOLUTION * math.sqrt(values.shape[1])] * 2
        calibrations = tuple(
            _Calibration.from_distances(column, is_core, minimum)
            for column, minimum in zip(np.nan_to_num(distances.T), minima, strict=True)
        )
        return cls(origin, units, subspace, limit, calibrations, float(max_fraction))

    def measure_rows(self, values: Array, cleaned: Array) -> Array:
        """Return for each row the statistics that the other methods take."""
        rows = _normalize_rows(values, cleaned, self.origin, self.units)
        distances = self.subspace.compute_distances(*rows, self.limit)
        return np.column_stack([distances, _compute_replaced_fractions(values, cleaned)])

    def get_distances(self, statistics: Array) -> RowDistances:
        score, orthogonal, _ = (float(calibration.cutoff) for calibration in self.calibrations)
        return RowDistances(statistics[:, 0], statistics[:, 1], score, orthogonal)

    def compute_anomaly_scores(self, statistics: Array) -> Array:
        """Return the larger excess of the two distances over their cutoffs; > 0 if outlying."""
        return np.asarray(
            np.maximum(*(self.calibrations[i].compute_excess(statistics[:, i]) for i in (0, 1)))
        )

    def find_majority(self, statistics: Array) -> Array:
        """Return a mask of the rows that are regular once their outlying entries are replaced.

        The Benjamini-Hochberg rule keeps nearly all rows of clean data, whose variances a fixed
        cutoff would bias, and tightens as more rows are outlying.
        """
        p_values = 2 * np.minimum(
            *(self.calibrations[i].compute_p_values(statistics[:, i]) for i in (0, 2))
        )
        ordered = np.sort(p_values)
        bounds = _FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / len(ordered)
        threshold = np.max(ordered, where=ordered <= bounds, initial=-1)
        return np.asarray(
            (p_values > threshold)
            & ~np.isnan(statistics[:, 0])
            & (statistics[:, 3] <= self.max_replaced_fraction)
        )


def _estimate_scales(values: Array, cleaned: Array) -> Array:
    """Blend the robust scale, which understates a skewed column, with the standard deviation."""
    deviations = np.where(values == values, values, cleaned).clip(-_CLIP_SIGMA, _CLIP_SIGMA).std(0)
    return np.asarray(np.hypot(deviations, estimate_column_scales(values)) / math.sqrt(2))


def _select_core(
    cleaned: Array,
    is_eligible: Array,
    size: int,
    rank: int,
    scales: Array,
    rng: np.random.Generator,
) -> Array:
    """Return a mask of the `size` most central rows: projection pursuit, then concentration."""

    def select_lowest(scores: Array) -> Array:
        return np.asarray(np.argsort(np.lexsort([scores, ~is_eligible])) < size)

    def combine_distances(distances: list[Array], masks: list[Array]) -> Array:
        calibrations = map(_Calibration.from_distances, distances, masks)
        excesses = map(_Calibration.compute_excess, calibrations, distances)
        return select_lowest(np.maximum(*excesses))

    # In-sample distances are uninformative at a rank near the number of rows.
    max_rank = max(size // 4, 1)
    subspace = _Subspace.fit(cleaned, is_eligible, min(rank + 3, max_rank), scales)
    distances = [
        compute_outlyingness(subspace.project_rows(cleaned)[0], rng),
        np.linalg.norm(cleaned.clip(-_CLIP_SIGMA / 2, _CLIP_SIGMA / 2), axis=1),
    ]
    is_core = combine_distances(distances, list(map(select_lowest, distances)))
    for _ in range(_CONCENTRATION_STEP_COUNT):
        subspace = _Subspace.fit(cleaned, is_core, min(rank, max_rank), scales)
        distances = [np.linalg.norm(x, axis=1) for x in subspace.project_rows(cleaned)]
        is_core = combine_distances(distances, [is_core, is_core])
    return is_core


@np.errstate(over="ignore")
def _normalize_rows(
    values: Array, cleaned: Array, origin: Array, units: Array
) -> tuple[Array, Array]:
    values, cleaned = (
        ((x - origin) / units).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE) for x in (values, cleaned)
    )
    is_unknown = np.isnan(cleaned)
    values[is_unknown], cleaned[is_unknown] = np.nan, 0
    return values, cleaned


def _compute_replaced_fractions(values: Array, cleaned: Array) -> Array:
    """A row with many outliers is unreliable, even if the estimates make it look regular."""
    is_observed = values == values
    return np.asarray((is_observed & (values != cleaned)).sum(1) / is_observed.sum(1).clip(1))
