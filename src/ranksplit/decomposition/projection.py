"""Euclidean projection onto the l-infinity,1 ball."""

from collections.abc import Callable
from functools import partial
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from ranksplit._utils.arrays import get_float_dtype
from ranksplit._utils.typing import Array
from ranksplit.backends import open_backend
from ranksplit.decomposition.options import is_nonnegative_real
from ranksplit.decomposition.validation import check_entries, convert_to_numeric
from ranksplit.solvers.linf1 import (
    RowCaps,
    RowGroups,
    find_caps,
    search_brent,
    search_newton,
    search_steffensen,
)


@overload
def project_linf1(
    B: ArrayLike,
    radius: float,
    method: str = ...,
    *,
    initial_point: bool = ...,
    pruning: bool = ...,
    return_n_iter: Literal[False] = ...,
) -> Array: ...
@overload
def project_linf1(
    B: ArrayLike,
    radius: float,
    method: str = ...,
    *,
    initial_point: bool = ...,
    pruning: bool = ...,
    return_n_iter: Literal[True],
) -> tuple[Array, int]: ...
def project_linf1(
    B: ArrayLike,
    radius: float,
    method: str = "newton",
    *,
    initial_point: bool = True,
    pruning: bool = True,
    return_n_iter: bool = False,
) -> Array | tuple[Array, int]:
    """Project B onto the arrays whose row-wise maximum magnitudes sum to at most `radius`.

    Parameters
    ----------
    B
        One group per row; further axes are flattened and restored.
    radius
        Radius of the l-infinity,1 ball.
    method
        `newton` (semismooth, the fastest), `steffensen` (the root search of Wohlberg and
        co-authors) or `sra` (their baseline, a general root search).
    initial_point, pruning
        For `steffensen`: whether to start from a lower bound, and to skip rows that become 0.
    return_n_iter
        Also return the number of iterations.

    Returns
    -------
    projection : numpy.ndarray
        The nearest array in the ball, in the shape of B.
    n_iter : int
        The number of iterations, if `return_n_iter` is True.

    References
    ----------
    Wohlberg and co-authors, "Fast projection onto the l-infinity,1 mixed norm ball using
    Steffensen root search", 2018.

    Examples
    --------
    >>> import ranksplit as rs
    >>> rs.project_linf1([[3.0, -1.0], [0.5, 0.2]], 2).tolist()
    [[2.0, -1.0], [0.0, 0.0]]
    """
    searches: dict[str, Callable[[RowGroups, float], RowCaps]] = {
        "newton": search_newton,
        "steffensen": partial(search_steffensen, initial_point=initial_point, pruning=pruning),
        "sra": search_brent,
    }
    if method not in searches:
        raise ValueError(f"unknown method {method!r}; the methods are {', '.join(searches)}")
    if method != "steffensen" and not (initial_point and pruning):
        raise ValueError(f"method {method!r} does not take initial_point or pruning")
    if not (is_nonnegative_real(radius) or radius == np.inf):
        raise ValueError(f"radius must be a number >= 0, not {radius!r}")
    array = convert_to_numeric(np.asarray(B), "B")
    if array.ndim < 2 or not array.size:
        raise ValueError(f"B has shape {array.shape}; expected at least 2 axes and 1 entry")

    matrix = np.ascontiguousarray(array.reshape(len(array), -1), get_float_dtype(array.dtype))
    with open_backend(matrix.size // 8) as backend:  # Light passes need more entries per thread.
        rows = RowGroups(matrix, backend)
        if not np.isfinite(rows.l1_norms).all():
            check_entries(~np.isfinite(array), array, "B", "a finite value, not NaN or infinity")
            raise ValueError(f"the row sums of B overflow {matrix.dtype}; scale B down")
        caps = find_caps(rows, float(radius), searches[method])
        projected = rows.clip_rows(caps.values).reshape(array.shape)
    return (projected, caps.n_iter) if return_n_iter else projected
