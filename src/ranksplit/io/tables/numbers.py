"""Parse columns of text as numbers."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

_MISSING_CODES = (
    *("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "?"),
    *("na", "n/a", "n.a.", "nan", "-nan", "null", "none", "<na>"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_THOUSANDS_SEPARATORS = {
    ".": ", '\N{RIGHT SINGLE QUOTATION MARK}",
    ",": ". '\N{RIGHT SINGLE QUOTATION MARK}",
}
_SAMPLE_SIZE = 200  # columns, and cells per column, that decide the decimal mark


def _make_number_pattern(decimal: str) -> str:
    integer = rf"[0-9]+|[1-9][0-9]{{0,2}}([{_THOUSANDS_SEPARATORS[decimal]}][0-9]{{3}})+"
    return rf"^(<=? ?)?[+-]?(({integer})([{decimal}][0-9]*)?|[{decimal}][0-9]+)(e[+-]?[0-9]+)?$"


def _normalize_text(cells: pl.Series) -> pl.Series:
    """Normalize wide digits, no-break spaces, minus signs and case; remove currency signs and %."""
    signs = {"\N{MINUS SIGN}": "-", "\N{LESS-THAN OR EQUAL TO}": "<"}
    text = cells.str.normalize("NFKC").str.replace_many(signs).str.strip_chars().str.to_lowercase()
    return text.str.replace(r"\p{Sc} ?(-?\d)|(\d) ?[%\p{Sc}]$", "$1$2")


def _sample_marked_cells(column: pl.Series) -> pl.Series:
    for cells in (column.head(10 * _SAMPLE_SIZE), column):  # the head nearly always has enough
        if len(marked := cells.filter(cells.str.contains_any([".", ","]))) >= _SAMPLE_SIZE:
            break
    return marked.head(_SAMPLE_SIZE)


def detect_decimal_mark(columns: Sequence[pl.Series], separator: str) -> str | None:
    """Return the decimal mark that parses more cells, or None if no cell has one."""
    marked = [
        _sample_marked_cells(column)
        for column in columns[:: len(columns) // _SAMPLE_SIZE + 1]
        if column.dtype == pl.String
    ]
    cells = _normalize_text(pl.concat([pl.Series(dtype=pl.String), *marked]))
    matches_point, matches_comma = (cells.str.contains(_make_number_pattern(mark)) for mark in ".,")
    if point_margin := int(matches_point.sum()) - int(matches_comma.sum()):
        return "." if point_margin > 0 else ","
    ambiguous = cells.filter(matches_point & matches_comma)
    if separator != ";":
        ambiguous = ambiguous.filter(ambiguous.str.contains(","))
    if len(ambiguous):
        raise ValueError(
            f"{ambiguous[0]!r} may have a decimal mark or a thousands separator; "
            "pass `decimal=.` or `decimal=,`"
        )
    return "." if matches_point.any() else None


class ParsedColumn(NamedTuple):
    """The numbers (null where absent), and the indices of cells such as <0.05 and of text cells."""

    values: pl.Series
    censored_rows: pl.Series
    text_rows: pl.Series


@dataclass(frozen=True)
class NumberFormat:
    """The decimal mark and the missing-value codes of a file."""

    decimal: str
    na: Sequence[str] = ()

    def parse_column(self, cells: pl.Series, typed_numbers: pl.Series | None) -> ParsedColumn:
        """Parse `cells`, taking the value of a null cell from `typed_numbers`."""
        censored_rows = text_rows = pl.Series(dtype=pl.UInt32)
        castable = cells
        if cells.dtype == pl.String and self.decimal == ",":
            castable = cells.str.replace_many({",": ".", ".": ","})
        values = castable.cast(pl.Float64, strict=False)
        if values.null_count() > cells.null_count():  # a few cells need more than a cast
            unparsed_rows = (values.is_null() & cells.is_not_null()).arg_true()
            text = _normalize_text(cells.gather(unparsed_rows))
            is_missing = self._is_missing(text)
            is_number = text.str.contains(_make_number_pattern(self.decimal)) & ~is_missing
            replacements = dict.fromkeys(_THOUSANDS_SEPARATORS[self.decimal] + "<=", "")
            replacements[self.decimal] = "."
            stripped = text.filter(is_number).str.replace_many(replacements)
            values = values.scatter(unparsed_rows.filter(is_number), stripped.cast(pl.Float64))
            censored_rows = unparsed_rows.filter(is_number & text.str.starts_with("<"))
            text_rows = unparsed_rows.filter(~is_number & ~is_missing)
        if typed_numbers is not None:
            values = values.fill_null(typed_numbers)
        if codes := parse_numeric_codes(self.na):
            values = values.scatter(values.is_in(codes).arg_true(), None)
        return ParsedColumn(values.fill_nan(None), censored_rows, text_rows)

    def classify_cells(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return masks of the cells that are numbers, with either decimal mark, and text."""
        text = _normalize_text(cells.fill_null(""))
        is_number = text.str.contains(f"{_make_number_pattern('.')}|{_make_number_pattern(',')}")
        return is_number, ~is_number & ~self._is_missing(text)

    def _is_missing(self, text: pl.Series) -> pl.Series:
        return text.is_in([*_MISSING_CODES, *_normalize_text(pl.Series(self.na, dtype=pl.String))])


def parse_numeric_codes(na: Iterable[str]) -> list[float]:
    """Parse the missing-value codes that are numbers, so that -999 also matches -999.0."""
    codes = []
    for code in na:
        with contextlib.suppress(ValueError):
            codes.append(float(code.replace(",", ".")))
    return codes
