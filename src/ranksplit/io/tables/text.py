"""Read and write delimited text files."""

import csv
import io
import re
from pathlib import Path

import polars as pl

from ranksplit.io.dataset import OutputFormat, ReadOptions, deduplicate_names
from ranksplit.io.tables.grid import Grid
from ranksplit.io.tables.numbers import NumberFormat
from ranksplit.io.validation import check_memory

_SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
# A table of numbers has too few letters to distinguish legacy code pages.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_HEAD_LINES, _HEAD_CHARACTERS = 60, 30_000
_TEXT_COPIES = 4  # in memory while the file is parsed
_CELL_BYTES = 16  # even for an empty cell
_FORMULA_PATTERN = r"^(\s*[=@]|\s*[+-].*[^\d.,\s]|[\t\r])"


def read_text(path: Path, options: ReadOptions) -> Grid:
    check_memory(_TEXT_COPIES * path.stat().st_size)
    text, encoding, needs_bom = _decode_file(path, options.encoding)
    text = text.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    head = re.match(rf"\s*(.*\n?){{0,{_HEAD_LINES}}}", text)
    assert head is not None
    separator = _resolve_separator(head[0], options.separator)
    sample = head[0]
    if separator == " ":  # remove alignment padding, and NumPy's "# " before a header
        sample, text = (re.sub(r"(?m)^[# ]* | +$| (?= )", "", part) for part in (sample, text))
    is_truncated = _is_last_row_truncated(text, separator)
    try:
        if _has_literal_quotes(text, separator):
            sample = text = _normalize_quotes(text, separator)
        if _omits_index_name(sample, separator):
            text = separator + text
        try:
            cells = _parse_cells(text, sample, separator)
        except pl.exceptions.ComputeError:  # a later row may be wider than the first ones
            cells = _parse_cells(text, text, separator)
    except (csv.Error, pl.exceptions.ComputeError) as error:
        raise ValueError('it is not a table, or it has an unmatched quote (")') from error
    if is_truncated:
        raise ValueError("it ends in the middle of a row; complete or delete the last line")
    format = "tsv" if path.suffix.lower() == ".tsv" else "csv"
    output_format = OutputFormat(format, separator, byte_order_mark=needs_bom)
    metadata = {"encoding": encoding, "separator": _SEPARATOR_NAMES.get(separator, separator)}
    return Grid(cells, output_format, metadata)


def _has_literal_quotes(text: str, separator: str) -> bool:
    """Whether a quote does not enclose a field, as in the label 5". Polars requires RFC 4180."""
    inner = f"[^{re.escape(separator)}\n]"
    pattern = f'(?:[^"]++|(?<!{inner})"(?:[^"]++|"")*+"(?!{inner}))*+'
    return '"' in text and not re.fullmatch(pattern, text)


def _normalize_quotes(text: str, separator: str) -> str:
    text = re.sub(f'" +(?=[{re.escape(separator)}\n])', '"', text)
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    output = io.StringIO()
    csv.writer(output, delimiter=separator, lineterminator="\n").writerows(rows)
    return output.getvalue()


def _omits_index_name(sample: str, separator: str) -> bool:
    """Whether the header has no field for the row names, as R's `write.table` writes it."""
    lines = sample.split("\n", _HEAD_LINES)[:_HEAD_LINES]
    names, *rows = csv.reader(lines, delimiter=separator)
    rows = [row for row in rows if row]
    if {len(row) for row in rows} != {len(names) + 1} or not (names and all(names)):
        return False
    row_names = {row[0] for row in rows}
    if len(row_names) < len(rows) or not any(row[-1].strip() for row in rows):
        return False
    if separator == "," and not re.search(r'\A"|\d\.\d', sample):
        return False  # unquoted decimal commas also add fields
    is_number, is_text = NumberFormat(".").classify_cells(pl.Series([*row_names, *names]))
    is_index = is_text[: len(rows)].all() or all(map(str.isdecimal, row_names))
    # Otherwise the first line is a data row whose last cell is missing.
    is_header = is_text[-1] or lines[0].endswith('"') or (is_number[len(rows)] and is_text[0])
    return bool(is_index and is_header)


def _parse_cells(text: str, sample: str, separator: str) -> pl.DataFrame:
    """Parse `text` with the column count of the widest row of `sample`; titles are narrower."""
    width = max(map(len, csv.reader(sample.split("\n"), delimiter=separator)))
    check_memory(_CELL_BYTES * width * text.count("\n"))
    header = separator.join(map(str, range(width + 1)))
    return pl.read_csv(f"{header}\n{text}".encode(), separator=separator, infer_schema=False)


def _is_last_row_truncated(text: str, separator: str) -> bool:
    """Whether the last line is unterminated, short of cells and, unlike a note, ends in a digit."""
    if not text[-1:].isdigit():
        return False
    last_lines = text[text.rfind("\n", 0, max(text.rfind("\n"), 0)) + 1 :].split("\n")
    widths = [len(row) for row in csv.reader(last_lines, delimiter=separator)]
    return bool(widths) and 1 < widths[-1] < widths[0]


def _decode_file(path: Path, encoding: str | None) -> tuple[str, str, bool]:
    """Return the text, its encoding, and whether UTF-8 output needs a byte-order mark for Excel."""
    from chardet import detect

    content = path.read_bytes()
    if encoding is None:
        detection = detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
        encoding = (detection["encoding"] or "utf-8").lower()
    try:
        return content.decode(encoding), encoding, encoding not in ("ascii", "utf-8")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"it is not text in {encoding}; pass its `encoding`") from error


def _resolve_separator(head: str, separator: str | None) -> str:
    if separator:
        characters = {name: character for character, name in _SEPARATOR_NAMES.items()}
        separator = characters.get(separator, separator)
        if len(separator.encode()) != 1:
            raise ValueError(f"`separator` must be one character, tab or space, not {separator!r}")
        return separator
    from clevercsv import Sniffer

    lines = head[: head.find("\n", _HEAD_CHARACTERS) + 1 or None]
    if not lines.strip():
        raise ValueError("it is empty")
    dialect = Sniffer().sniff(lines, delimiters=list(_SEPARATOR_NAMES))
    if dialect is None or not dialect.delimiter:
        raise ValueError("it has one column, or its separator is unusual; pass `separator`")
    return str(dialect.delimiter)


def write_text(path: Path, table: pl.DataFrame, output_format: OutputFormat) -> None:
    """Write UTF-8, with an apostrophe before text that a spreadsheet would run as a formula."""
    names = pl.Series(table.columns).to_frame("name").select(_escape_formulas(pl.all())).to_series()
    table = table.with_columns(_escape_formulas(pl.col(pl.String)))
    table.columns = deduplicate_names(names.to_list())
    table.write_csv(
        path,
        include_bom=output_format.byte_order_mark,
        include_header=output_format.has_header,
        separator=output_format.separator,
        decimal_comma=output_format.decimal == ",",
        null_value="NA" if output_format.separator == " " else "",
    )


def _escape_formulas(cells: pl.Expr) -> pl.Expr:
    return cells.str.replace(_FORMULA_PATTERN, "'$1")
