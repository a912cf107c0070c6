"""Classify columns as measurements or labels."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from ranksplit.io.tables.numbers import ParsedColumn
from ranksplit.io.timestamps import UNIX_SECONDS_RANGE

_LABEL_NAME_PATTERN = re.compile(
    r"(?i:#|no\.?|nr\.?|row|sample|subject|frame|zip|code|class|label|target|unnamed: 0"
    r"|index( \(\d+\))?"
    r"|__index_level_\d+__|(year|month|week|day|hour|time|datetime|epoch)( ?[(\[].*|_m?s)?"
    r"|(.*[\W_])?(id|date|timestamp)|(id|date|timestamp)[\W_].*)|.*[a-z]I[dD]"
)
_CODE_NAME_PATTERN = re.compile(r"(?i)sensor|station|site|device|channel")
_TIME_NAME_PATTERN = re.compile(r"(?i)t|(.*[\W_])?(ts|utc|at)([\W_].*)?|.*(time|unix|epoch).*")
_COMPACT_DATE_PATTERN = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"
_MIN_COUNTER_LENGTH = 5
_MIN_LONG_TABLE_ROWS, _MAX_LONG_TABLE_COLUMNS = 12, 8
_MAX_INDEX_LEVELS = 4


def is_label(name: str, cells: pl.Series) -> bool:
    """Whether a column is a label even if it is numeric: by its name, type or values."""
    if _LABEL_NAME_PATTERN.fullmatch(name) or not (
        cells.dtype == pl.String or cells.dtype.is_numeric()
    ):
        return True
    sample = cells.head(1000).drop_nulls()
    if _is_unix_time(name, sample) or _is_compact_date(sample):
        return True
    if _CODE_NAME_PATTERN.fullmatch(name):
        return sample.cast(pl.String).str.contains(r"^\d+$").all()
    is_padded = cells.dtype == pl.String and sample.str.contains(r"^0\d").any()
    return is_padded and sample.str.contains(r"^\d+$").all()


def _is_unix_time(name: str, cells: pl.Series) -> bool:
    """Whether all values are Unix times (s to ns), under a name for time or at a regular step."""
    values = cells.cast(pl.Float64, strict=False).to_numpy()
    if not len(values) or not values.min() >= UNIX_SECONDS_RANGE[0]:
        return False
    first, last = np.outer(UNIX_SECONDS_RANGE, [1, 1e3, 1e6, 1e9])
    if not ((first <= values.min()) & (values.max() <= last)).any():
        return False
    steps = np.diff(np.unique(values))
    is_regular = len(steps) >= _MIN_COUNTER_LENGTH and np.mean(steps == np.median(steps)) > 0.5
    return bool(_TIME_NAME_PATTERN.fullmatch(name) or is_regular)


def _is_compact_date(cells: pl.Series) -> bool:
    """Whether all values are dates written as integers, such as 20240131."""
    return len(cells) >= _MIN_COUNTER_LENGTH and bool(
        cells.cast(pl.String).str.contains(_COMPACT_DATE_PATTERN).all()
    )


def find_long_table_keys(cells: pl.DataFrame, numeric_names: Collection[str]) -> list[str]:
    """Return two columns whose pairs enumerate the rows, such as time and sensor, if any."""
    if cells.height < _MIN_LONG_TABLE_ROWS or cells.width > _MAX_LONG_TABLE_COLUMNS:
        return []
    counts = {column.name: column.n_unique() for column in cells if not column.dtype.is_nested()}
    repeated_names = [name for name, count in counts.items() if 1 < count <= cells.height / 2]
    for pair in combinations(repeated_names, 2):
        value_count = len(set(numeric_names) - set(pair))
        # Two numeric columns among several may be the factors of an experiment.
        if not value_count or (value_count > 1 and set(pair) <= set(numeric_names)):
            continue
        is_dense = counts[pair[0]] * counts[pair[1]] <= 1.5 * cells.height
        if is_dense and cells.select(pair).n_unique() >= 0.95 * cells.height:
            return sorted(pair, key=lambda name: -counts[name])
    return []


def find_index_columns(cells: pl.DataFrame, numeric: Mapping[str, ParsedColumn]) -> list[str]:
    """Return the leading columns that are an index: evenly spaced values, or several levels."""
    if cells.height < _MIN_COUNTER_LENGTH:
        return []
    names = cells.columns[:_MAX_INDEX_LEVELS]
    if names[0] in numeric and _is_evenly_spaced(numeric[names[0]].values):
        others = (parsed.values for name, parsed in numeric.items() if name != names[0])
        return [] if any(map(_is_evenly_spaced, others)) else names[:1]
    levels: list[pl.Series] = []
    for name in names:
        column = numeric[name].values if name in numeric else cells[name]
        if column.dtype.is_nested() or column.drop_nulls().n_unique() > cells.height / 2:
            break
        column = column.forward_fill().alias(name)  # a spreadsheet merges repeated cells
        if column.dtype == pl.String:  # text is ordered by its first appearance
            column = column.cast(pl.Enum(column.drop_nulls().unique(maintain_order=True)))
        levels.append(column)
        if _is_multi_index(pl.DataFrame(levels)):
            return names[: len(levels)]
    return []


def _is_evenly_spaced(values: pl.Series) -> bool:
    steps = np.diff(values.to_numpy())
    return bool(steps[0] and np.allclose(steps, steps[0], atol=0))


def _is_multi_index(levels: pl.DataFrame) -> bool:
    """Whether the rows are unique, and either sorted or all the combinations of the values."""
    if levels.n_unique() < levels.height:
        return False
    is_product = math.prod(level.n_unique() for level in levels) == levels.height
    is_long = levels.height >= _MIN_LONG_TABLE_ROWS
    if levels.equals(levels.sort(pl.all())):
        return is_product or is_long
    return is_product and is_long


def is_counter(parsed: ParsedColumn) -> bool:
    """Whether the column numbers the rows."""
    values = parsed.values
    return len(values) >= _MIN_COUNTER_LENGTH and bool(
        (values.diff() == 1).sum() == len(values) - 1
    )


def is_text(cells: pl.Series, parsed: ParsedColumn) -> bool:
    """Whether distinct strings outnumber the numbers; a repeated code such as ND counts once."""
    string_count = cells.gather(parsed.text_rows).n_unique() if len(parsed.text_rows) else 1
    return parsed.values.count() < string_count


def select_columns(selector: str | None, names: Sequence[str]) -> set[str]:
    """Resolve a `selector` such as "Al,Ca:Fe,12": names, ranges and 1-based column numbers."""
    if not selector:
        return set()
    indices = {str(index + 1): index for index in range(len(names))}
    indices |= {_normalize_name(name): index for index, name in enumerate(names)}
    indices |= {name: index for index, name in enumerate(names)}

    def find_index(name: str) -> int | None:
        return indices.get(name.strip(), indices.get(_normalize_name(name)))

    selected: set[str] = set()
    for item in [selector] if find_index(selector) is not None else selector.split(","):
        bounds = [
            find_index(bound) for bound in (item.split(":") if find_index(item) is None else [item])
        ]
        valid_bounds = [bound for bound in bounds if bound is not None]
        if len(valid_bounds) < len(bounds):
            listing = ", ".join(names[:30]) + ", ..." * (len(names) > 30)
            raise ValueError(f"it has no column {item.strip()!r}, only {listing}")
        selected.update(names[min(valid_bounds) : max(valid_bounds) + 1])
    return selected


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
