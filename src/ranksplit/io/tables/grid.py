"""The raw cells of a table, before header and type detection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from ranksplit.io.dataset import OutputFormat


@dataclass(frozen=True)
class Grid:
    """Cells in the file's own rows and columns.

    Attributes
    ----------
    cells
        Text, null where empty; a format with named and typed columns keeps those.
    has_column_names
        Whether the columns of `cells` are already named, so that no row is a header.
    typed_cells
        A spreadsheet's cells as dates, numbers and text, column by column.
    label_names
        The columns that the file declares to be its index, or categories.
    """

    cells: pl.DataFrame
    output_format: OutputFormat
    metadata: Mapping[str, object] = field(default_factory=dict)
    has_column_names: bool = False
    typed_cells: Mapping[str, pl.Series] = field(default_factory=dict)
    label_names: Sequence[str] = ()
