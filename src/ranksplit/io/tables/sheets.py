"""Read and write spreadsheets."""

import io
import math
import re
import zipfile
from collections.abc import Sequence
from datetime import date, datetime, time
from pathlib import Path
from xml.etree import ElementTree

import polars as pl

from ranksplit.io.dataset import OutputFormat, ReadOptions
from ranksplit.io.tables.grid import Grid
from ranksplit.io.validation import check_memory

_MAX_ROWS, _MAX_COLUMNS = 1_048_575, 16_384
_MAX_TEXT_LENGTH = 32_767
_MAX_EXACT_INTEGER = 10**15 - 1  # spreadsheets keep 15 digits
_UNCALCULATED_FORMULA = "uncalculated formula"
_UNCALCULATED_PATTERN = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_CELL_BYTES = 100  # as a Python object, as text, and in the lists that hold them


def read_sheet(path: Path, options: ReadOptions) -> Grid:
    """Read `options.sheet`, or by default the largest visible sheet."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_memory(sum(member.file_size for member in archive.infolist()))
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = [
                s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible
            ]
            if options.sheet:
                names = [_resolve_sheet_name(options.sheet, workbook.sheet_names)]
            sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
            # Empty cells before the first are kept, so that rows have the sheet's numbers.
            check_memory(_CELL_BYTES * math.prod(last + 1 for last in sheet.end or ()))
            rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(f"it is not a readable spreadsheet ({error})") from error
    for row, column in _find_uncalculated_cells(path, sheet.name):
        if row < len(rows) and column < len(rows[row]):
            rows[row][column] = _UNCALCULATED_FORMULA
    columns = {str(n): column for n, column in enumerate(zip(*rows, strict=True))}
    text = {n: list(map(_format_cell, cells)) for n, cells in columns.items()}
    typed_cells = {n: pl.Series(cells, dtype=pl.Object) for n, cells in columns.items()}
    return Grid(
        pl.DataFrame(text), OutputFormat("xlsx"), {"sheet": sheet.name}, typed_cells=typed_cells
    )


def _format_cell(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def extract_numbers(typed_cells: pl.Series) -> pl.Series:
    """Return the cells that are typed as numbers, with null for the others."""
    numbers = [cell if type(cell) in (int, float) else None for cell in typed_cells]
    return pl.Series(numbers, dtype=pl.Float64)


def _find_uncalculated_cells(path: Path, sheet_name: str) -> list[tuple[int, int]]:
    """Return (row, column) of XLSX formulas with no saved value, which calamine reads as empty."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {relation.get("Id"): relation.attrib["Target"] for relation in relations}
        attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
        target = next(targets[value] for key, value in attributes.items() if key.endswith("}id"))
        content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    names = _UNCALCULATED_PATTERN.findall(content) if b"<f" in content else []
    return [xl_cell_to_rowcol(name.decode()) for name in names]


def _resolve_sheet_name(sheet: str, names: Sequence[str]) -> str:
    names_by_number = {str(number): name for number, name in enumerate(names, 1)}
    names_by_key = names_by_number | {name.casefold(): name for name in names}
    if sheet.casefold() not in names_by_key:
        raise ValueError(f"it has no sheet {sheet!r}, only {', '.join(map(repr, names))}")
    return names_by_key[sheet.casefold()]


def infer_label_type(typed_cells: pl.Series) -> pl.Series:
    """Convert a label column to dates or numbers if all its cells are, and otherwise to text."""
    cells = [None if cell == "" else cell for cell in typed_cells]
    types = {type(cell) for cell in cells if cell is not None}
    if types == {date, datetime}:  # midnight is read as a date
        cells = [datetime.combine(c, time()) if type(c) is date else c for c in cells]
    elif types == {float} and all(c is None or (c.is_integer() and abs(c) < 2**53) for c in cells):
        return pl.Series(cells).cast(pl.Int64)
    elif len(types) != 1:
        values = (int(c) if isinstance(c, float) and c.is_integer() else c for c in cells)
        return pl.Series([None if cell is None else str(cell) for cell in values], dtype=pl.String)
    return pl.Series(cells)


def check_sheet_size(row_count: int, column_count: int) -> None:
    if row_count > _MAX_ROWS or column_count > _MAX_COLUMNS:
        raise ValueError(
            f"a sheet cannot hold {row_count} x {column_count} cells; choose another `format`"
        )


def check_text_lengths(table: pl.DataFrame) -> None:
    """Raise ValueError if a column name or a string is too long for a cell."""
    for column in table:
        length = len(column.name)
        if column.dtype == pl.String:
            length = int(column.str.len_chars().fill_null(0).to_numpy().max(initial=length))
        if length > _MAX_TEXT_LENGTH:
            raise ValueError(
                f"column {column.name[:50]!r} has a text of {length:,} characters, but a sheet's "
                f"cell holds {_MAX_TEXT_LENGTH:,}; choose another `format`"
            )


def _needs_text(column: pl.Series) -> bool:
    """Whether a sheet's numbers or dates would lose information in `column`."""
    dtype = column.dtype
    if dtype.is_integer() or dtype.is_decimal():
        return (column.to_physical().cast(pl.Float64).abs() > _MAX_EXACT_INTEGER).any()
    if dtype.is_float():
        return not column.is_finite().all()
    if isinstance(dtype, pl.Datetime) and (
        dtype.time_zone or (column.dt.nanosecond() % 10**6 > 0).any()
    ):
        return True
    return dtype in (pl.Date, pl.Datetime) and (column.dt.year() <= 1900).any()


def write_sheet(path: Path, table: pl.DataFrame, output_format: OutputFormat) -> None:
    """Write an XLSX file. Strings are never converted to formulas or links."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    check_text_lengths(table)
    table = table.with_columns(column.cast(pl.String) for column in table if _needs_text(column))
    options = {
        "constant_memory": True,
        "strings_to_urls": False,
        "tmpdir": str(path.parent),
        "use_zip64": table.height * table.width > 50_000_000,
    }
    number_formats = {
        pl.Date: "yyyy-mm-dd",
        pl.Datetime: "yyyy-mm-dd hh:mm:ss",
        pl.Time: "hh:mm:ss",
    }
    buffer = io.BytesIO()  # after a failed write, ZipFile.__del__ prints a traceback
    workbook = Workbook(buffer, options)
    sheet = workbook.add_worksheet(path.stem)
    sheet.add_write_handler(str, type(sheet).write_string)
    for column, dtype in enumerate(table.dtypes):
        if pattern := number_formats.get(type(dtype)):
            sheet.set_column(column, column, 19, workbook.add_format({"num_format": pattern}))
    if output_format.has_header:
        sheet.write_row(0, 0, table.columns)
    for index, row in enumerate(table.iter_rows(), output_format.has_header):
        sheet.write_row(index, 0, row)
    try:
        workbook.close()
    except FileCreateError as error:
        raise OSError(f"cannot write {path.name}: {error}") from error
    path.write_bytes(buffer.getbuffer())
