"""Read a file, decompose it, and write the output files."""

import errno
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl

from ranksplit._utils.sizes import get_memory_limit
from ranksplit._utils.typing import Entries
from ranksplit.decomposition import Decomposition, decompose
from ranksplit.decomposition.adjustment import apply_threshold, clip_nonnegative_features
from ranksplit.decomposition.api import select_method_storage
from ranksplit.decomposition.method import Method
from ranksplit.decomposition.options import Options, validate_options
from ranksplit.decomposition.registry import get_method
from ranksplit.decomposition.validation import extract_array
from ranksplit.io import arrays, tables
from ranksplit.io.data_files import (
    STREAMED_FORMATS,
    make_file_name,
    open_dataset,
    select_output_format,
    write_dataset,
)
from ranksplit.io.dataset import Dataset, OutputFormat, ReadOptions
from ranksplit.io.frame_array import open_frame_array
from ranksplit.io.npy import wrap_disk_full_errors
from ranksplit.io.output_directory import Run, check_directory_path, open_output_directory
from ranksplit.io.tables import write_table
from ranksplit.plotting.parts import is_image_stack
from ranksplit.storage import get_scratch_directory
from ranksplit.storage.checkpoints import defer_checkpoint_removal
from ranksplit.storage.connection import connect_cluster, read_on_workers
from ranksplit.tables.budget import MemoryBudget
from ranksplit.tables.outputs import (
    FULL_SIZE_OUTPUTS,
    build_outlier_table,
    build_output_datasets,
    build_row_table,
    count_cells,
)
from ranksplit.tables.series.files import PeriodOption, decompose_table, select_time_axis
from ranksplit.tables.summary import build_summary

FORMATS = ("csv", "tsv", "xlsx", "parquet", "npy", "npz", "mat", "h5", "zarr", "tiff")
_ARRAY_OUTPUTS = (*FULL_SIZE_OUTPUTS, "components", "scores")
OUTPUTS = (*_ARRAY_OUTPUTS, "outliers", "rows", "report")
_MAX_REPORT_OUTLIERS = 100
_OUTPUT_PATTERNS = (
    *(make_file_name(name, format) for name in _ARRAY_OUTPUTS for format in FORMATS),
    *(f"{name}.zarr/**/*" for name in _ARRAY_OUTPUTS),
    "outliers.csv",
    "rows.csv",
    "report.html",
)

type ReportWriter = Callable[
    [Path, str, Dataset, Decomposition, pl.DataFrame, pl.DataFrame | None, Mapping[str, object]],
    None,
]


