"""A table or an array from a file, with the settings to write results in the same format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from ranksplit._utils.typing import Array, Entries


@dataclass(frozen=True)
class ReadOptions:
    """Parser options. Those that are None or empty are detected from the file."""

    sheet: str | None = None
    variable: str | None = None
    columns: str | None = None
    labels: str | None = None
    na: Sequence[str] = ()
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class OutputFormat:
    """A file format and its dialect. `calibration` is a TIFF stack's, as in `FrameSource`."""

    name: str
    separator: str = ","
    decimal: str = "."
    byte_order_mark: bool = False
    has_header: bool = True
    calibration: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    """A table or an array.

    Attributes
    ----------
    values
        Samples along the first axis; NaN where missing, and 0 where below a limit of detection.
        A NumPy array from `read_dataset`; otherwise any array that supports row slices.
    output_format
        The format of the input, which is the default for results.
    column_names
        The names of the columns of `values`; empty for an array.
    labels
        The columns that are not decomposed.
    column_order
        The names of all columns, in file order; by default the labels come first.
    detection_limits
        For each cell, its limit of detection or NaN; None if the file has none.
    metadata
        The detected parser settings, for the summary.
    """

    values: Entries
    output_format: OutputFormat
    column_names: Sequence[str] = ()
    labels: pl.DataFrame = field(default_factory=pl.DataFrame)
    column_order: Sequence[str] = ()
    detection_limits: Array | None = None
    metadata: Mapping[str, object] = field(default_factory=dict)


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Append " (2)", " (3)" and so on to repeated names."""
    counts: dict[str, int] = {}
    for name in names:
        unique_name = name
        while unique_name in counts:
            counts[name] += 1
            unique_name = f"{name} ({counts[name]})"
        counts[unique_name] = 1
    return list(counts)
