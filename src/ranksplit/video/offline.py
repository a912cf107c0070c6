"""Noncausal separation: with the model of a scene, or by decomposing a window of frames."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, chain, islice

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import ThreadPool
from ranksplit.decomposition import decompose
from ranksplit.decomposition.registry import get_method
from ranksplit.io.frames.source import DecodedFrame
from ranksplit.video.camera import BLOCK_LENGTH
from ranksplit.video.filters import compute_temporal_quantile
from ranksplit.video.fixed import separate_frame
from ranksplit.video.frame import Frame, Lesson, Separation
from ranksplit.video.masks import MASK_THRESHOLD, find_visible_background, segment_foreground
from ranksplit.video.model import BackgroundModel
from ranksplit.video.noise import MEDIAN_TO_NOISE, estimate_lowpass_noise, smooth_noise
from ranksplit.video.planes import Downsampler
from ranksplit.video.registration import IDENTITY
from ranksplit.video.traveling import TravelingSeparator
from ranksplit.video.upsampling import Upsampler, upsample_mask
from ranksplit.video.validation import SeparationOptions

_TASK_PIXELS = 600_000  # amortizes the overhead of submitting a task to the pool
_DETAIL_FRAME_COUNT = 16


def separate_scene(
    model: BackgroundModel,
    frames: Iterator[DecodedFrame],
    options: SeparationOptions,
    pool: ThreadPool,
) -> Iterator[Frame]:
    """Fit each of `frames` to `model`."""
    height, width = model.canvas.downsampler.frame_shape[:2]
    batches = batched(frames, max(1, _TASK_PIXELS // (height * width)))
    process_frame = partial(_separate_frame, model, options)
    for results in pool.map(lambda batch: list(map(process_frame, batch)), batches):
        yield from results


def _separate_frame(
    model: BackgroundModel, options: SeparationOptions, frame: DecodedFrame
) -> Frame:
    separation, _ = separate_frame(frame.image, model.subspace, model.canvas, options.sensitivity)
    return _make_frame(frame, separation, options, model.lesson)


def separate_travel(
    frames: Iterator[DecodedFrame], options: SeparationOptions, pool: ThreadPool
) -> Iterator[Frame]:
    """Separate the `frames` of a traveling camera."""
    leading, trailing = tee_iterator(frames)
    images: Iterator[Array] = (frame.image for frame in leading)
    first_images = list(islice(images, BLOCK_LENGTH))
    separator = TravelingSeparator(first_images, options.sensitivity)
    images = chain(iter(first_images), images)
    del first_images
    for separation in separator.separate_frames(images, pool):
        yield _make_frame(next(trailing), separation, options, None)


def tee_iterator[T](items: Iterator[T]) -> tuple[Iterator[T], Iterator[T]]:
    """A leading and a trailing iterator. `itertools.tee` would retain up to 57 more items."""
    buffer: deque[T] = deque()

    def read_ahead() -> Iterator[T]:
        for item in items:
            buffer.append(item)
            yield item

    return read_ahead(), iter(buffer.popleft, None)


def _make_frame(
    frame: DecodedFrame, separation: Separation, options: SeparationOptions, lesson: Lesson | None
) -> Frame:
    mask, background_as = options.apply_roi(separation.mask), separation.background_as
    return Frame(frame.frame_index, frame.time, frame.image, mask, background_as, lesson)


def separate_window(
    frames: Sequence[DecodedFrame], method: str, options: SeparationOptions, pool: ThreadPool
) -> Iterator[Frame]:
    """Decompose `frames` as one matrix, with any `method` of `decompose`."""
    images = [frame.image for frame in frames]
    downsampler = Downsampler.from_frames(images)
    planes = downsampler.convert_frames(images, pool)
    backgrounds, lesson = _compute_backgrounds(planes, method, options.device)
    weights = np.ones_like(planes[:, 0])
    median_residual = compute_temporal_quantile(abs(planes - backgrounds), weights, 0.5)
    noise = smooth_noise(MEDIAN_TO_NOISE * median_residual, len(frames))
    lowpass_noise = estimate_lowpass_noise(
        noise, planes, backgrounds.__getitem__, weights, len(frames), pool
    )
    subset = slice(None, None, max(1, len(frames) // _DETAIL_FRAME_COUNT))
    pairs = zip(planes[subset], backgrounds[subset], strict=True)
    visible = np.stack([find_visible_background(*pair, noise) for pair in pairs])
    center = backgrounds.mean(axis=0)
    upsampler = Upsampler.from_key_frames(
        downsampler, center, images[subset], visible, [IDENTITY] * len(visible)
    )

    def process_frame(index: int) -> Frame:
        frame, background = frames[index], backgrounds[index]
        soft_mask = segment_foreground(
            planes[index], background, noise, options.sensitivity, lowpass_noise
        )
        mask = upsample_mask(soft_mask, downsampler, MASK_THRESHOLD)
        separation = Separation(mask, partial(upsampler.render_background, background))
        return _make_frame(frame, separation, options, lesson)

    return pool.map(process_frame, range(len(frames)))


def _compute_backgrounds(planes: Array, method: str, device: str) -> tuple[Array, Lesson]:
    # The rank that `auto` would estimate is high enough to absorb the objects.
    rank = 1 if method != "auto" and "rank" in get_method(method).options else None
    # As (frames, h, w, channels), for the methods that use spatial neighborhoods.
    result = decompose(np.moveaxis(planes, 1, 3), method, rank=rank, device=device)
    settings = dict(result.settings)
    lesson = Lesson(len(planes), result.rank, result.history, settings, result.converged)
    return np.ascontiguousarray(np.moveaxis(result.low_rank, 3, 1), np.float32), lesson
