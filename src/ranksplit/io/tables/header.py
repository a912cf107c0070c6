"""Find the header of a numeric table among titles, export details and units."""

from collections import Counter

import numpy as np
import polars as pl

from ranksplit._utils.typing import Array
from ranksplit.io.tables.numbers import NumberFormat

_HEAD_ROWS = 200
_DEFAULT_NAMES = ["0", "1"]  # pandas' names for two columns: too short to detect as a sequence


def find_header(
    cells: pl.DataFrame, number_format: NumberFormat, header_index: int | None
) -> tuple[slice, int]:
    """Return the header rows (empty if there are none) and the index of the first data row."""
    head = cells.head(max(header_index or 0, 0) + _HEAD_ROWS).to_numpy()
    flat_cells = pl.Series(head.ravel().tolist(), dtype=pl.String)
    is_number, is_text = (
        mask.to_numpy().reshape(head.shape) for mask in number_format.classify_cells(flat_cells)
    )
    numeric_columns = is_number.sum(axis=0) > is_text.sum(axis=0) / 2
    if not numeric_columns.any():
        raise ValueError("it has no rows of numbers")
    number_counts = is_number[:, numeric_columns].sum(axis=1)
    text_counts = is_text[:, numeric_columns].sum(axis=1)
    header, level_count = header_index, 1
    if header is None:
        first_full_row = int(np.argmax(number_counts > number_counts.max() / 2))
        candidates = np.flatnonzero(text_counts[:first_full_row] > numeric_columns.sum() / 2)
        if len(candidates):
            empty_columns = ~(is_number | is_text)[first_full_row:].any(axis=0)
            header = int(max(candidates, key=lambda row: _score_header(head[row], empty_columns)))
            level_count = _count_levels(head[header:], is_text[header:], numeric_columns)
        elif levels := _find_numeric_levels(head, is_text, numeric_columns, first_full_row):
            header, level_count = levels.start, len(levels)
        else:
            rows = head[first_full_row:, numeric_columns]
            if text_counts[first_full_row]:
                _check_mixed_header(rows[0], is_number[first_full_row, numeric_columns])
            is_header = (
                text_counts[first_full_row]
                or _is_axis(rows)
                or _has_default_names(rows)
                or _has_empty_corner(head[first_full_row:], bool(is_text[first_full_row:, 0].any()))
            )
            header = first_full_row if is_header else -1
    start = header + level_count
    header_rows = slice(max(header, 0), start)
    while (
        start < len(head)
        and not number_counts[start]
        and (text_counts[start] or _is_dashes(head[start]))
    ):
        start += 1
    return header_rows, start


def join_header_rows(rows: Array) -> tuple[str | None, ...]:
    """Return each column's name, such as "control 1" for the levels "control" and "1"."""
    if len(rows) < 2:
        return tuple(rows[0]) if len(rows) else (None,) * rows.shape[1]
    index_names = [None] * rows.shape[1]
    if _is_index_name_row(rows[-1], rows[-2]):
        rows, index_names = rows[:-1], rows[-1]
    levels = np.where(rows[-1].astype(bool), [_fill_merged_cells(row) for row in rows], rows)
    return tuple(
        index_name or " ".join(filter(None, column)) or None
        for index_name, column in zip(index_names, levels.T, strict=True)
    )


def _fill_merged_cells(row: Array) -> Array:
    """Repeat each cell over the empty cells to its right."""
    return np.asarray(row[np.maximum.accumulate(np.arange(len(row)) * row.astype(bool))])


def _is_index_name_row(row: Array, last_level: Array) -> bool:
    """pandas writes the names of the index in a row of their own, below the column levels."""
    count = np.count_nonzero(row)
    return bool(row[:count].all() and 0 < count < np.count_nonzero(last_level[count:]))


def _find_numeric_levels(
    head: Array, is_text: Array, numeric_columns: Array, first_full_row: int
) -> range:
    """Return the rows of a multi-level header whose first level is numbers or merged cells."""
    for first in range(max(first_full_row - 1, 0), first_full_row + 1):
        names = list(filter(None, head[first, 1:]))
        if len(set(names)) < 2 or (
            head[first, 0] and not _has_fractions(head[first + 2 :].ravel())
        ):
            continue  # a title, or a matrix of integers, whose rows may repeat values by chance
        count = _count_levels(head[first:], is_text[first:], numeric_columns)
        is_title = is_text[first, 0] and _is_axis(head[first + 1 :, numeric_columns])
        is_data = head[first, 0] and not is_text[first, 0] and _has_fractions(head[first])
        if count > 1 and not (is_title or is_data):
            return range(first, first + count)
    return range(0)


