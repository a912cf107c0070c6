"""Reads timestamps from columns and indexes, as local (wall-clock) times."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from ranksplit._utils.arrays import is_instance_of
from ranksplit._utils.typing import Array

UNIX_SECONDS_RANGE = 6e8, 4.2e9  # the years 1989 to 2103
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%Y-%m")
_TIME_FORMATS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_UTC_OFFSET_PATTERN = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


def parse_timestamps(column: pl.Series) -> Array | None:
    """Return a column of dates or their text as datetime64, or None if it is something else."""
    if column.dtype == pl.Date:
        return column.to_numpy()
    if column.dtype == pl.Datetime:
        return column.dt.replace_time_zone(None).to_numpy()
    if column.dtype != pl.String or column.null_count() == len(column):
        return None
    text = column.str.strip_chars().str.replace(_UTC_OFFSET_PATTERN, "$1")
    text = text.str.replace(r"(\d)T(\d)", "$1 $2")
    candidates = []
    for format in (date + time for date in _DATE_FORMATS for time in _TIME_FORMATS):
        with suppress(pl.exceptions.PolarsError):
            text.drop_nulls().head(1).str.to_datetime(format)
            candidates.append(text.str.to_datetime(format).to_numpy())
    # If day and month are ambiguous, the wrong order scatters the times over a longer range.
    return min(candidates, key=lambda times: np.nanmax(times) - np.nanmin(times), default=None)


def find_timestamps(labels: pl.DataFrame) -> Array | None:
    """Return the first of a table's label columns that holds dates or Unix times, as datetime64."""
    for column in labels:
        if (times := parse_timestamps(column)) is not None:
            return times
        if column.dtype == pl.String or column.dtype.is_numeric():
            numbers = column.cast(pl.Float64, strict=False).to_numpy()
            for seconds in (numbers / 1000**power for power in range(4)):  # s to ns
                if ((UNIX_SECONDS_RANGE[0] <= seconds) & (seconds <= UNIX_SECONDS_RANGE[1])).all():
                    return np.asarray(np.round(seconds * 1e6).astype("datetime64[us]"))
    return None


def read_index_times(index: Any) -> Array | None:
    """Return the times of a pandas index: datetime64, increasing integers, or else None."""
    if is_instance_of(index, "pandas", "PeriodIndex"):
        index = index.to_timestamp()
    if is_instance_of(index, "pandas", "TimedeltaIndex"):
        return np.asarray(index.to_numpy() + np.datetime64(0, "s"))
    if is_instance_of(index, "pandas", "DatetimeIndex"):
        return np.asarray(index.tz_localize(None))
    if index.inferred_type in ("string", "date", "datetime", "datetime64"):
        return parse_timestamps(pl.Series([str(label) for label in index]))
    is_counter = index.inferred_type == "integer" and index.is_monotonic_increasing
    return index.to_numpy(np.int64) if is_counter else None
