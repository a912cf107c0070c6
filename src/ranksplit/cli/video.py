"""`ranksplit video`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ranksplit.cli.console import JsonOption, OverwriteOption, print_summary

# Repeats `video.outputs.DEFAULT_OUTPUTS`, because importing that package would slow down --help.
DEFAULT_OUTPUTS = "background, foreground, mask, activity, objects, events, tracks, report"

StartOption = Annotated[str | None, Option(help="First frame (250) or time (10s, 1:30).")]
EndOption = Annotated[str | None, Option(help="Frame or time before which to stop.")]


def run_video(
    inputs: Annotated[
        list[str],
        Argument(help="Videos, frame directories, TIFF stacks, .npy, a stream, or - for a pipe."),
    ],
    output_directory: Annotated[Path, Option("--output", "-o", help="Output directory.")],
    outputs: Annotated[
        str, Option(help="Comma-separated outputs to write; also clips, inpainted and cutout.")
    ] = DEFAULT_OUTPUTS,
    format: Annotated[
        str | None, Option(help="mp4, mkv, png, tiff, npy; by default, like the input.")
    ] = None,
    live: Annotated[
        bool, Option("--live", help="Use only past frames; Ctrl-C ends the run.")
    ] = False,
    method: Annotated[
        str | None, Option(help="Run this method of decompose on windows of frames instead.")
    ] = None,
    device: Annotated[
        str, Option(help="cuda or cuda:1 to decompose on a GPU; faster only with --method.")
    ] = "cpu",
    model: Annotated[
        Path | None, Option(help="Use this saved background instead of learning one.")
    ] = None,
    save_model: Annotated[
        Path | None, Option(help="Learn one background, use it, and save it in this file.")
    ] = None,
    sensitivity: Annotated[float, Option(help="2 detects objects of half the contrast.")] = 1.0,
    roi: Annotated[
        str | None, Option(help="Region of interest: X,Y,WIDTH,HEIGHT, or an image, white inside.")
    ] = None,
    start: StartOption = None,
    end: EndOption = None,
    scale: Annotated[float, Option(help="Downscale frames by this factor, such as 0.5.")] = 1.0,
    min_area: Annotated[
        int, Option(min=0, help="Minimum area of an object in the tables, in pixels.")
    ] = 0,
    min_duration: Annotated[
        float, Option(min=0, help="Minimum seconds of an event or track.")
    ] = 0.0,
    truth: Annotated[
        Path | None, Option(help="Directory of ground-truth masks to score against.")
    ] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Split video into background and foreground, and mask the moving objects."""
    from ranksplit.report.video import VideoReportBuilder
    from ranksplit.video.batch import process_inputs
    from ranksplit.video.pipeline import VideoOptions

    options = VideoOptions(
        outputs=tuple(dict.fromkeys(name.strip() for name in outputs.split(","))),
        format=format,
        live=live,
        method=method,
        device=device,
        model=model,
        save_model=save_model,
        sensitivity=sensitivity,
        roi=roi,
        start=start,
        end=end,
        scale=scale,
        min_area=min_area,
        min_duration=min_duration,
        truth=truth,
        overwrite=overwrite,
        create_report=VideoReportBuilder,
        open_stop_event=_catch_interrupt,
        progress=True,
    )
    for summary in process_inputs(options, inputs, output_directory):
        print_summary(summary, as_json)


@contextmanager
def _catch_interrupt() -> Iterator[threading.Event]:
    """A camera stream has no end, so the first SIGINT sets the event; the second aborts."""
    stop_event = threading.Event()

    def handle_signal(*_: object) -> None:
        stop_event.set()
        signal.signal(signal.SIGINT, previous_handler)

    previous_handler = signal.signal(signal.SIGINT, handle_signal)
    try:
        yield stop_event
    finally:
        signal.signal(signal.SIGINT, previous_handler)