def _count_levels(rows: Array, is_text: Array, numeric_columns: Array) -> int:
    """Count the header rows from `rows[0]`: repeated names may be subdivided by rows of numbers."""
    # The cells above an index are empty, or contain the names of the levels.
    index_width = int(np.argmax(rows[0].astype(bool) & ~is_text[1:2].any(axis=0)))
    columns = numeric_columns & (np.arange(rows.shape[1]) >= index_width)
    count = 1
    while count < len(rows) - 2:
        names = list(zip(*(_fill_merged_cells(row)[columns] for row in rows[:count]), strict=True))
        level = rows[count, columns]
        is_above_index = not rows[: count + 1, 0].any() and rows[-2:, index_width - 1].all()
        if sum(n for n in Counter(names).values() if n > 1) <= len(names) / 2:
            break
        if is_text[count, columns].any() or not level[-1:].all():
            break
        if not (is_above_index or _is_level(names, rows[count:, columns])):
            break
        count += 1
    return count + (count > 1 and _is_index_name_row(rows[count], rows[count - 1]))


def _is_level(names: list[tuple[str | None, ...]], rows: Array) -> bool:
    """Whether `rows[0]`, unlike `rows[1]`, enumerates the columns of each repeated name."""
    if not (_is_axis(rows) or _is_tiled(names, rows[0])) or _is_tiled(names, rows[1]):
        return False
    if not _has_fractions(rows.ravel()):
        raise ValueError(
            f"the row {', '.join(map(str, rows[0, :6]))} below repeated names may be a header or "
            "data; pass the number of the last header row as `header`"
        )
    return True


def _is_tiled(names: list[tuple[str | None, ...]], row: Array) -> bool:
    """Whether the cells under each name are a prefix of one sequence, as in 1, 2, 1, 2, 3."""
    groups: dict[tuple[str | None, ...], list[str]] = {}
    for name, cell in zip(names, row, strict=True):
        groups.setdefault(name, []).append(cell)
    longest = max(groups.values(), key=len)
    is_distinct = len(groups) > 1 and len(set(longest)) == len(longest)
    return is_distinct and all(cells == longest[: len(cells)] for cells in groups.values())


def _has_default_names(rows: Array) -> bool:
    """Whether the first row is pandas' header for two unnamed columns."""
    if rows[0].tolist() != _DEFAULT_NAMES or any(map(_score_regularity, rows[:8].T)):
        return False  # the row is the start of a series, such as t and cos(t)
    if np.mean([_has_fractions(row) for row in rows]) < 0.5:
        raise ValueError(
            "the row 0, 1 may be pandas' default header or data; "
            "pass its number as `header`, or `header=0` if there is none"
        )
    return True


def _score_header(row: Array, empty_columns: Array) -> tuple[bool, int]:
    """Prefer distinct names above non-empty columns; rows of units or groups repeat values."""
    is_comment = any(cell and (cell.startswith("# ") or ": " in cell) for cell in row[:1])
    return not is_comment, 2 * len(set(row[~empty_columns]) - {None}) - any(row[empty_columns])


def _is_dashes(row: Array) -> bool:
    """Whether `row` is a line under the header, or a row of placeholders for units."""
    return all(cell is None or not cell.strip("-") for cell in row)


def _is_axis(rows: Array) -> bool:
    """Whether the first row, unlike the others, is a sequence such as years or wavelengths."""
    if len(rows) < 2:
        return False
    if _score_regularity(rows[0]) > _score_regularity(rows[1]):
        return True
    is_only_integer_row = not _has_fractions(rows[0]) and all(map(_has_fractions, rows[1:]))
    return is_only_integer_row and rows.shape[1] > 2 and _is_monotonic(rows[0])


def _check_mixed_header(row: Array, is_number: Array) -> None:
    """Reject a first row that has a word among numbers which look like measurements."""
    numbers = row[is_number]
    if _has_fractions(numbers) and not _is_monotonic(numbers):
        word = next(filter(None, row[~is_number]))
        raise ValueError(
            f"the row with {word!r} among numbers may be the header or data; "
            "pass its number as `header`, or `header=0` if there is none"
        )


def _has_fractions(row: Array) -> bool:
    return any(cell and ("." in cell or "," in cell) for cell in row)


def _is_monotonic(row: Array) -> bool:
    steps = _compute_steps(row)
    return bool((steps > 0).all() or (steps < 0).all())


def _compute_steps(row: Array) -> Array:
    cells = pl.Series(row.tolist(), dtype=pl.String).str.replace(",", ".")
    return np.diff(cells.cast(pl.Float64, strict=False).to_numpy())


def _has_empty_corner(rows: Array, has_text_index: bool) -> bool:
    """Whether the first row and column are labels, as pandas and R write them."""
    rows = rows[:, rows.astype(bool).any(axis=0)]
    names, index = rows[0, 1:], rows[1:, 0]
    if rows[0, 0] or None in names or len(set(names)) < len(names) or not index[:2].all():
        return False
    return bool(
        has_text_index
        or names.tolist() == _DEFAULT_NAMES
        or _score_regularity(names)
        or _score_regularity(index[index.astype(bool)][:8])
    )


def _score_regularity(row: Array) -> int:
    """Return 2 for equal steps, 1 for a monotonic sequence of 8 or more values, else 0."""
    steps = _compute_steps(row)
    if len(steps) < 2 or not _is_monotonic(row):
        return 0
    return 2 if np.allclose(steps, steps[0], atol=0) else int(len(steps) >= 7)
