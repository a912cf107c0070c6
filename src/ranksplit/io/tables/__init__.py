"""Read and write numeric tables: CSV, spreadsheets and Parquet."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ranksplit._utils.typing import Array
from ranksplit.io.dataset import Dataset, OutputFormat, ReadOptions, deduplicate_names
from ranksplit.io.tables import roles
from ranksplit.io.tables.body import TableBody, find_body
from ranksplit.io.tables.grid import Grid
from ranksplit.io.tables.numbers import NumberFormat, ParsedColumn, detect_decimal_mark
from ranksplit.io.tables.parquet import read_parquet
from ranksplit.io.tables.sheets import extract_numbers, infer_label_type, read_sheet, write_sheet
from ranksplit.io.tables.text import read_text, write_text
from ranksplit.io.timestamps import find_timestamps

FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "xlsx"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_READERS = {"csv": read_text, "xlsx": read_sheet, "parquet": read_parquet}


def read_table(path: Path, options: ReadOptions) -> Dataset:
    grid = _READERS[FORMATS[path.suffix.lower()]](path, options)
    body = find_body(grid, options)
    cells = body.cells
    selected = roles.select_columns(options.columns, cells.columns)
    excluded = roles.select_columns(options.labels, cells.columns)
    if not selected:
        excluded |= set(grid.label_names)
    candidates = [
        column
        for column in cells
        if column.name not in excluded
        and (column.name in selected if selected else not roles.is_label(column.name, column))
    ]
    # A spreadsheet's numbers are typed, so the decimal mark concerns only its text cells.
    typed_numbers = [_get_typed_numbers(grid, body, column.name) for column in candidates]
    untyped = [
        column if numbers is None else column.set(numbers.is_not_null(), None)
        for column, numbers in zip(candidates, typed_numbers, strict=True)
    ]
    separator = grid.output_format.separator
    default_decimal = "," if separator == ";" else "."
    decimal = options.decimal or detect_decimal_mark(untyped, separator) or default_decimal
    number_format = NumberFormat(decimal, options.na)
    for column in candidates:
        if column.dtype != pl.String and not column.dtype.is_numeric():
            raise ValueError(f"column {column.name!r} contains {column.dtype} values, not numbers")
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        parsed_columns = list(pool.map(number_format.parse_column, untyped, typed_numbers))
    numeric_columns, first_name = {}, cells.columns[0]
    for column, parsed, numbers in zip(candidates, parsed_columns, typed_numbers, strict=True):
        is_counter = body.has_header and column.name == first_name and roles.is_counter(parsed)
        if selected or not (is_counter or roles.is_text(column, parsed)):
            _validate_cells(column, parsed, body)
            if numbers is not None and numbers.count():
                _check_percent_text(column, parsed, body)
            numeric_columns[column.name] = parsed
    if not selected:
        _exclude_key_columns(cells, numeric_columns)
        for name in roles.find_index_columns(cells, numeric_columns) if body.has_header else ():
            numeric_columns.pop(name, None)
    label_names = [name for name in cells.columns if name not in numeric_columns]
    labels = pl.DataFrame([_get_label_column(grid, body, name) for name in label_names])
    is_series = len(numeric_columns) == 1 and find_timestamps(labels) is not None
    if (len(numeric_columns) < 2 and not is_series) or cells.height < 2:
        raise ValueError(
            f"it has {cells.height} row(s) and {len(numeric_columns)} column(s) of numbers; "
            "expected at least two of each; see `columns`, `separator` and `header`"
            + ", or pivot a long table to one column per variable"
            * (cells.width > 2)
        )
    values, limits = _build_matrix(list(numeric_columns.values()))
    decimal_metadata = {"decimal_mark": decimal} if "separator" in grid.metadata else {}
    metadata = {**grid.metadata, **decimal_metadata, **body.metadata, "label_columns": label_names}
    output_format = replace(grid.output_format, decimal=decimal, has_header=body.has_header)
    names = list(numeric_columns)
    return Dataset(values, output_format, names, labels, cells.columns, limits, metadata)


def _exclude_key_columns(cells: pl.DataFrame, numeric_columns: dict[str, ParsedColumn]) -> None:
    """Remove the numeric keys of a long table; raise ValueError if only one column remains."""
    keys = roles.find_long_table_keys(cells, numeric_columns.keys())
    for name in keys:
        numeric_columns.pop(name, None)
    if keys and len(numeric_columns) == 1:
        raise ValueError(
            f"it is a long table, with one {next(iter(numeric_columns))!r} per {keys[0]!r} and "
            f"{keys[1]!r}; pivot it to one column per {keys[1]!r}, or choose `columns`"
        )


def _get_typed_numbers(grid: Grid, body: TableBody, name: str) -> pl.Series | None:
    if not grid.typed_cells:
        return None
    return extract_numbers(grid.typed_cells[body.grid_names[name]]).gather(body.rows)


def _validate_cells(column: pl.Series, parsed: ParsedColumn, body: TableBody) -> None:
    has_text = len(parsed.text_rows) or len(parsed.censored_rows)
    if not (has_text or np.isinf(parsed.values.to_numpy()).any()):
        return  # fast path for wide tables
    limits = parsed.values.gather(parsed.censored_rows)
    invalid_rows = {
        "is not a number; correct it, pass it as `na`, or add the column to `labels`": (
            parsed.text_rows
        ),
        "is infinite; correct it or pass it as `na`": parsed.values.is_infinite().arg_true(),
        "is not a limit of detection, which must be > 0": parsed.censored_rows.filter(limits <= 0),
    }
    for reason, indices in invalid_rows.items():
        if len(indices):
            row = body.rows[indices[0]] + 1
            raise ValueError(f"row {row}, column {column.name!r}: {column[indices[0]]!r} {reason}")


def _check_percent_text(column: pl.Series, parsed: ParsedColumn, body: TableBody) -> None:
    """Reject text such as 5% among typed numbers, where 5 and 0.05 may both display as 5%."""
    has_percent_sign = column.str.normalize("NFKC").str.ends_with("%")
    if len(indices := (has_percent_sign & parsed.values.is_not_null()).arg_true()):
        raise ValueError(
            f"row {body.rows[indices[0]] + 1}, column {column.name!r}: {column[indices[0]]!r} is "
            "a percentage stored as text among numbers, so its scale is ambiguous; rewrite it "
            "without % (a cell formatted as 5% stores 0.05)"
        )


def _get_label_column(grid: Grid, body: TableBody, name: str) -> pl.Series:
    if not grid.typed_cells:
        return body.cells[name]
    return infer_label_type(grid.typed_cells[body.grid_names[name]].gather(body.rows)).alias(name)


def _build_matrix(columns: list[ParsedColumn]) -> tuple[Array, Array | None]:
    """Return the values and the limits of detection, as in `Dataset`."""
    table = pl.DataFrame([column.values for column in columns])
    values = table.to_numpy(order="c", writable=True)
    if not any(len(column.censored_rows) for column in columns):
        return values, None
    limits = np.full(values.shape, np.nan)
    for index, column in enumerate(columns):
        cells = column.censored_rows.to_numpy(), index
        limits[cells], values[cells] = values[cells], 0
    return values, limits


def build_dataframe(dataset: Dataset) -> pl.DataFrame:
    """Join the labels and the values, in the column order of the file."""
    names = dataset.column_names or [str(n) for n in range(dataset.values.shape[1])]
    columns = [pl.Series(column, nan_to_null=True) for column in dataset.values.T]
    unique_names = deduplicate_names([*names, *dataset.labels.columns])
    table = pl.DataFrame(dict(zip(unique_names, [*columns, *dataset.labels], strict=True)))
    labels_first = unique_names[len(names) :] + unique_names[: len(names)]
    return table[list(dataset.column_order) or labels_first]


def write_table(path: Path, table: pl.DataFrame, output_format: OutputFormat) -> None:
    """Write `table` in the format of `path.suffix`."""
    if path.suffix == ".parquet":
        try:
            table.write_parquet(path)
        except pl.exceptions.ComputeError as error:  # polars raises this for a failed write
            raise OSError(f"cannot write {path.name}: {error}") from error
        return
    table = table.with_columns(
        pl.selectors.by_dtype(pl.Categorical, pl.Enum).cast(pl.String),
        pl.selectors.duration().dt.to_string(),
        (pl.selectors.nested() | pl.selectors.binary()).map_batches(_convert_to_strings, pl.String),
    )
    (write_sheet if path.suffix == ".xlsx" else write_text)(path, table, output_format)


def _convert_to_strings(column: pl.Series) -> pl.Series:
    """Convert Parquet's nested and binary values, which other formats cannot store."""
    return pl.Series(
        [None if cell is None else str(cell) for cell in column.to_list()], dtype=pl.String
    )
