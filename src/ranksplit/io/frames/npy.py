"""Read and write frames as a `.npy` file, without loading it into memory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.io.frames.source import DecodedFrame, FrameSource, FrameWriter
from ranksplit.io.npy import NpyWriter
from ranksplit.io.validation import wrap_read_errors


def read_npy(path: Path) -> FrameSource:
    with wrap_read_errors(path):
        return FrameSource.from_frames(np.lib.format.open_memmap(path, mode="r"))


@contextmanager
def write_npy(path: Path, source: FrameSource) -> Iterator[FrameWriter]:
    writer: NpyWriter | None = None

    def write(image: Array, frame: DecodedFrame) -> None:
        nonlocal writer
        if writer is None:  # the first image determines the shape and dtype
            writer = stack.enter_context(NpyWriter(path, (0, *image.shape), image.dtype))
        writer.append(image[None])

    with ExitStack() as stack:
        yield write
