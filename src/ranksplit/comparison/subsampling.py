"""Subsamples of large inputs, small enough to run a dozen methods on."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.decomposition import METHODS
from ranksplit.io.frames.source import DecodedFrame, FrameSource
from ranksplit.io.frames.transforms import FramePosition, check_scale, downscale_image, trim_source
from ranksplit.plotting.sampling import compute_stride
from ranksplit.video.sampling import UniformSampler, select_evenly_spaced
from ranksplit.video.validation import read_validated_frames

DEFAULT_FRAME_COUNT = 60
_DEFAULT_SPAN_FRAMES = 1000
_DEFAULT_FRAME_PIXELS = 160 * 120

_IMAGE_COST_BUDGET = 200_000  # pixel values times methods
_UNBATCHED_COST = 10  # relative cost of a method that solves one patch group at a time
_MIN_CROP_SIDE = 32

_MAX_SHORT_SIDE = 300
_MAX_ENTRIES = 1_000_000


@dataclass(frozen=True)
class Clip:
    """Frames sampled from a source and downscaled by `scale`."""

    frames: Array
    frame_indices: list[int]
    scale: float
    original_shape: tuple[int, ...]
    is_complete: bool
    """Whether the clip contains every frame of the source."""


def sample_clip(
    source: FrameSource,
    labeled_indices: Collection[int] = (),
    max_frames: int = DEFAULT_FRAME_COUNT,
    scale: float | None = None,
    start: FramePosition | None = None,
    end: FramePosition | None = None,
) -> Clip:
    """Sample frames evenly from `start` to `end`, up to three quarters from `labeled_indices`.

    The default span is 1000 frames that begin shortly before the first label, where the scene is
    often empty. The default `scale` gives about 160 x 120 pixels.
    """
    if scale is not None:
        check_scale(scale)
    if labeled_indices and not (start or end):
        first_index = min(
            min(labeled_indices) - _DEFAULT_SPAN_FRAMES // 4,
            max(labeled_indices) + 1 - _DEFAULT_SPAN_FRAMES,
        )
        start = FramePosition(max(0, first_index), False)
    labeled, unlabeled = UniformSampler[DecodedFrame](), UniformSampler[DecodedFrame]()
    shape, is_truncated = None, bool(end)
    for read_count, frame in enumerate(read_validated_frames(trim_source(source, start, end))):
        if read_count == _DEFAULT_SPAN_FRAMES and not end:
            is_truncated = True
            break
        shape = frame.image.shape
        scale = scale or min(1.0, math.sqrt(_DEFAULT_FRAME_PIXELS / math.prod(shape[:2])))
        sampler = labeled if frame.frame_index in labeled_indices else unlabeled
        sampler.offer(partial(_downscale_frame, frame, scale), 2 * max_frames)
    frames = labeled.select_items(max_frames - min(max_frames // 4, unlabeled.offered_count))
    frames += unlabeled.select_items(max_frames - len(frames))
    frames.sort(key=lambda frame: frame.frame_index)
    if shape is None or scale is None or len(frames) < 2:
        raise ValueError(f"a comparison requires at least 2 frames, got {len(frames)}")
    indices = [frame.frame_index for frame in frames]
    total_count = labeled.offered_count + unlabeled.offered_count
    is_complete = not is_truncated and indices[0] == 0 and len(frames) == total_count
    return Clip(np.stack([frame.image for frame in frames]), indices, scale, shape, is_complete)


def _downscale_frame(frame: DecodedFrame, scale: float) -> DecodedFrame:
    image = downscale_image(frame.image, scale) if scale < 1 else np.array(frame.image)
    return frame._replace(image=image)


def choose_crops(image_count: int, channel_count: int, methods: Sequence[str]) -> tuple[int, int]:
    """Return the number of images to denoise with `methods`, and the side of their crops."""
    cost = sum(
        1 if name == "auto" or METHODS[name].supports_batching else _UNBATCHED_COST
        for name in methods
    )
    pixel_count = _IMAGE_COST_BUDGET // (channel_count * cost)
    # Up to three times the budget is accepted in exchange for more varied images.
    crop_count = min(image_count, max(1, 3 * pixel_count // _MIN_CROP_SIDE**2))
    return crop_count, max(_MIN_CROP_SIDE, math.isqrt(pixel_count // crop_count))


def sample_files(paths: Sequence[Path], max_count: int) -> list[Path]:
    """Return at most `max_count` evenly spaced paths."""
    return [paths[index] for index in select_evenly_spaced(len(paths), max_count)]


def crop_center(image: Array, side: int) -> Array:
    """Return a copy of the center of `image`, at most `side` pixels in each direction."""
    top, left = (max(size - side, 0) // 2 for size in image.shape[:2])
    return image[top : top + side, left : left + side].copy()


def choose_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return a stride per axis that keeps about a million entries, and a short side of 300."""
    height, width = shape[0], math.prod(shape[1:])
    short_stride = compute_stride(min(height, width), _MAX_SHORT_SIDE)
    strides = short_stride, compute_stride(height * width // short_stride, _MAX_ENTRIES)
    row_stride, column_stride = strides if height <= width else strides[::-1]
    return row_stride, *(math.ceil(column_stride ** (1 / (len(shape) - 1))) for _ in shape[1:])