def split_file(
    source: Path,
    output_directory: Path,
    method: str = "auto",
    *,
    read_options: ReadOptions | None = None,
    format: str | None = None,
    outputs: Sequence[str] | None = None,
    threshold: float | None = None,
    period: PeriodOption = "auto",
    overwrite: bool = False,
    scheduler: str | None = None,
    write_report: ReportWriter | None = None,
    **options: Unpack[Options],
) -> dict[str, object]:
    """Decompose the data in a file, and write one file for each output.

    Parameters
    ----------
    source
        A table, an array, a TIFF stack, a video or a directory of frames.
    output_directory
        No output file appears there until all are complete.
    method
        The name of the method.
    read_options
        How to read `source`; by default detected from the file.
    format
        One of `FORMATS`; by default the format of `source`, or npy for a video or frames.
    outputs
        Names from `OUTPUTS`; by default all, except "imputed" and "rows" for an array, and
        "outliers" for a stack of images.
    threshold
        Outliers are the cells whose residual exceeds this many robust standard deviations of their
        column's residuals. By default the method decides. It does not change the low-rank part.
        For time series, the `threshold` of `decompose_series`.
    period
        The period in samples with which `decompose_series` fits the columns. With "auto", it does
        so if the table has regular timestamps and a period, and no other model option is set.
        With None, it never does.
    overwrite
        Whether to replace existing output files.
    scheduler
        The address of a Dask scheduler whose workers can read `source`.
    write_report
        Writes the "report" output, which is skipped without it. Its arguments are the path, a
        title, the input, the decomposition, the outlier table, the row table (None if it is not
        computed) and the summary.
    **options
        The options of `decompose`. `standardize` defaults to True for a table.

    Returns
    -------
    dict
        A summary of how the file was read and of the decomposition.
    """
    read_options = read_options or ReadOptions()
    _check_choices(format, outputs or (), read_options)
    if threshold is not None and not 0 < threshold < math.inf:
        raise ValueError(f"`threshold` is {threshold}; expected a finite number > 0")
    check_directory_path(output_directory)
    method_spec = get_method(method)
    validate_options(options, method_spec.name, method_spec.accepted_options)
    budget = MemoryBudget(get_memory_limit(options.get("memory_limit")))
    with _set_temporary_directory(get_scratch_directory(options.get("scratch"))):
        if _is_video(source):
            dataset = _open_video(source, read_options, scheduler)
        else:
            dataset = open_dataset(source, read_options, budget.check_allocation)
    model_options = {"method": method_spec.name, "scheduler": scheduler, **options}
    time_axis = select_time_axis(dataset, period, model_options, budget.byte_count)
    options = _adapt_options(options, dataset, method_spec, budget)
    values = dataset.values if time_axis else extract_array(dataset.values)[0]
    output_format = select_output_format(dataset, format)
    dataset = replace(dataset, values=values, output_format=output_format)
    if outputs is None:
        outputs = _select_default_outputs(dataset, budget)
    outputs = [name for name in outputs if name != "report" or write_report]
    file_names = _make_file_names(outputs, output_format.name)
    run = Run(list(file_names.values()), patterns=_OUTPUT_PATTERNS)

    with (
        defer_checkpoint_removal(),
        open_output_directory(output_directory, overwrite=overwrite, inputs=[source]) as directory,
        directory.stage_run(run) as staged,
        ExitStack() as stack,
    ):
        paths = {name: staged.directory / file_name for name, file_name in file_names.items()}
        budget.check_outputs(dataset, set(outputs), output_directory)
        if scheduler is not None:
            client = stack.enter_context(connect_cluster(scheduler, source))
            read_rows = partial(_read_rows, source.absolute(), read_options)
            values = read_on_workers(client, read_rows, values.shape, values.dtype)
        storage = select_method_storage(values, method_spec, options)
        block_size = budget.get_block_size(storage)
        with _strip_disk_full_errno():
            # Cached here rather than in `decompose`, because the outputs read the values again.
            dataset = replace(dataset, values=storage.cache_input(values))
            del values
            result = (
                decompose_table(dataset, time_axis, threshold)
                if time_axis
                else _decompose_matrix(dataset, method_spec, options, threshold, block_size)
            )
        result = result.stream_parts(persist=True, block_size=block_size)

        counts = count_cells(dataset, result, storage, block_size)
        summary = build_summary(dataset, result, counts)
        if "outliers" in paths and counts.outlier_count > budget.max_outliers:
            summary["outliers_listed"] = budget.max_outliers
        csv_format, rows = replace(output_format, has_header=True), None
        if "rows" in paths or (
            "report" in paths and "rows" in _select_default_outputs(dataset, budget)
        ):
            with _strip_disk_full_errno():
                rows = build_row_table(dataset, result)
            summary["outlying_rows"] = int(rows["outlying"].sum())
            if "rows" in paths:
                write_table(paths["rows"], rows, csv_format)
        if paths.keys() & {"outliers", "report"}:
            max_count = budget.max_outliers if "outliers" in paths else _MAX_REPORT_OUTLIERS
            with _strip_disk_full_errno():
                outliers = build_outlier_table(dataset, result, max_count)
            if "outliers" in paths:
                write_table(paths["outliers"], outliers, csv_format)
            if write_report and "report" in paths:
                write_report(paths["report"], source.name, dataset, result, outliers, rows, summary)
            del outliers, rows  # the memory budget does not cover them while the arrays are written
        with wrap_disk_full_errors(output_directory):
            for name, output in build_output_datasets(dataset, result, counts, outputs).items():
                write_dataset(paths[name], output, block_size)
    return {"input": str(source), **summary, "output": str(output_directory)}


