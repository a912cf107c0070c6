"""`ranksplit compare`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ranksplit.cli.console import (
    JsonOption,
    OverwriteOption,
    format_message,
    open_progress_bar,
    print_summary,
)

_TableOption = Annotated[str | None, Option(help="Tables: as for split.")]


def run_compare(
    input: Annotated[
        Path, Argument(help="A video, an image, a directory of frames or images, a table or array.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="Output directory.")],
    methods: Annotated[
        list[str] | None,
        Option(
            "--methods",
            "--method",
            help="Comma-separated names; by default auto and the survey's eleven.",
        ),
    ] = None,
    truth: Annotated[
        Path | None, Option(help="Ground truth: masks, clean images or the low-rank part.")
    ] = None,
    noise: Annotated[
        float | None, Option(help="Fraction of the values to replace with impulses, such as 0.1.")
    ] = None,
    noise_kind: Annotated[str | None, Option(help="random (the default) or salt-pepper.")] = None,
    kind: Annotated[
        str | None, Option(help="video, images or matrix; by default detected from the input.")
    ] = None,
    frames: Annotated[
        int | None, Option(min=2, help="Video: number of frames to use; by default 60.")
    ] = None,
    start: Annotated[str | None, Option(help="Video: first frame (250) or time (10s).")] = None,
    end: Annotated[
        str | None, Option(help="Video: end frame or time; by default 1000 frames after the start.")
    ] = None,
    scale: Annotated[
        float | None, Option(help="Video: downscaling factor; by default to about 160 x 120.")
    ] = None,
    crop: Annotated[
        int | None, Option(min=8, help="Images: side of the center crop of every image, in pixels.")
    ] = None,
    whole: Annotated[
        bool, Option("--whole", help="Matrix: use all rows and columns, without subsampling.")
    ] = False,
    rank: Annotated[
        int | None, Option(min=1, help="Matrix: for the methods that take a rank.")
    ] = None,
    columns: _TableOption = None,
    labels: _TableOption = None,
    na: Annotated[list[str] | None, Option(help="Tables: as for split.")] = None,
    sheet: _TableOption = None,
    variable: Annotated[str | None, Option(help="The array or series to read.")] = None,
    header: Annotated[int | None, Option(min=0, help="Tables: as for split.")] = None,
    separator: _TableOption = None,
    decimal: _TableOption = None,
    encoding: _TableOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run several methods on one input, and report their scores and images side by side."""
    from ranksplit.comparison import DEFAULT_METHODS, Impulses
    from ranksplit.comparison.options import CompareOptions
    from ranksplit.comparison.pipeline import REPORT_FILE_NAME, compare_files
    from ranksplit.io.dataset import ReadOptions

    if noise is None and noise_kind:
        raise ValueError("--noise-kind needs --noise, such as --noise 0.1")
    options = CompareOptions(
        methods=",".join(methods or DEFAULT_METHODS).replace(",", " ").split(),
        truth=truth,
        noise=None if noise is None else Impulses(noise, noise_kind or "random"),
        kind=kind,
        frames=frames,
        start=start,
        end=end,
        scale=scale,
        crop=crop,
        whole=whole or None,
        rank=rank,
        read_options=ReadOptions(
            sheet, variable, columns, labels, tuple(na or ()), header, separator, decimal, encoding
        ),
    )
    with open_progress_bar("compare") as progress:
        summary = compare_files(input, output, options, overwrite=overwrite, progress=progress)
    rows = summary["methods"]
    if as_json:
        print_summary(summary, as_json)
    else:
        _print_table(rows)
        print("", *summary["notes"], f"report: {output / REPORT_FILE_NAME}", sep="\n")
    if all(row["failure"] for row in rows):
        raise ValueError(f"every method failed; {rows[0]['failure']}")


def _print_table(rows: list[dict[str, Any]]) -> None:
    """Print the metrics in aligned columns, followed by each method's failure or warning."""
    from ranksplit.report.comparison import format_table

    lines = format_table(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    messages = ["", *(format_message(row["failure"] or row["warning"] or "") for row in rows)]
    for (name, *metrics), message in zip(lines, messages, strict=True):
        cells = [name.ljust(widths[0]), *map(str.rjust, metrics, widths[1:]), message]
        print("  ".join(cells).rstrip())
