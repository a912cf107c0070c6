"""The entry points `separate`, `fit` and `estimate_background`."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby, islice

from numpy.typing import ArrayLike

from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Array, Progress
from ranksplit.backends.pool import open_thread_pool
from ranksplit.io.frames import open_frame_sources
from ranksplit.io.frames.source import FrameSource
from ranksplit.video.frame import Frame
from ranksplit.video.live import BackgroundSubtractor
from ranksplit.video.model import BackgroundModel, learn_model
from ranksplit.video.offline import separate_scene, separate_travel, separate_window, tee_iterator
from ranksplit.video.planes import Downsampler
from ranksplit.video.scenes import split_scenes
from ranksplit.video.still_image import compute_still_image
from ranksplit.video.validation import SeparationOptions, read_validated_frames

_MAX_SCENE_LENGTH = 3000
_MAX_LOOKAHEAD_FRAMES, _MAX_LOOKAHEAD_BYTES = 1000, 400 * 2**20
_MAX_WINDOW_ENTRIES = 2**25

type Source = str | os.PathLike[str] | FrameSource | Iterable[ArrayLike]


def separate(
    source: Source,
    *,
    method: str | None = None,
    live: bool = False,
    model: BackgroundModel | None = None,
    sensitivity: float = 1.0,
    roi: ArrayLike | None = None,
    device: str | None = None,
    progress: Progress | bool | None = None,
) -> Iterator[Frame]:
    """Split each frame of a video into background and foreground, and mask the moving objects.

    A low-rank background is learned from key frames of each scene, and every frame is fitted to it
    robustly. Camera shake is registered. While the camera travels, each frame is compared with its
    neighbors instead. Memory use does not grow with the length of the video.

    Parameters
    ----------
    source : path, array or iterable
        A video file, a directory of images, a TIFF stack or a `.npy` file; an array or tensor
        (frames, H, W) or (frames, H, W, 3) of any real dtype; or an iterable of frames, which is
        read at most 1000 frames or 400 MB ahead.
    method : str, optional
        Compute the background with this method of `decompose`, on windows of frames.
    live : bool
        Use only past frames, as `BackgroundSubtractor` does, with no lookahead.
    model : BackgroundModel, optional
        Use this background, from `fit` or `ranksplit.load`, instead of learning one from `source`.
    sensitivity : float
        2 detects objects of half the default contrast; 0.5 requires twice the contrast.
    roi : bool array (H, W), optional
        The region of interest. The mask is False outside it.
    device : str, optional
        `cuda` or `cuda:1` runs each `decompose` call on that GPU. That is most of the run time with
        `method`, and very little without it. Results are NumPy arrays.
    progress : bool or callable, optional
        True for a progress bar on a terminal, or a callback that takes the number of frames
        processed and the expected total (None if unknown).

    Yields
    ------
    Frame
        With `image`, `background`, `foreground` and `mask`.

    Examples
    --------
    >>> import numpy as np
    >>> clip = np.full((20, 48, 64), 80, np.uint8)
    >>> clip[7, 10:30, 20:40] = 200
    >>> [frame.index for frame in separate(clip) if frame.mask.any()]
    [7]
    """
    options = SeparationOptions(sensitivity, roi, method, str(device or "cpu"))
    if live and method:
        raise ValueError(f"method={method!r} requires a batch of frames, so it cannot run live")
    if model is not None and not isinstance(model, BackgroundModel):
        raise TypeError(f"model is a {type(model).__name__}; expected one from video.fit or load")
    if model and (live or method):
        raise ValueError("model cannot be combined with live or method")
    if options.device != "cpu" and (live or model):
        raise ValueError(f"live and model run on the CPU only, but device={options.device!r}")
    source = _open_source(source)
    if model:
        frames = _separate_with_model(source, model, options)
    else:
        frames = (_separate_live if live else _separate_with_lookahead)(source, options)
    duration = float(1 / source.frame_rate)
    frames = _report_progress(frames, source, progress, "separating")
    return (replace(frame, duration=duration) for frame in frames)


def fit(source: Source) -> BackgroundModel:
    """Learn the background of a fixed camera, for `separate` to apply to other videos.

    Parameters
    ----------
    source : path, array or iterable
        As for `separate`, and read to its end. If it has cuts or pans, the longest scene of
        one view is used.

    Returns
    -------
    BackgroundModel

    Examples
    --------
    >>> import numpy as np
    >>> model = fit(np.full((20, 48, 64), 80, np.uint8))
    >>> later = np.full((1, 48, 64), 80, np.uint8)
    >>> later[0, 10:30, 20:40] = 200
    >>> bool(next(separate(later, model=model)).mask[20, 30])
    True
    """
    images = (frame.image for frame in read_validated_frames(_open_source(source)))
    scenes = (scene for scene in split_scenes(images, sys.maxsize) if scene.key_frames)
    longest_scene = max(scenes, key=lambda scene: scene.frame_count, default=None)
    if longest_scene is None:
        raise ValueError(
            "the camera travels throughout source, so there is no one view to learn; "
            "separate it without a model"
        )
    with open_thread_pool() as pool:
        return learn_model(longest_scene.key_frames, longest_scene.frame_count, pool)


def estimate_background(source: Source, *, progress: Progress | bool | None = None) -> Array:
    """Compute one still image of a view, without the objects that move in it.

    The images are registered to the first, so they may be hand-held photographs. Each pixel is the
    mean of the images in which it shows the background, at their typical exposure.

    Parameters
    ----------
    source : path, array or iterable
        A video, or photographs of one size, as for `separate`. If a video has cuts, the longest
        scene is used. Images that share too little of the first one's view are ignored.
    progress : bool or callable, optional
        As for `separate`; it counts the frames that have been read.

    Returns
    -------
    array (H, W[, 3])
        In the coordinates of the first image, and in its dtype.

    Examples
    --------
    >>> import numpy as np
    >>> photographs = np.full((3, 48, 64), 80, np.uint8)
    >>> photographs[0, 10:30, 20:40] = 200
    >>> int(estimate_background(photographs).max())
    80
    """
    source = _open_source(source)
    frames = _report_progress(read_validated_frames(source), source, progress, "reading")
    scenes = split_scenes((frame.image for frame in frames), sys.maxsize, detect_travel=False)
    scene = max(scenes, key=lambda scene: scene.frame_count)
    with open_thread_pool() as pool:
        return compute_still_image(scene.key_frames, scene.frame_count, pool)


def _open_source(source: Source) -> FrameSource:
    if isinstance(source, FrameSource):
        return source
    if not isinstance(source, str | os.PathLike):
        return FrameSource.from_frames(source)
    first, *others = open_frame_sources(os.fspath(source))
    if others:
        raise ValueError(
            f"{source} contains {len(others) + 1} series or channels; pass one of them as an "
            "array, or use the command 'ranksplit video', which processes each"
        )
    return first


def _separate_live(source: FrameSource, options: SeparationOptions) -> Iterator[Frame]:
    subtractor = BackgroundSubtractor(sensitivity=options.sensitivity, roi=options.roi)
    for frame in read_validated_frames(source):
        yield Frame(frame.frame_index, frame.time, frame.image, *subtractor.step(frame.image))


def _separate_with_model(
    source: FrameSource, model: BackgroundModel, options: SeparationOptions
) -> Iterator[Frame]:
    frames = read_validated_frames(source)
    first = next(frames)
    model.check(first.image)
    with open_thread_pool() as pool:
        yield from separate_scene(model, chain([first], frames), options, pool)


def _separate_with_lookahead(source: FrameSource, options: SeparationOptions) -> Iterator[Frame]:
    """`lookahead` reads one scene ahead of `frames`; only a nonrepeatable source is buffered."""
    lookahead = read_validated_frames(source)
    first = next(lookahead)
    options.apply_roi(first.image.reshape(*first.image.shape[:2], -1)[..., 0])  # fail early
    lookahead, max_length = chain([first], lookahead), _MAX_SCENE_LENGTH
    if options.method or not source.is_repeatable:
        max_length = max(2, min(_MAX_LOOKAHEAD_FRAMES, _MAX_LOOKAHEAD_BYTES // first.image.nbytes))
    if options.method:
        entry_count = math.prod(Downsampler.from_frames([first.image]).planes_shape)
        max_length = min(max_length, _MAX_WINDOW_ENTRIES // entry_count)
        if total := source.frame_count:  # equal windows, so that the last is not too short
            max_length = min(max_length, math.ceil(total / math.ceil(total / max_length)))
    if source.is_repeatable:
        frames = read_validated_frames(source)
    else:
        lookahead, frames = tee_iterator(lookahead)
    with open_thread_pool() as pool:
        images = (frame.image for frame in lookahead)
        scenes = split_scenes(images, max_length, detect_travel=not options.method)
        for is_traveling, group in groupby(scenes, lambda scene: not scene.key_frames):
            if is_traveling:
                runs = (islice(frames, scene.frame_count) for scene in group)
                yield from separate_travel(chain.from_iterable(runs), options, pool)
                continue
            for scene in group:
                scene_frames = islice(frames, scene.frame_count)
                if options.method:
                    yield from separate_window(list(scene_frames), options.method, options, pool)
                else:
                    model = learn_model(scene.key_frames, scene.frame_count, pool, options.device)
                    yield from separate_scene(model, scene_frames, options, pool)
                    del model
                del scene  # frees its key frames before the next scene's are sampled


def _report_progress[T](
    frames: Iterator[T], source: FrameSource, progress: Progress | bool | None, label: str
) -> Iterator[T]:
    total = source.frame_count
    with open_progress(progress, label) as report_progress:
        for count, frame in enumerate(frames, 1):
            report_progress(count, total and max(total, count))
            yield frame