def _decompose_matrix(
    dataset: Dataset, method: Method, options: Options, threshold: float | None, block_size: int
) -> Decomposition:
    result = decompose(dataset.values, method.name, **options)
    if len(result.shape) == 2:
        result = clip_nonnegative_features(result.stream_parts(block_size=block_size))
    if threshold is not None:
        result = apply_threshold(result.stream_parts(block_size=block_size), threshold)
    return result


def _check_choices(format: str | None, outputs: Sequence[str], read_options: ReadOptions) -> None:
    if format not in (None, *FORMATS):
        raise ValueError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if read_options.decimal not in (None, ".", ","):
        raise ValueError(f"`decimal` is {read_options.decimal!r}; expected '.' or ','")
    for name in outputs:
        if name not in OUTPUTS:
            raise ValueError(f"unknown output {name!r}; choose from {', '.join(OUTPUTS)}")


def _select_default_outputs(dataset: Dataset, budget: MemoryBudget) -> list[str]:
    shape, is_table = dataset.values.shape, bool(dataset.column_names)
    conditions = {
        "imputed": is_table,
        "rows": is_table and budget.can_list_rows(shape[0]),
        "outliers": not is_image_stack(shape),
    }
    return [name for name in OUTPUTS if conditions.get(name, True)]


def _adapt_options(
    options: Options, dataset: Dataset, method: Method, budget: MemoryBudget
) -> Options:
    """Add the options that `dataset` implies. With `out={}`, no part is built in memory."""
    options = options | Options(out={})
    values = dataset.values
    if dataset.output_format.name not in STREAMED_FORMATS and isinstance(values, np.ndarray):
        options["memory_limit"] = max(int(budget.byte_count) - values.nbytes, 1)
    if dataset.column_names and options.get("standardize") is None:
        options["standardize"] = True
    if dataset.detection_limits is not None:
        if "lod" not in method.accepted_options:
            raise ValueError(f"method {method.name!r} does not accept cells like <0.05; use 'auto'")
        options["lod"] = dataset.detection_limits
    return options


def _is_video(source: Path) -> bool:
    """Return whether `source` is a directory of frames, or a file that only FFmpeg may read."""
    return source.exists() and source.suffix.lower() not in tables.FORMATS | arrays.FORMATS


def _open_video(source: Path, read_options: ReadOptions, scheduler: str | None) -> Dataset:
    for name, value in (vars(read_options) | {"scheduler": scheduler}).items():
        if value not in (None, ()):
            raise ValueError(f"`{name}` does not apply to a video or a directory of frames")
    try:
        return Dataset(open_frame_array(source)[0], OutputFormat("npy"))
    except ValueError as error:
        if source.is_dir():
            raise
        suffixes = " ".join(tables.FORMATS | arrays.FORMATS)
        raise ValueError(f"{error}; the supported formats are videos and {suffixes}") from error


def _make_file_names(outputs: Sequence[str], format: str) -> dict[str, str]:
    formats = {"outliers": "csv", "rows": "csv", "report": "html"}
    formats["scores"] = "csv" if format == "tiff" else format
    return {name: make_file_name(name, formats.get(name, format)) for name in outputs}


def _read_rows(source: Path, read_options: ReadOptions, rows: slice) -> Entries:
    return open_dataset(source, read_options).values[rows]


@contextmanager
def _strip_disk_full_errno() -> Iterator[None]:
    """Drop ENOSPC from scratch errors, which would be attributed to the output directory."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(error.strerror) from error


@contextmanager
def _set_temporary_directory(directory: Path) -> Iterator[None]:
    """Redirect temporary files, such as a decompressed TIFF stack, to `directory`."""
    previous, tempfile.tempdir = tempfile.tempdir, str(directory)
    try:
        yield
    finally:
        tempfile.tempdir = previous
