"""The output of `ranksplit background`: one image file."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ranksplit._utils.progress import open_progress
from ranksplit.io.address import InputAddress
from ranksplit.io.atomic import check_output_paths, write_atomically
from ranksplit.io.directories import IMAGE_SUFFIXES, list_image_files
from ranksplit.io.frames import open_frame_sources
from ranksplit.io.frames.directory import read_image_files
from ranksplit.io.frames.source import DecodedFrame, FrameSource
from ranksplit.io.frames.transforms import FramePosition, trim_source
from ranksplit.io.images import DecodedImage, check_image_format, read_image, write_image
from ranksplit.video import estimate_background


def write_background(
    inputs: Sequence[str],
    output_path: Path,
    start: str | None = None,
    end: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Write the still image of one video or directory, or of several photographs."""
    start_time, frame_count = time.perf_counter(), 0
    if output_path.is_dir():
        raise ValueError(f"`output={output_path}` is a directory; expected a file, such as a.png")
    check_image_format(output_path, np.zeros((1, 1), np.uint8))
    addresses = list(map(InputAddress, inputs))
    photograph_paths = _list_photographs(addresses)
    check_output_paths([addresses[0].path, *photograph_paths], [output_path])
    source = read_image_files(photograph_paths) if photograph_paths else _open_video(addresses[0])
    source = trim_source(source, *(FramePosition.parse(x) if x else None for x in (start, end)))
    profile = read_image(photograph_paths[0]).icc_profile if photograph_paths else None

    def read() -> Iterator[DecodedFrame]:
        nonlocal frame_count
        for frame_count, frame in enumerate(source.read(), 1):
            if frame_count == 1:
                check_image_format(output_path, frame.image, profile)
            report_progress(frame_count, source.frame_count)
            yield frame

    with (
        write_atomically(output_path, overwrite=overwrite) as temporary_path,
        open_progress(progress, addresses[0].name) as report_progress,
    ):
        image = estimate_background(replace(source, read=read))
        write_image(temporary_path, DecodedImage(image, profile))
    return {
        "input": ", ".join(map(str, addresses)),
        "output": str(output_path),
        "frames": frame_count,
        "seconds": time.perf_counter() - start_time,
    }


def _list_photographs(addresses: Sequence[InputAddress]) -> list[Path]:
    """Return the image files that `addresses` name; none for a video or a stack."""
    if len(addresses) == 1:
        path = addresses[0].path
        return list_image_files(path) if path and path.is_dir() else []
    paths = []
    for address in addresses:
        if not address.path or address.path.suffix.lower() not in IMAGE_SUFFIXES:
            raise ValueError(f"{address} is not an image file; expected one video, or photographs")
        paths.append(address.path)
    return paths


def _open_video(address: InputAddress) -> FrameSource:
    source, *others = open_frame_sources(address)
    if others:
        raise ValueError(f"{address} contains {len(others) + 1} series or channels; expected one")
    return source
