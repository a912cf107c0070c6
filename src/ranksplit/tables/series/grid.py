"""Maps timestamps to the indices of a regular grid, on which missing timestamps are gaps."""

import numpy as np

from ranksplit._utils.typing import Array

_DAY = 86_400 * 10**6  # in microseconds
_MAX_JITTER = 0.25  # in steps
_MIN_REGULAR_FRACTION = 0.9
_MAX_GRID_RATIO = 20  # grid points per timestamp
_MIN_OMITTED_COUNT = 3  # days or weeks in which a slot must be absent to be omitted


class IrregularTimesError(ValueError):
    """The timestamps do not lie on a regular grid."""


def compute_grid_indices(times: Array) -> Array:
    """Return each row's index on the grid. `times` are integers or datetime64, in any order.

    Times of day and weekdays that never occur, such as closing hours, are not part of the grid.
    """
    is_datetime = times.dtype.kind == "M"
    if is_datetime:
        if np.isnat(times).any():
            raise IrregularTimesError(
                f"the timestamp at index {np.isnat(times).argmax()} is missing"
            )
        unique = np.unique(times)
        is_datetime = len(unique) < 2 or np.diff(unique).min() < np.timedelta64(28, "D")
        # Months differ in length, so count them.
        times = times.astype("datetime64[us]" if is_datetime else "datetime64[M]")
    ticks = times.astype(np.int64)
    unique = np.unique(ticks)
    if len(unique) < max(_MIN_REGULAR_FRACTION * len(ticks), 2):
        raise IrregularTimesError(
            f"{len(ticks)} rows have {len(unique)} distinct timestamps; "
            "expected one row per timestamp and one column per sensor"
        )
    step = _estimate_step(unique)
    positions = (ticks - unique[0]) / step
    positions -= np.angle(np.exp(2j * np.pi * positions).mean()) / (2 * np.pi)
    indices = np.round(positions).astype(np.int64)
    is_regular = np.mean(abs(positions - indices) <= _MAX_JITTER) >= _MIN_REGULAR_FRACTION
    if not is_regular or indices.max() > _MAX_GRID_RATIO * len(unique):
        raise IrregularTimesError(
            "the timestamps are irregular, or too sparse for their typical step; "
            "resample them to a fixed step"
        )
    indices -= indices.min()
    if is_datetime and abs(round(_DAY / step) * step / _DAY - 1) < 1e-3:
        # Start at midnight, so that a daily cycle is a calendar day.
        indices += int(unique[0] % _DAY / step + _MAX_JITTER)
        return _omit_unused_slots(indices, round(_DAY / step))
    return np.asarray(indices)


def _estimate_step(ticks: Array) -> float:
    """Return the typical difference of sorted, distinct `ticks`, despite gaps and jitter."""
    differences = np.diff(ticks)
    typical = np.quantile(differences, 0.25, method="lower")
    typical = np.median(differences[differences < 1.5 * typical])
    counts = np.round(differences / typical)
    if np.mean(differences == counts * typical) > 0.5:
        return float(typical)
    return float(np.polyfit(np.r_[0, counts.cumsum()], ticks - ticks[0], 1)[0])


def _omit_unused_slots(indices: Array, day_length: int) -> Array:
    days, slots = np.divmod(indices, day_length)
    if days.max() >= _MIN_OMITTED_COUNT:
        used_slots, slots = np.unique(slots, return_inverse=True)
        day_length = len(used_slots)
    if days.max() >= 7 * _MIN_OMITTED_COUNT:
        used_weekdays, weekdays = np.unique(days % 7, return_inverse=True)
        days = days // 7 * len(used_weekdays) + weekdays
    return np.asarray(days * day_length + slots)
