"""Extract the named data columns from a grid of raw cells."""

import re
from dataclasses import dataclass

import polars as pl

from ranksplit.io.dataset import ReadOptions, deduplicate_names
from ranksplit.io.tables.grid import Grid
from ranksplit.io.tables.header import find_header, join_header_rows
from ranksplit.io.tables.numbers import NumberFormat

_TOTAL_PATTERN = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|mean|average):?")
_FOOTNOTE_PATTERN = re.compile(r"```|[*#] ?\D|[^\d:]+: |(\S+ ){4}")


@dataclass(frozen=True)
class TableBody:
    """The data rows.

    Attributes
    ----------
    rows
        The index in the grid of each row of `cells`.
    grid_names
        The grid's name for each column of `cells`.
    """

    cells: pl.DataFrame
    rows: pl.Series
    grid_names: dict[str, str]
    has_header: bool
    metadata: dict[str, object]


def find_body(grid: Grid, options: ReadOptions) -> TableBody:
    """Drop empty rows and columns, the rows above the header, units, totals and footnotes."""
    if grid.cells.is_empty():
        raise ValueError("it is empty")
    if grid.has_column_names:
        rows = pl.int_range(grid.cells.height, eager=True)
        return TableBody(grid.cells, rows, {name: name for name in grid.cells.columns}, True, {})
    cells = grid.cells.select(pl.all().str.strip_chars().replace("", None))
    is_nonempty = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    cells, rows = cells.filter(is_nonempty), is_nonempty.arg_true()
    if cells.is_empty():
        raise ValueError("it is empty")
    header_index = None if options.header is None else _find_header_index(options.header, rows)
    header_rows, start = find_header(cells, NumberFormat(".", options.na), header_index)
    end = cells.height
    while end > start and _is_footer(cells.row(end - 1)):
        end -= 1
    if end == start:
        raise ValueError("it has no rows of numbers")
    headings = join_header_rows(cells[header_rows].to_numpy())
    skipped_rows = [*rows[: header_rows.start], *rows[header_rows.stop : start], *rows[end:]]
    header_description = ", ".join(f"row {row + 1}" for row in rows[header_rows])
    metadata: dict[str, object] = {"header": header_description or "none"}
    if skipped_rows:
        metadata["skipped_rows"] = [row + 1 for row in skipped_rows]
    cells, rows = cells[start:end], rows[start:end]
    columns = [n for n, column in enumerate(cells) if headings[n] or column.count()]
    _check_extra_cells(cells, rows, columns, headings)
    first_named = next((n for n in columns if headings[n]), 0)
    names = [headings[n] or _make_column_name(n, is_index=n < first_named) for n in columns]
    names = deduplicate_names(names)
    cells = cells[:, columns]
    grid_names = dict(zip(names, cells.columns, strict=True))
    cells.columns = names
    return TableBody(cells, rows, grid_names, bool(header_description), metadata)


def _is_footer(row: tuple[str | None, ...]) -> bool:
    texts = [cell for cell in row if cell]
    return any(map(_TOTAL_PATTERN.fullmatch, texts)) or bool(
        len(texts) == 1 and _FOOTNOTE_PATTERN.match(texts[0])
    )


def _find_header_index(row: int, rows: pl.Series) -> int:
    """Return the index in `rows` of the 1-based `row`, or -1 for 0, which means no header."""
    index = rows.index_of(row - 1) if 0 < row <= rows[-1] + 1 else None
    if row and index is None:
        raise ValueError(f"row {row} is empty, so it cannot be the header")
    return -1 if index is None else index


def _make_column_name(index: int, is_index: bool) -> str:
    """R and pandas leave the columns of row names, one per level, without a name."""
    return "index" if is_index else f"column {index + 1}"


def _check_extra_cells(
    cells: pl.DataFrame, rows: pl.Series, columns: list[int], headings: tuple[str | None, ...]
) -> None:
    """Reject a row that is longer than the others: an extra separator has shifted its values."""
    last_column = cells.to_series(columns[-1])
    if not headings[columns[-1]] and (
        any(headings) or last_column.count() < 0.1 * len(last_column)
    ):
        if not last_column.has_nulls():
            raise ValueError(
                "the header has fewer names than every row has cells; name each column (row "
                "names need a leading separator), or quote the cells that contain the separator"
            )
        row = last_column.is_not_null().arg_true()[0]
        raise ValueError(
            f"row {rows[row] + 1} has an extra cell, {last_column[row]!r}; "
            "name that column, or quote the cells that contain the separator"
        )
