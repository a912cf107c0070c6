"""Read a video and its ground-truth masks, subsample them, and compare methods."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from ranksplit._utils.typing import Array, Progress
from ranksplit.comparison.options import CompareOptions
from ranksplit.comparison.subsampling import DEFAULT_FRAME_COUNT, sample_clip
from ranksplit.comparison.trials import Comparison
from ranksplit.comparison.video import compare_video
from ranksplit.io.data_files import read_dataset
from ranksplit.io.dataset import ReadOptions
from ranksplit.io.frames import open_frame_sources
from ranksplit.io.frames.annotations import find_ground_truth_files, read_labels
from ranksplit.io.frames.source import FrameSource
from ranksplit.io.frames.transforms import FramePosition, downscale_image


def compare_video_file(
    path: Path, options: CompareOptions, progress: Progress | None
) -> tuple[Comparison, list[str]]:
    """Return the comparison, and notes on how the input was subsampled."""
    source = _open_frame_source(path, options.read_options.variable)
    readers = _make_label_readers(options.truth, source) if options.truth else {}
    start, end = (FramePosition.parse(x) if x else None for x in (options.start, options.end))
    max_frames = options.frames or DEFAULT_FRAME_COUNT
    clip = sample_clip(source, readers, max_frames, options.scale, start, end)
    frame_count, original_size = len(clip.frames), _format_size(clip.original_shape)
    truth = {}
    for position, frame_index in enumerate(clip.frame_indices):
        if frame_index in readers:
            if (shape := readers[frame_index](1.0).shape) != clip.original_shape[:2]:
                raise ValueError(
                    f"`truth` is {_format_size(shape)}, but the frames are {original_size}"
                )
            truth[position] = readers[frame_index](clip.scale)
    span = f"from {clip.frame_indices[0]} to {clip.frame_indices[-1]}"
    if options.truth and not truth:
        raise ValueError(f"{options.truth} labels none of the frames {span}")
    notes = []
    if not clip.is_complete:
        notes.append(
            f"Only {frame_count} frames were used, spread {span}; see --frames, --start and --end."
        )
    if clip.scale < 1:
        size = _format_size(clip.frames.shape[1:])
        notes.append(f"Frames were downscaled from {original_size} to {size}; see --scale.")
    if truth:
        notes.append(f"{len(truth)} of the {frame_count} frames have labels and are scored.")
    frames = options.noise.on_pixels(clip.frames) if options.noise else clip.frames
    return compare_video(frames, options.methods, truth=truth, progress=progress), notes


def _open_frame_source(path: Path, stack_name: str | None) -> FrameSource:
    sources = {source.stack_name: source for source in open_frame_sources(str(path))}
    if stack_name is None and len(sources) == 1:
        return sources.popitem()[1]
    if stack_name not in sources:
        names = ", ".join(sources) or "one unnamed series"
        raise ValueError(f"{path} contains {names}; `variable` selects one of several")
    return sources[stack_name]


def _make_label_readers(truth: Path, source: FrameSource) -> dict[int, Callable[[float], Array]]:
    """Map the index of each labeled frame to a function that reads its labels at a scale."""
    if truth.is_dir():
        paths = find_ground_truth_files(truth, source)
        return {index: partial(read_labels, path) for index, path in paths.items()}
    if truth.suffix.lower() != ".npy":
        raise ValueError(f"`truth={truth}`: expected a directory of masks or a .npy stack")
    masks = read_dataset(truth, ReadOptions()).values
    if masks.ndim != 3:
        raise ValueError(f"{truth} has shape {masks.shape}; expected (frames, H, W)")
    return {index: partial(_downscale_mask, mask) for index, mask in enumerate(masks)}


def _downscale_mask(mask: Array, scale: float) -> Array:
    return downscale_image(mask.astype(np.uint8), scale, Image.Resampling.NEAREST)


def _format_size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]} x {shape[0]}"
