"""Read and write TIFF stacks, including the ImageJ and OME dialects."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ranksplit._utils.typing import Array, Entries
from ranksplit.io.frames.calibration import get_frame_rate, make_tiff_options, read_calibration
from ranksplit.io.frames.npy import write_npy
from ranksplit.io.frames.source import DecodedFrame, FrameSource, FrameWriter
from ranksplit.io.lazy import LazyArray
from ranksplit.io.pixels import TiffSamples
from ranksplit.io.validation import (
    MAX_FRAME_PIXELS,
    MissingFramesError,
    check_pixel_count,
    wrap_read_errors,
    wrap_tiff_errors,
)

_TIME_AXES = "TIQZ"  # in order of preference: time, two codes for an unnamed axis, depth
_MAX_CHANNELS = 4
_MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**26  # reserves space for the page headers


def open_stacks(path: Path) -> dict[str, tuple[Entries, dict[str, Any]]]:
    """Return the lazily read frames and the calibration of each series, channel and slice."""
    stacks = {}
    with wrap_tiff_errors(path), tifffile.TiffFile(path, omexml=_read_companion(path)) as file:
        series = _map_series(file)
        for number, (index, data, axes) in enumerate(series, 1):
            if not (time_axis := _select_time_axis(data.shape, axes)):
                continue
            calibration = read_calibration(file, index, time_axis)
            samples = TiffSamples(file.series[index].keyframe)
            for labels, stack in _iter_stacks(np.asarray(data), axes, time_axis, samples):
                name = "-".join([f"series{number}"] * (len(series) > 1) + labels)
                stacks[name] = stack, calibration
        if not stacks:
            raise ValueError("it is a single image, not a stack of frames")
    return stacks


def read_tiff(path: Path) -> list[FrameSource]:
    """Return one source per stack."""
    sources = []
    with wrap_read_errors(path):
        for name, (stack, calibration) in open_stacks(path).items():
            count, rate = stack.shape[0], get_frame_rate(calibration)
            times = calibration["times"] or np.arange(count) * float(1 / rate)
            read = partial(_iter_frames, stack, times)
            sources.append(FrameSource(read, count, rate, True, "tiff", name, calibration))
    return sources


def _iter_frames(stack: Entries, times: Iterable[float]) -> Iterator[DecodedFrame]:
    native_dtype = stack.dtype.newbyteorder("=")  # ImageJ writes big-endian files
    for index, time in enumerate(times):
        yield DecodedFrame(np.asarray(stack[index], native_dtype), index, float(time))


def _read_companion(path: Path) -> str | None:
    """Return the OME-XML of a `BinaryOnly` file, without which its pages have no known order."""
    with tifffile.TiffFile(path) as file:
        xml = file.ome_metadata
    link = xml and tifffile.xml2dict(xml)["OME"].get("BinaryOnly")
    if not link:
        return None
    companion = path.with_name(Path(str(link["MetadataFile"])).name)
    if not companion.is_file():
        raise ValueError(f"its OME metadata is in {companion.name}, which is not beside it")
    if companion.suffix.lower() in (".ome", ".xml"):
        return companion.read_text("utf-8")
    with tifffile.TiffFile(companion) as file:
        return file.ome_metadata


def _map_series(file: tifffile.TiffFile) -> list[tuple[int, Array, str]]:
    """Return (index, data, axes) per series. Compressed data is decoded to a temporary file."""
    stacks = [(i, series) for i, series in enumerate(file.series) if set(series.axes) - set("YXS")]
    if not stacks and len(file.pages) > 1:  # pages that were appended one by one
        page = file.pages.first
        _check_size(page, len(file.pages) * page.nbytes)
        return [(0, file.asarray(key=slice(None), out="memmap"), "I" + page.axes)]
    for _, series in stacks:
        _check_size(series.keyframe, series.nbytes if series.dataoffset is None else 0)
        _check_missing_pages(series)
    return [(i, series.asarray(out="memmap"), series.axes) for i, series in stacks]


def _check_missing_pages(series: tifffile.TiffPageSeries) -> None:
    """Reject a series with missing pages, which tifffile would fill with zeros."""
    if series.dataoffset is not None:  # contiguous, so complete; iterating would parse every page
        return
    if missing_count := sum(page is None for page in series):
        raise MissingFramesError(f"{missing_count} of its {len(series)} frames are missing")


def _check_size(page: tifffile.TiffPage, decoded_bytes: int) -> None:
    """Check the free space first: writing to a memory map on a full disk kills the process."""
    check_pixel_count(page.imagewidth, page.imagelength, MAX_FRAME_PIXELS)
    if decoded_bytes and decoded_bytes > shutil.disk_usage(tempfile.gettempdir()).free:
        raise ValueError(
            f"it decompresses to {decoded_bytes / 2**30:,.1f} GiB, more than is free in "
            f"{tempfile.gettempdir()}; set TMPDIR to a directory with more space"
        )


def _select_time_axis(shape: tuple[int, ...], axes: str) -> str | None:
    # More channels than this are a spectrum, or tifffile's default for an unnamed axis.
    has_spectrum = "C" in axes and shape[axes.index("C")] > _MAX_CHANNELS
    return next((axis for axis in _TIME_AXES + "C" * has_spectrum if axis in axes), None)


def _iter_stacks(
    data: Array, axes: str, time_axis: str, samples: TiffSamples
) -> Iterator[tuple[list[str], Entries]]:
    """Yield each (frames, H, W[, 3]) stack of `data`, with index labels such as "c2"."""
    if not samples.is_supported:
        name = tifffile.PHOTOMETRIC(samples.photometric).name
        raise ValueError(f"its color model, {name}, is not supported; convert it to RGB")
    if "S" not in axes:
        data, axes = data[..., None], axes + "S"
    stack_axes = [axes.index(axis) for axis in time_axis + "YXS"]
    other_axes = [axis for axis in range(len(axes)) if axis not in stack_axes]
    data = data.transpose(other_axes + stack_axes)
    for index in np.ndindex(data.shape[: len(other_axes)]):
        labels = [f"{axes[a].lower()}{i + 1}" for a, i in zip(other_axes, index, strict=True)]
        stack = samples.orientation.apply(data[index], axis=1)
        if stack.shape[3] == 3 and samples.band_indices == [1, 2]:  # three bands, as one image
            yield labels, stack
            continue
        color_label = "rgb" if samples.color_count > 1 else "s1"
        colors = _convert_lazily(stack[..., : samples.color_count], samples)
        yield labels + [color_label] * bool(samples.band_indices), colors
        for band in samples.band_indices:
            yield [*labels, f"s{band + 1}"], stack[..., band]


def _convert_lazily(stack: Array, samples: TiffSamples) -> Entries:
    def read(rows: slice) -> Array:
        colors = samples.convert_colors(stack[rows])
        return colors[..., 0] if colors.shape[3] == 1 else colors

    first = read(slice(1))
    if np.may_share_memory(first, stack):  # nothing to convert, so keep the memory map
        return read(slice(None))
    return LazyArray((len(stack), *first.shape[1:]), first.dtype, read)


@contextmanager
def write_tiff(path: Path, source: FrameSource) -> Iterator[FrameWriter]:
    """Spool the frames to a `.npy` file first, because the header needs the frame count."""
    spool_path, frame_indices = path.with_suffix(".npy"), []

    def write(image: Array, frame: DecodedFrame) -> None:
        frame_indices.append(frame.frame_index)
        write_spool(image, frame)

    with write_npy(spool_path, source) as write_spool:
        yield write
    frames = np.load(spool_path, mmap_mode="r")
    is_bigtiff = frames.nbytes > _MAX_CLASSIC_TIFF_BYTES
    # ImageJ's dialect has no BigTIFF and no alpha, and color only in 8 bits.
    has_alpha = frames.shape[3:] == (4,)
    imagej_dtypes = "B" if frames.ndim == 4 else "BHhf"
    fits_imagej = not is_bigtiff and not has_alpha and frames.dtype.char in imagej_dtypes
    tifffile.imwrite(
        path,
        frames,
        bigtiff=is_bigtiff,
        photometric="rgb" if frames.shape[3:] in ((3,), (4,)) else "minisblack",
        extrasamples=["unassalpha"] if has_alpha else None,
        **make_tiff_options(source.calibration, frames, frame_indices, fits_imagej),
    )
    del frames
    spool_path.unlink()
