"""`ranksplit denoise`, `edges`, `overlay`, `illumination` and `align`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ranksplit.cli.console import JsonOption, OverwriteOption, print_summary

if TYPE_CHECKING:
    from ranksplit.image.batch import ImageBatch

ImagesArgument = Annotated[Path, Argument(metavar="INPUT", help="An image, or a directory.")]
StackArgument = Annotated[Path, Argument(metavar="INPUT", help="A directory of same-size images.")]
OutputOption = Annotated[Path, Option("--output", "-o", help="Output file or directory.")]
DirectoryOption = Annotated[Path, Option("--output", "-o", help="Output directory.")]
FormatOption = Annotated[
    str | None, Option(help="Suffix of outputs in a directory, such as png; default: the input's.")
]
ReportOption = Annotated[
    bool, Option("--report", help="Also write an HTML page with a before and after slider.")
]


def _create_batch(
    source: Path, output: Path, format: str | None, report: bool, overwrite: bool, as_json: bool
) -> "ImageBatch":
    from ranksplit.image.batch import ImageBatch
    from ranksplit.report.gallery import GalleryReportBuilder

    create_report = GalleryReportBuilder if report else None
    on_summary = partial(print_summary, as_json=as_json)
    return ImageBatch(source, output, overwrite, format, create_report, on_summary, progress=True)


def run_denoise(
    source: ImagesArgument,
    output: OutputOption,
    method: Annotated[str, Option(help="auto, or a method such as pcp or gnrpca.")] = "auto",
    noise: Annotated[
        str | None,
        Option(help="Such as salt=0.01,pepper=0.01 or defects=0.001; default: estimated."),
    ] = None,
    stack: Annotated[
        bool, Option("--stack", help="The images in the directory are frames of one scene.")
    ] = False,
    format: FormatOption = None,
    report: ReportOption = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Remove impulse noise, hot pixels, cosmic rays and specks."""
    from ranksplit.image import Noise
    from ranksplit.image.file_operations import denoise_files

    batch = _create_batch(source, output, format, report, overwrite, as_json)
    denoise_files(batch, method, None if noise is None else Noise.from_string(noise), stack)


def run_edges(
    source: ImagesArgument,
    output: OutputOption,
    method: Annotated[str, Option(help="auto, or published: RPCA, mean shift, Canny.")] = "auto",
    threshold: Annotated[
        float | None, Option(help="From 0 to 1, 0.5 by default; lower keeps more edges.")
    ] = None,
    strength: Annotated[
        bool, Option("--strength", help="Write the edge strength as a grayscale image.")
    ] = False,
    report: ReportOption = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Draw the main contours, white on black, without texture and noise."""
    from ranksplit.image.file_operations import detect_edges_in_files

    batch = _create_batch(source, output, "png", report, overwrite, as_json)
    detect_edges_in_files(batch, method, threshold, strength)


def run_overlay(
    source: ImagesArgument,
    output: OutputOption,
    mask: Annotated[Path | None, Option(help="An image that is white under the overlay.")] = None,
    shared: Annotated[
        bool, Option("--shared", help="The images in the directory share one watermark.")
    ] = False,
    box: Annotated[
        tuple[int, int, int, int] | None,
        Option(metavar="LEFT TOP RIGHT BOTTOM", help="The region that contains the overlay."),
    ] = None,
    color: Annotated[
        str | None, Option(help="The color of the overlay, such as orange or '#ff8c00'.")
    ] = None,
    mask_only: Annotated[
        bool, Option("--mask-only", help="Write the detected mask, to edit and pass to --mask.")
    ] = False,
    format: FormatOption = None,
    report: ReportOption = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Remove text, labels and logos, with or without a mask."""
    from ranksplit.image.file_operations import find_overlay_in_files, remove_overlay_from_files

    if mask_only and mask:
        raise ValueError("`mask_only` cannot be combined with `mask`")
    batch = _create_batch(
        source, output, "png" if mask_only else format, report, overwrite, as_json
    )
    if mask_only:
        find_overlay_in_files(batch, shared, box, color)
    else:
        remove_overlay_from_files(batch, mask, shared, box, color)


def run_illumination(
    source: StackArgument,
    output: DirectoryOption,
    method: Annotated[str, Option(help="A method of decompose.")] = "ialm",
    lam: Annotated[
        float | None, Option(help="Weight of the sparse part; a smaller value removes more.")
    ] = None,
    format: FormatOption = None,
    report: ReportOption = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Remove shadows and highlights from aligned images of one subject.

    Writes the corrected images to low_rank/, and the magnitude of the removed part to sparse/.
    """
    from ranksplit.image.file_operations import remove_illumination_from_files

    batch = _create_batch(source, output, format, report, overwrite, as_json)
    remove_illumination_from_files(batch, method, lam)


def run_align(
    source: StackArgument,
    output: DirectoryOption,
    motion: Annotated[str, Option(help="affine, similarity or translation.")] = "affine",
    format: FormatOption = None,
    report: ReportOption = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Align images of one subject (RASL), and write their transforms to transforms.json."""
    from ranksplit.image.file_operations import align_files

    align_files(_create_batch(source, output, format, report, overwrite, as_json), motion)
