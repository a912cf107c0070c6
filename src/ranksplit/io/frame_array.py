"""Read a directory of frames, a video file or a TIFF stack as one array."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

from ranksplit._utils.sizes import format_bytes
from ranksplit.io.frames import open_frame_sources
from ranksplit.io.frames.source import FrameSource
from ranksplit.io.lazy import LazyArray
from ranksplit.io.npy import NpyWriter


def open_frame_array(
    path: str | os.PathLike[str],
    scratch: Path | None = None,
    check_array: Callable[[LazyArray], object] | None = None,
) -> tuple[LazyArray, FrameSource]:
    """Decode the frames into an anonymous file in `scratch`; return them, and their metadata.

    The array is float32, unless that would round the values. `check_array` receives the expected
    shape and dtype after the first frame, so that it can raise before the rest is decoded.
    """
    source, *other_sources = open_frame_sources(os.fspath(path))
    if other_sources:
        names = ", ".join(repr(stack.stack_name) for stack in (source, *other_sources))
        raise ValueError(f"{path} contains the stacks {names}; read one of them into an array")
    directory, frames = scratch or Path(tempfile.gettempdir()), source.read()
    if (first_frame := next(frames, None)) is None:
        raise ValueError(f"{path} contains no frames")
    first = first_frame.image
    dtype, expected_count = np.result_type(first.dtype, np.float32), source.frame_count or 1
    if check_array:
        check_array(LazyArray((expected_count, *first.shape), dtype, lambda rows: first[rows]))
    if expected_count * first.nbytes > (free_bytes := shutil.disk_usage(directory).free):
        raise MemoryError(
            f"{path} decodes to {format_bytes(expected_count * first.nbytes)}, but {directory} "
            f"has {format_bytes(free_bytes)} free; choose another directory for scratch"
        )
    with closing(NpyWriter(directory, (0, *first.shape), first.dtype, temporary=True)) as writer:
        for frame in chain([first_frame], frames):
            image = frame.image
            if (image.shape, image.dtype) != (first.shape, first.dtype):
                raise ValueError(
                    f"{frame.name or f'frame {frame.frame_index}'} has shape {image.shape} and "
                    f"dtype {image.dtype}, but the first frame has {first.shape} and {first.dtype}"
                )
            writer.append(image[None])
        stored = np.asarray(writer.to_memmap())
    return LazyArray(stored.shape, dtype, lambda rows: stored[rows].astype(dtype)), source
