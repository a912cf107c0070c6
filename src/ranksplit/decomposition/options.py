"""The options of `decompose`, and their validation."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ranksplit._utils.sizes import parse_bytes
from ranksplit._utils.typing import Progress
from ranksplit.backends.gpu import is_device_name
from ranksplit.prox import PENALTIES, Penalty


class Options(TypedDict, total=False):
    """See `decompose`. None means the default."""

    lam: float | None
    rank: int | None
    noise: float | None
    outliers: float | None
    mask: ArrayLike | None
    weights: ArrayLike | None
    lod: ArrayLike | None
    start: ArrayLike | None
    standardize: bool | None
    nonnegative: bool | None
    penalty: str | Penalty | None
    rank_weights: Sequence[float] | None
    radius: float | None
    tol: float | None
    gap_tol: float | None
    max_iter: int | None
    random_state: int | np.random.Generator | np.random.RandomState | None
    progress: Progress | bool | None
    device: str | None
    memory_limit: float | str | None
    scratch: str | os.PathLike[str] | None
    out: str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, ...] | None


STORAGE_OPTIONS = ("device", "memory_limit", "scratch", "out")
"""Options that select where a problem is solved, and do not affect the result."""


def is_nonnegative_real(value: Any) -> bool:
    """Return whether `value` is a finite real number >= 0."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and is_nonnegative_real(value)


def _is_nondecreasing(value: Any) -> bool:
    return (
        np.ndim(value) == 1
        and all(map(is_nonnegative_real, value))
        and any(value)
        and min(np.diff(value), default=0) >= 0
    )


_POSITIVE = ("a number > 0", lambda value: is_nonnegative_real(value) and value > 0)
_BOOLEAN = ("True or False", lambda value: isinstance(value, bool | np.bool_))
_CONSTRAINTS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "lam": _POSITIVE,
    "rank": ("an integer >= 0", _is_count),
    "noise": ("a standard deviation >= 0", is_nonnegative_real),
    "outliers": ("a fraction in [0, 1)", lambda value: is_nonnegative_real(value) and value < 1),
    "nonnegative": _BOOLEAN,
    "standardize": _BOOLEAN,
    "penalty": (
        f"a function or one of {', '.join(PENALTIES)}",
        lambda value: (
            callable(value)
            or (isinstance(value, str) and normalize_penalty_name(value) in PENALTIES)
        ),
    ),
    "rank_weights": ("a non-decreasing list of weights >= 0", _is_nondecreasing),
    "radius": ("a number >= 0", is_nonnegative_real),
    "tol": _POSITIVE,
    "gap_tol": _POSITIVE,
    "max_iter": ("an integer >= 1", lambda value: _is_count(value) and value > 0),
    "random_state": (
        "an integer >= 0 or a NumPy generator",
        lambda value: (
            _is_count(value) or isinstance(value, np.random.Generator | np.random.RandomState)
        ),
    ),
    "progress": (
        "True, False or a function of (done, total)",
        lambda value: isinstance(value, bool) or callable(value),
    ),
    "device": ("cpu, cuda, or one of several GPUs such as cuda:1", is_device_name),
    "memory_limit": ("a number of bytes, or a size such as '2GB'", lambda x: bool(parse_bytes(x))),
    "scratch": ("the path of a directory", lambda value: isinstance(value, str | os.PathLike)),
}


def normalize_penalty_name(name: str) -> str:
    """Return the key in `PENALTIES` for any common spelling of `name`."""
    key = name.lower().replace("-", "_").replace(" ", "_")
    return {"fraction": "geman", "l0": "hard", "capped": "capped_l1"}.get(key, key)


def validate_options(
    options: Options, method_name: str, accepted_options: Sequence[str]
) -> dict[str, Any]:
    """Return the options that are set, raising ValueError for an invalid or unaccepted one."""
    user_options = {name: value for name, value in options.items() if value is not None}
    if user_options.get("nonnegative") is False:
        del user_options["nonnegative"]
    for name, value in user_options.items():
        if name not in accepted_options:
            raise ValueError(
                f"method {method_name!r} does not take the option {name!r}; "
                f"it takes {', '.join(accepted_options)}"
            )
        if name in _CONSTRAINTS:
            expected, is_valid = _CONSTRAINTS[name]
            if not is_valid(value):
                raise ValueError(f"{name} must be {expected}, not {value!r}")
    return user_options
