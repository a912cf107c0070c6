"""The outputs of `ranksplit demo`: a synthetic clip, its separation and a contact sheet."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ranksplit._utils.typing import Array
from ranksplit.io.address import InputAddress
from ranksplit.io.frames import open_frame_sources, open_frame_writer
from ranksplit.io.frames.source import FrameSource
from ranksplit.io.output_directory import Run, check_directory_path, open_output_directory
from ranksplit.metrics.masks import f_measure
from ranksplit.video.outputs import OUTPUT_PATTERNS
from ranksplit.video.pipeline import VideoOptions, get_file_names, write_outputs
from ranksplit.video.synthetic import make_street_clip


def write_demo(options: VideoOptions, output_directory: Path) -> dict[str, Any]:
    """Separate the synthetic street into `output_directory`, and return the summary."""
    check_directory_path(output_directory)
    clip, address = make_street_clip(), InputAddress("generated street")
    source, options = FrameSource.from_frames(clip.frames), replace(options, format="mp4")
    names = ["demo.png", "input.mp4", *get_file_names(options, source).values()]
    run = Run(names, "demo", patterns=OUTPUT_PATTERNS)  # one demo may replace another
    with (
        open_output_directory(output_directory, overwrite=options.overwrite) as directory,
        directory.stage_run(run) as staged,
    ):
        summary = write_outputs(options, address, source, staged.directory, output_directory)
        with open_frame_writer(staged.directory / "input.mp4", source) as write_frame:
            for frame in source.read():
                write_frame(frame.image, frame)
        stacks = {"input": clip.frames}
        for name in ("background.mp4", "foreground.mp4", "mask.mkv"):
            (output,) = open_frame_sources(str(staged.directory / name))
            stacks[Path(name).stem] = np.stack([frame.image for frame in output.read()])
        sheet = _draw_contact_sheet({name: x[20::42] for name, x in stacks.items()})
        sheet.save(staged.directory / "demo.png")
    return summary | {
        "f_measure": f_measure(clip.masks, stacks["mask"]),
        "picture": str(output_directory / "demo.png"),
        "report": str(output_directory / "report.html"),
    }


def _draw_contact_sheet(stacks: Mapping[str, Array]) -> Image.Image:
    """One column per stack, one row per frame."""
    row_count, height, width = stacks["input"].shape[:3]
    gap, title_height = 6, 28
    size = len(stacks) * (width + gap) + gap, title_height + row_count * (height + gap)
    sheet = Image.new("RGB", size, "white")
    for column, (name, frames) in enumerate(stacks.items()):
        left = gap + column * (width + gap)
        ImageDraw.Draw(sheet).text((left, gap), name, "black", font_size=16)
        for row, frame in enumerate(frames):
            sheet.paste(Image.fromarray(frame), (left, title_height + row * (height + gap)))
    return sheet
