"""Compare methods on a file or directory, and write the report and the table."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import tifffile

from ranksplit._utils.messages import remove_iteration_advice
from ranksplit._utils.typing import Progress
from ranksplit.comparison.image_files import compare_image_files
from ranksplit.comparison.matrix_files import compare_matrix_file
from ranksplit.comparison.options import CompareOptions
from ranksplit.comparison.subsampling import sample_files
from ranksplit.comparison.trials import normalize_method_names
from ranksplit.comparison.video_files import compare_video_file
from ranksplit.io import arrays, tables
from ranksplit.io.data_files import read_dataset
from ranksplit.io.dataset import OutputFormat, ReadOptions
from ranksplit.io.directories import IMAGE_SUFFIXES, list_image_files
from ranksplit.io.images import read_image
from ranksplit.io.output_directory import Run, check_directory_path, open_output_directory
from ranksplit.io.validation import wrap_tiff_errors
from ranksplit.report.comparison import render_comparison_page

REPORT_FILE_NAME = "report.html"
_OUTPUT_FILE_NAMES = (REPORT_FILE_NAME, "comparison.csv", "comparison.json")
_MIN_VIDEO_FRAMES = 20  # a directory with fewer files is treated as unrelated images
# For each input type, its comparison function and the options that apply to it.
_INPUT_TYPES = {
    "video": (compare_video_file, ("frames", "start", "end", "scale", "variable")),
    "images": (compare_image_files, ("crop",)),
    "matrix": (compare_matrix_file, ("whole", "rank", *vars(ReadOptions()))),
}


def compare_files(
    source: Path,
    output_directory: Path,
    options: CompareOptions,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Compare methods on `source`, and write report.html, comparison.csv and comparison.json.

    Parameters
    ----------
    source
        A video, an image, a directory of frames or images, a table or an array.
    output_directory
        No output file appears there until all three are complete.
    options
        The methods, the ground truth and the subsampling.
    overwrite
        Whether to replace existing output files.
    progress
        Called with the number of finished methods and their total.

    Returns
    -------
    dict
        The content of comparison.json.
    """
    options = replace(options, methods=normalize_method_names(options.methods))
    _check_paths(source, options.truth, output_directory)
    input_type = options.kind or detect_input_type(source)
    _check_options(options, input_type)
    inputs = source, options.truth
    with (
        open_output_directory(output_directory, overwrite=overwrite, inputs=inputs) as directory,
        directory.stage_run(Run(_OUTPUT_FILE_NAMES)) as staged,
    ):
        report_path, csv_path, json_path = map(staged.directory.joinpath, _OUTPUT_FILE_NAMES)
        comparison, notes = _INPUT_TYPES[input_type][0](source, options, progress)
        if options.noise:
            notes.append(str(options.noise))
        notes.extend(comparison.notes)
        rows = [
            {**row, "warning": row["warning"] and remove_iteration_advice(row["warning"])}
            for row in comparison.rows
        ]
        summary = {
            "input": str(source),
            "kind": input_type,
            "notes": notes,
            "methods": [{key: _to_json_value(value) for key, value in row.items()} for row in rows],
            "output": str(output_directory),
        }
        title = source.resolve().name
        page = render_comparison_page(title, input_type, rows, comparison.galleries, notes)
        report_path.write_text(page, "utf-8")
        tables.write_table(csv_path, pl.DataFrame(rows).fill_nan(None), OutputFormat("csv"))
        json_path.write_text(json.dumps(summary, indent=2) + "\n")
    return summary


def detect_input_type(source: Path) -> str:
    """Return "video", "images" or "matrix", from the suffix and the content of `source`."""
    suffix = source.suffix.lower()
    if source.is_dir():
        paths = list_image_files(source)
        if len(paths) < _MIN_VIDEO_FRAMES:
            return "images"
        shapes = {read_image(path).pixels.shape for path in sample_files(paths, 5)}
        return "video" if len(shapes) == 1 else "images"
    if suffix == ".npy":
        return "video" if read_dataset(source, ReadOptions()).values.ndim > 2 else "matrix"
    if arrays.FORMATS.get(suffix) == "tiff":
        with wrap_tiff_errors(source), tifffile.TiffFile(source) as file:
            is_image = len(file.pages) == 1 and file.series[0].shape == file.pages.first.shape
        return "images" if is_image else "video"
    if suffix in IMAGE_SUFFIXES:
        return "images"
    return "matrix" if suffix in tables.FORMATS | arrays.FORMATS else "video"


def _check_paths(source: Path, truth: Path | None, output_directory: Path) -> None:
    check_directory_path(output_directory)
    for path in filter(None, (source, truth)):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")


def _check_options(options: CompareOptions, input_type: str) -> None:
    if input_type not in _INPUT_TYPES:
        raise ValueError(f"unknown kind {input_type!r}; choose from {', '.join(_INPUT_TYPES)}")
    values = vars(options) | vars(options.read_options)
    for _, names in _INPUT_TYPES.values():
        for name in names:
            if values[name] not in (None, ()) and name not in _INPUT_TYPES[input_type][1]:
                raise ValueError(
                    f"`{name}` does not apply to {input_type}; `kind` sets the input type"
                )


def _to_json_value(value: object) -> object:
    """JSON has no NaN or infinity: an undefined score is null, and a perfect PSNR is "inf"."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
