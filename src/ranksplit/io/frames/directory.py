"""Read and write a directory with one image file per frame."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.io.directories import list_image_files
from ranksplit.io.frames.source import DEFAULT_FRAME_RATE, DecodedFrame, FrameSource, FrameWriter
from ranksplit.io.images import DecodedImage, drop_alpha, read_image, write_image
from ranksplit.io.validation import MAX_FRAME_PIXELS, check_pixel_count, wrap_read_errors


def read_directory(directory: Path) -> FrameSource:
    return read_image_files(list_image_files(directory))


def read_image_files(paths: Sequence[Path]) -> FrameSource:
    def read() -> Iterator[DecodedFrame]:
        for index, path in enumerate(paths):
            image = drop_alpha(read_image(path).pixels)
            with wrap_read_errors(path):
                check_pixel_count(image.shape[1], image.shape[0], MAX_FRAME_PIXELS)
            yield DecodedFrame(image, index, float(index / DEFAULT_FRAME_RATE), str(path))

    return FrameSource(read, len(paths), format="png", frame_names=[path.stem for path in paths])


@contextmanager
def write_directory(directory: Path, source: FrameSource) -> Iterator[FrameWriter]:
    """Write PNG files for uint8 and uint16 frames, and TIFF files otherwise."""
    directory.mkdir()
    names = source.frame_names
    has_unique_names = 0 < len(names) == len({name.casefold() for name in names})

    def write(image: Array, frame: DecodedFrame) -> None:
        name = names[frame.frame_index] if has_unique_names else f"{frame.frame_index + 1:06d}"
        suffix = ".png" if image.dtype in (np.uint8, np.uint16) else ".tif"
        write_image(directory / (name + suffix), DecodedImage(image))

    yield write
