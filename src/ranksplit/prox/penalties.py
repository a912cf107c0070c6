"""Non-convex penalties. Each is a function h(u) of u >= 0, with h(0) = 0.

The proximal operator is tabulated from h alone, so one definition applies to both singular values
and entries, on every backend, without compilation.
"""

from collections.abc import Callable

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.prox.rules import CELLS_PER_OCTAVE, TabulatedProx

type Penalty = Callable[[Array], Array]


def _evaluate_scad(u: Array, a: float = 3.7) -> Array:
    clipped = np.clip(u, 1, a)
    return np.where(u < 1, u, (2 * a * clipped - clipped**2 - 1) / (2 * a - 2))


def _evaluate_mcp(u: Array) -> Array:
    clipped = np.minimum(u, 1)
    return np.asarray(clipped - clipped**2 / 2)


def _evaluate_laplacian_scale_mixture(u: Array) -> Array:
    """Return the minimum of u/(2z) + log(1 + z) over the latent scale z."""
    root_sum = np.sqrt(u + 8) + np.sqrt(u)
    return np.asarray(2 * np.sqrt(u) / root_sum + np.log1p(np.sqrt(u) * root_sum / 4))


PENALTIES: dict[str, Penalty] = {
    "log": np.log1p,
    "lp": np.sqrt,
    "scad": _evaluate_scad,
    "mcp": _evaluate_mcp,
    "geman": lambda u: u / (1 + u),
    "laplace": lambda u: -np.expm1(-u),
    "hard": np.sign,
    "capped_l1": lambda u: np.minimum(u, 1),
    "lsm": _evaluate_laplacian_scale_mixture,
}

_GRID = np.geomspace(1e-10, 1e10, 4001)
_MIDPOINTS = (_GRID[1:] + _GRID[:-1]) / 2
_KNOTS = np.outer(2.0 ** np.arange(32), 1 + np.arange(CELLS_PER_OCTAVE) / CELLS_PER_OCTAVE).ravel()


class ProximalMap:
    """The minimizer of weight * scale * h(|x| / scale) + |x - t|^2 / 2 over x, for any weight."""

    def __init__(self, penalty: Penalty, scale: float) -> None:
        self._penalty, self._scale = penalty, scale
        self._values = np.asarray(penalty(_GRID.copy()), dtype=float)
        if not (
            self._values.shape == _GRID.shape
            and np.isfinite(self._values).all()
            and self._values[-1] > 0
            and np.diff(self._values).min() > -1e-12
            and penalty(np.zeros(1))[0] == 0
        ):
            raise ValueError(
                "penalty must map an array of magnitudes to finite, non-decreasing values, "
                "with penalty(0) = 0"
            )
        self._slopes = np.diff(self._values) / np.diff(_GRID)

    def tabulate(self, weight: float) -> TabulatedProx:
        """Return the proximal operator for one `weight`."""
        c = weight / self._scale
        threshold = float(np.min(c * self._values / _GRID + _GRID / 2))  # the minimizer is 0 below
        v = threshold * _KNOTS

        # Stationary points solve u + c h'(u) = v. Compare the costs of the first and the last.
        shrinkage = c * self._slopes
        inputs = _MIDPOINTS + shrinkage
        first = np.maximum.accumulate(inputs) == inputs
        last = np.minimum.accumulate(inputs[::-1])[::-1] == inputs
        candidates = np.minimum([np.interp(v, inputs[k], shrinkage[k]) for k in (first, last)], v)
        costs = c * self._penalty(v - candidates) + candidates**2 / 2
        residuals = np.where(costs[0] < costs[1], candidates[0], candidates[1]) / threshold
        table = residuals + 1j * np.diff(residuals, append=residuals[-1])
        return TabulatedProx(threshold * self._scale, table.astype(np.complex64))
