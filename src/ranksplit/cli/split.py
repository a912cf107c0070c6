"""`ranksplit split`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ranksplit.cli.console import JsonOption, OverwriteOption, print_summary

# Not derived from `ranksplit.tables`, whose import would slow down `--help`.
_FORMAT_HELP = "csv, tsv, xlsx, parquet, npy, npz, mat, h5, zarr, tiff; by default the input's."
_OUTPUTS_HELP = (
    "Comma-separated subset of low_rank, sparse, noise, cleaned, imputed, components, scores, "
    "outliers, rows, report; by default all, except imputed and rows for an array, and outliers "
    "for a stack of images."
)
_MAX_PRINTED_ITEMS = 30


def run_split(
    input: Annotated[
        Path,
        Argument(
            help="CSV, TSV, Excel, Parquet, .npy, .npz, .mat, HDF5, Zarr, a TIFF stack, "
            "a video or a directory of frames."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="Output directory.")],
    format: Annotated[str | None, Option(help=_FORMAT_HELP)] = None,
    outputs: Annotated[str | None, Option(help=_OUTPUTS_HELP)] = None,
    method: Annotated[str, Option(help="See `ranksplit methods`.")] = "auto",
    rank: Annotated[int | None, Option(help="The rank to fit; for auto, the maximum.")] = None,
    lam: Annotated[float | None, Option(help="The weight of the sparse part.")] = None,
    max_iter: Annotated[int | None, Option(help="Maximum number of iterations.")] = None,
    tol: Annotated[float | None, Option(help="Convergence tolerance.")] = None,
    threshold: Annotated[
        float | None,
        Option(help="Flag cells beyond this many robust deviations; by default the method's rule."),
    ] = None,
    period: Annotated[
        str,
        Option(
            metavar="auto|N|none",
            help="Fit time series with a period of N samples; auto does so if a table has regular "
            "timestamps and a period.",
        ),
    ] = "auto",
    nonnegative: Annotated[
        bool, Option("--nonnegative", help="Constrain the low-rank part to be at least 0.")
    ] = False,
    standardize: Annotated[
        bool | None, Option(help="Scale each column robustly; by default on for tables.")
    ] = None,
    columns: Annotated[
        str | None, Option(help="Columns to split, such as Al,Ca:Fe,12; the rest are labels.")
    ] = None,
    labels: Annotated[str | None, Option(help="Columns to pass through as labels.")] = None,
    na: Annotated[
        list[str] | None, Option(help="A code for a missing value, such as -999; may be repeated.")
    ] = None,
    sheet: Annotated[str | None, Option(help="Name or number; by default the largest.")] = None,
    variable: Annotated[str | None, Option(help="The array or channel to read.")] = None,
    header: Annotated[
        int | None, Option(min=0, help="Row of the column names, from 1; 0 for none.")
    ] = None,
    separator: Annotated[str | None, Option(help="One character, tab or space.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None,
    encoding: Annotated[str | None, Option(help="Such as cp1251 or shift_jis.")] = None,
    memory_limit: Annotated[
        str | None, Option(help="Such as 2GB; by default 80% of free memory. Larger jobs use disk.")
    ] = None,
    scratch: Annotated[
        Path | None, Option(help="Scratch directory; by default the system's temporary directory.")
    ] = None,
    device: Annotated[str | None, Option(help="cuda or cuda:1, to run on that GPU.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Split a table, array or video into low rank + sparse + noise, and list its outliers."""
    from ranksplit.io.dataset import ReadOptions
    from ranksplit.report.split import write_split_report
    from ranksplit.tables import split_file

    summary = split_file(
        input,
        output,
        method,
        read_options=ReadOptions(
            sheet, variable, columns, labels, tuple(na or ()), header, separator, decimal, encoding
        ),
        format=format,
        outputs=None if outputs is None else [name.strip() for name in outputs.split(",")],
        threshold=threshold,
        period=_parse_period(period),
        overwrite=overwrite,
        scheduler=scheduler,
        write_report=write_split_report,
        rank=rank,
        lam=lam,
        max_iter=max_iter,
        tol=tol,
        nonnegative=nonnegative,
        standardize=standardize,
        memory_limit=memory_limit,
        scratch=scratch,
        device=device,
        progress=True,
    )
    if not as_json:
        summary = {name: _format_collection(value) for name, value in summary.items()}
    print_summary(summary, as_json)


def _parse_period(text: str) -> int | Literal["auto"] | None:
    if text in ("auto", "none"):
        return "auto" if text == "auto" else None
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"`period` is {text!r}; expected auto, none or a number of samples >= 1")
    return int(text)


def _format_collection(value: object) -> object:
    if isinstance(value, dict):
        value = [f"{name} ({count})" for name, count in value.items()]
    if not isinstance(value, list):
        return value
    suffix = f", ... ({len(value)} in all)" if len(value) > _MAX_PRINTED_ITEMS else ""
    return ", ".join(map(str, value[:_MAX_PRINTED_ITEMS])) + suffix or "none"
