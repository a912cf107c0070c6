"""Read and write sequences of frames: videos, image directories, TIFF stacks and `.npy`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ranksplit.io.address import InputAddress
from ranksplit.io.frames.source import FrameSource, FrameWriter


def open_frame_sources(source: str | os.PathLike[str] | InputAddress) -> list[FrameSource]:
    """Open a path or URL ("-" is standard input), and return one source per series or channel."""
    address = InputAddress(source)
    path = address.path
    if path and not path.exists():
        raise FileNotFoundError(f"{address} does not exist")
    if path and path.is_dir():
        from ranksplit.io.frames.directory import read_directory

        return [read_directory(path)]
    if path and path.suffix.lower() == ".npy":
        from ranksplit.io.frames.npy import read_npy

        return [read_npy(path)]
    if path and path.suffix.lower() in (".tif", ".tiff", ".btf"):
        from ranksplit.io.frames.tiff import read_tiff

        return read_tiff(path)
    from ranksplit.io.frames.video import read_video

    return [read_video(address)]


@contextmanager
def open_frame_writer(path: Path, source: FrameSource) -> Iterator[FrameWriter]:
    """Write frames in the format of `path.suffix`, or to an image directory if it has none."""
    from ranksplit.io.frames import directory, npy, tiff, video_writer

    writers = {"": directory.write_directory, ".npy": npy.write_npy, ".tif": tiff.write_tiff}
    with writers.get(path.suffix, video_writer.write_video)(path, source) as write:
        yield write
