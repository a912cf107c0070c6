"""Read or write a table or an array, dispatching on the file suffix."""

import math
import zipfile
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import polars as pl

from ranksplit.io import arrays, tables
from ranksplit.io.dataset import Dataset, OutputFormat, ReadOptions
from ranksplit.io.lazy import BLOCK_SIZE, LazyArray
from ranksplit.io.tables.sheets import check_sheet_size, check_text_lengths
from ranksplit.io.validation import check_memory, wrap_read_errors

TABLE_FORMATS = ("csv", "tsv", "xlsx", "parquet")
STREAMED_FORMATS = ("npy", "zarr", "h5", "tiff")
_TABLE_OPTIONS = {"na", "columns", "labels"}
_OPTIONS_BY_FORMAT = {
    "csv": _TABLE_OPTIONS | {"header", "decimal", "separator", "encoding"},
    "xlsx": _TABLE_OPTIONS | {"header", "decimal", "sheet"},
    "parquet": _TABLE_OPTIONS | {"decimal"},
    "npy": {"na"},
}


def read_dataset(path: Path, options: ReadOptions) -> Dataset:
    """Read a dataset whose `values` are a NumPy array."""
    dataset = open_dataset(path, options)
    if isinstance(dataset.values, LazyArray):
        with wrap_read_errors(path):
            check_memory(math.prod(dataset.values.shape) * dataset.values.dtype.itemsize)
    return replace(dataset, values=np.asarray(dataset.values))


def open_dataset(
    path: Path, options: ReadOptions, check_allocation: arrays.AllocationCheck = check_memory
) -> Dataset:
    """Open a dataset, loading it only if its format cannot be read in blocks."""
    suffix, formats = path.suffix.lower(), tables.FORMATS | arrays.FORMATS
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.is_dir() != (suffix == ".zarr") or suffix not in formats:
        raise ValueError(f"{path} is not a file of a supported format: {' '.join(formats)}")
    format = formats[suffix]
    for option in fields(options):
        is_set = getattr(options, option.name) not in (None, ())
        if is_set and option.name not in _OPTIONS_BY_FORMAT.get(format, {"na", "variable"}):
            raise ValueError(f"`{option.name}` does not apply to {suffix} files")
    with wrap_read_errors(path):
        if format not in TABLE_FORMATS:
            return arrays.open_array(path, options, check_allocation)
        check_allocation(_estimate_table_bytes(path, format))
        return tables.read_table(path, options)


def _estimate_table_bytes(path: Path, format: str) -> int:
    """Return a lower bound on the memory needed to read the table."""
    if format == "parquet":
        table = pl.scan_parquet(path, glob=False)
        return int(16 * table.select(pl.len()).collect().item() * len(table.collect_schema()))
    if format == "xlsx" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return 4 * path.stat().st_size


def select_output_format(dataset: Dataset, format: str | None) -> OutputFormat:
    """Return the settings for `format` (default: the input's), if it can store `dataset`."""
    format = format or dataset.output_format.name
    shape, dtype = dataset.values.shape, dataset.values.dtype
    if format in TABLE_FORMATS and (len(shape) != 2 or dtype.kind == "c"):
        raise ValueError(
            f"{format} stores real 2-D arrays, not {dtype} of shape {shape}; use `format=npy`"
        )
    if format == "tiff" and (len(shape) < 3 or shape[3:] not in ((), (3,))):
        raise ValueError(f"tiff stores image stacks, not the shape {shape}; use `format=npy`")
    if format == "xlsx":
        check_sheet_size(shape[0], shape[1] + dataset.labels.width)
        check_text_lengths(dataset.labels)
    if format == "mat" and math.prod(shape) * max(dtype.itemsize, 8) >= arrays.MAX_MAT_BYTES:
        raise ValueError(
            "the results may exceed the 2 GB limit of a .mat variable; use `format=h5` or npy"
        )
    if format in arrays.OPTIONAL_PACKAGES:
        arrays.import_format_package(format)
    if format == dataset.output_format.name:
        return dataset.output_format
    return replace(dataset.output_format, name=format, separator=",", decimal=".")


def make_file_name(stem: str, format: str) -> str:
    return f"{stem}.{'tif' if format == 'tiff' else format}"


def write_dataset(path: Path, dataset: Dataset, block_size: int = BLOCK_SIZE) -> None:
    """Write `dataset` in the format of `path.suffix`. Array formats omit the labels."""
    output_format = dataset.output_format
    if path.suffix[1:] not in TABLE_FORMATS:
        arrays.write_array(path, dataset.values, output_format, block_size)
        return
    if path.suffix == ".tsv":
        output_format = replace(output_format, separator="\t")
    table = tables.build_dataframe(replace(dataset, values=np.asarray(dataset.values)))
    tables.write_table(path, table, output_format)
