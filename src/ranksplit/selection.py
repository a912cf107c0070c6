"""Selection of `rank` or `lam` by the prediction error on held-out entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranksplit._utils.arrays import to_host
from ranksplit._utils.typing import Array
from ranksplit.decomposition import decompose
from ranksplit.decomposition.alignment import align_options
from ranksplit.decomposition.registry import get_method
from ranksplit.decomposition.validation import validate_input
from ranksplit.linalg.statistics import compute_median_and_mad

_MAX_FOLDS = 10
_MAX_LOSS = 10  # median absolute deviations


@dataclass(frozen=True)
class Selection:
    """The result of `cross_validate`.

    Attributes
    ----------
    best
        The smallest candidate whose error is within one standard error of the lowest.
    candidates
        The candidates, in ascending order.
    errors
        For each candidate, the mean absolute error on the held-out entries, in units of their
        columns' median absolute deviations. Each entry's error is clipped at 10.
    """

    best: float
    candidates: tuple[float, ...]
    errors: Array


def cross_validate(
    X: Any,
    method: str,
    *,
    rank: Sequence[int] | None = None,
    lam: Sequence[float] | None = None,
    folds: int = 3,
    **options: Any,
) -> Selection:
    """Evaluate each candidate `rank`, or each `lam`, with 10% of the entries held out.

    A method that accepts `start` is warm-started from the result of the previous candidate.

    Parameters
    ----------
    X, method, options
        As for `decompose`. The method must support missing entries.
    rank, lam
        The candidates. Specify exactly one of the two.
    folds
        How many of the ten folds to evaluate.

    Returns
    -------
    Selection
        The selected candidate, and the error of each.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(rng.normal(size=(100, 3)) @ rng.normal(size=(3, 40)), 0.1)
    >>> cross_validate(X, "fastpcp", rank=range(1, 6), tol=1e-3).best
    3
    """
    option_name, grid = ("lam", lam) if rank is None else ("rank", rank)
    if grid is None or not len(grid) or (rank is not None and lam is not None):
        raise ValueError(f"rank={rank}, lam={lam}; expected candidates for either rank or lam")
    if not 1 <= folds <= _MAX_FOLDS:
        raise ValueError(f"folds must be from 1 to {_MAX_FOLDS}, not {folds}")
    candidates = tuple(sorted(grid))

    options.update(align_options(X, options))
    data = validate_input(X, options.pop("mask", None), options.get("weights"))
    observed = np.ones(data.values.shape, bool) if data.weights is None else data.weights > 0
    values = np.where(observed, data.values, np.nan)
    _, mads = compute_median_and_mad(values)
    mads = np.where(mads > 0, mads, mads.max() or 1)
    # All candidates use the same folds, so that their errors are paired by entry.
    rng = np.random.default_rng(options.get("random_state", 0))
    fold_indices = rng.integers(_MAX_FOLDS, size=values.shape)
    accepts_start = "start" in get_method(method).options

    def compute_losses(fold: int) -> Iterator[Array]:
        held_out, settings = observed & (fold_indices == fold), dict(options)
        for candidate in candidates:
            settings[option_name] = candidate
            low_rank = to_host(decompose(X, method, mask=observed & ~held_out, **settings).low_rank)
            settings["start"] = low_rank if accepts_start else None
            yield np.fmin(abs(low_rank - values) / mads, _MAX_LOSS)[held_out]

    losses = np.hstack([list(compute_losses(fold)) for fold in range(folds)])
    errors = losses.mean(axis=1)
    excess = losses - losses[errors.argmin()]
    is_close = excess.mean(axis=1) <= excess.std(axis=1) / np.sqrt(excess.shape[1]) + 1e-6
    return Selection(candidates[is_close.argmax()], candidates, errors)
