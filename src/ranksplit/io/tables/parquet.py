"""Read Parquet files, including the index and categories that pandas declares in their metadata."""

import json
from pathlib import Path

import polars as pl

from ranksplit.io.dataset import OutputFormat, ReadOptions, deduplicate_names
from ranksplit.io.tables.grid import Grid
from ranksplit.io.validation import check_memory


def read_parquet(path: Path, options: ReadOptions) -> Grid:
    scan = pl.scan_parquet(path, glob=False)
    check_memory(8 * scan.select(pl.len()).collect().item() * len(scan.collect_schema()))
    cells = scan.collect()
    with path.open("rb") as file:
        metadata = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    label_names = [  # Parquet itself stores numeric categories as plain numbers
        column["field_name"]
        for column in metadata.get("columns", ())
        if column["pandas_type"] == "categorical"
    ]
    for index in metadata.get("index_columns", ()):
        if isinstance(index, str):
            label_names.append(index)
            continue
        rows = range(index["start"], index["stop"], index["step"])  # a RangeIndex has no column
        if len(rows) == cells.height and (index["name"] or rows != range(cells.height)):
            name = deduplicate_names([*cells.columns, str(index["name"] or "index")])[-1]
            cells = cells.insert_column(0, pl.Series(name, rows))
            label_names.append(name)
    return Grid(cells, OutputFormat("parquet"), has_column_names=True, label_names=label_names)
