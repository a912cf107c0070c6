"""`ranksplit demo`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ranksplit.cli.console import JsonOption, OverwriteOption, print_summary


def run_demo(
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", help="Output directory.")
    ] = Path("ranksplit-demo"),
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Separate a generated street scene, and show the result."""
    from ranksplit.cli.compiling import announce_compilation
    from ranksplit.report.video import VideoReportBuilder
    from ranksplit.video.demo import write_demo
    from ranksplit.video.pipeline import VideoOptions

    options = VideoOptions(overwrite=overwrite, create_report=VideoReportBuilder, progress=True)
    with announce_compilation():
        summary = write_demo(options, output_directory)
    print_summary(summary, as_json)
    if sys.stdout.isatty() and not as_json:
        typer.launch(summary["report"])
