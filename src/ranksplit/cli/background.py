"""`ranksplit background`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ranksplit.cli.console import JsonOption, OverwriteOption, print_summary
from ranksplit.cli.video import EndOption, StartOption


def run_background(
    inputs: Annotated[
        list[str], Argument(help="A video, a directory of photographs, or the photographs.")
    ],
    output_path: Annotated[Path, Option("--output", "-o", help="Output image file.")],
    start: StartOption = None,
    end: EndOption = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make one still image without the moving objects, from a video or photographs."""
    from ranksplit.video.background_file import write_background

    summary = write_background(inputs, output_path, start, end, overwrite, progress=True)
    print_summary(summary, as_json)
