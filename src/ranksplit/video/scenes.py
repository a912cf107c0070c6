"""Division of a video into scenes, each with one background model, and their key frames."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.video.camera import BLOCK_LENGTH, MIN_FIXED_LENGTH, is_camera_traveling
from ranksplit.video.sampling import UniformSampler

_MAX_KEY_FRAMES, _MIN_KEY_FRAMES, _KEY_FRAME_INTERVAL = 48, 24, 10
_MAX_KEY_FRAME_BYTES = 300 * 2**20
_MIN_SCENE_LENGTH = 8
_THUMBNAIL_SIZE = 24
_MIN_CUT_FRACTION, _MIN_CUT_MARGIN = 0.5, 0.25  # of pixels changed; margin over adjacent frames


@dataclass(frozen=True)
class Scene:
    """Consecutive frames of one view, or of a traveling camera, which has no `key_frames`."""

    frame_count: int
    key_frames: Sequence[Array] = ()


class KeyFrameSampler(UniformSampler[Array]):
    """Evenly spaced frames of a scene of any length."""

    def add_frame(self, frame: Array) -> None:
        capacity = max(12, min(2 * _MAX_KEY_FRAMES, _MAX_KEY_FRAME_BYTES // frame.nbytes))
        self.offer(frame.copy, capacity)  # a camera may reuse its buffer

    def select_key_frames(self) -> list[Array]:
        count = max(self.offered_count // _KEY_FRAME_INTERVAL, _MIN_KEY_FRAMES)
        return self.select_items(min(count, _MAX_KEY_FRAMES))


def split_scenes(
    frames: Iterable[Array], max_length: int, detect_travel: bool = True
) -> Iterator[Scene]:
    """Yield scenes that end at a cut, when the camera travels, or after `max_length` frames."""
    sampler = KeyFrameSampler()
    inherited: list[Array] = []
    follows_travel = False

    def close_scene(is_beside_travel: bool) -> Scene:
        nonlocal sampler
        closed, sampler = sampler, KeyFrameSampler()
        if is_beside_travel and closed.offered_count < MIN_FIXED_LENGTH:
            return Scene(closed.offered_count)
        return Scene(closed.offered_count, inherited + closed.select_key_frames())

    for block, is_traveling in _detect_travel(
        _detect_cuts(frames), min(BLOCK_LENGTH, max_length), detect_travel
    ):
        if is_traveling:
            if sampler.offered_count:
                yield close_scene(True)
            yield Scene(len(block))
            inherited, follows_travel = [], True
            continue
        for frame, is_cut in block:
            length = sampler.offered_count
            if length == max_length or (
                is_cut and length and (inherited or length >= _MIN_SCENE_LENGTH)
            ):
                scene = close_scene(follows_travel)
                # Without a cut, a few earlier key frames show the background behind new objects.
                inherited, follows_travel = [] if is_cut else list(scene.key_frames[::4]), False
                yield scene
                del scene
            sampler.add_frame(frame)
    if sampler.offered_count:
        yield close_scene(follows_travel)


def _detect_travel(
    items: Iterator[tuple[Array, bool]], block_length: int, is_enabled: bool
) -> Iterator[tuple[Sequence[tuple[Array, bool]], bool]]:
    """Yield blocks of `items`, and whether the camera travels in each."""
    recent: deque[Array] = deque(maxlen=BLOCK_LENGTH + 1)
    for block in batched(items, block_length):
        recent.extend(frame for frame, _ in block)
        yield block, is_enabled and is_camera_traveling(recent)


def _detect_cuts(frames: Iterable[Array]) -> Iterator[tuple[Array, bool]]:
    """Yield each frame and whether it follows a cut: an isolated change, unlike jitter or flash."""
    pending: deque[Array] = deque()
    changes = deque([0.0] * 4, maxlen=4)
    previous = None
    for frame in frames:
        thumbnail = _make_thumbnail(frame)
        changes.append(0.0 if previous is None else _measure_change(previous, thumbnail))
        previous = thumbnail
        pending.append(frame)
        if len(pending) == 3:
            before, change, *after = changes
            is_cut = change > _MIN_CUT_FRACTION and max(before, *after) < change - _MIN_CUT_MARGIN
            yield pending.popleft(), is_cut
    for frame in pending:
        yield frame, False


def _make_thumbnail(frame: Array) -> Array:
    row_step, column_step = (math.ceil(side / _THUMBNAIL_SIZE) for side in frame.shape[:2])
    return frame[::row_step, ::column_step].astype(float).ravel()


def _measure_change(first: Array, second: Array) -> float:
    """The fraction of values that differ, with or without standardization, whichever is smaller.

    Standardization cancels global illumination, but lets one bright object change every value.
    """
    pair = np.stack([first, second])
    centered = pair - pair.mean(axis=1, keepdims=True)
    scales = np.abs(centered).mean(axis=1, keepdims=True)
    scales[scales == 0] = 1
    differences = np.diff([centered / scales, pair / scales.min()], axis=1)
    return float((np.abs(differences) > 0.3).mean(axis=(1, 2)).min())
