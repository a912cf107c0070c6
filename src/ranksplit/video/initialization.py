"""A first estimate of the background: a median that objects do not enter, even if they stay."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.backends.pool import ThreadPool
from ranksplit.linalg.warping import double_image, halve_image
from ranksplit.video.bands import compute_temporal_median
from ranksplit.video.boundaries import classify_regions
from ranksplit.video.filters import (
    apply_binomial_filter,
    dilate_image,
)
from ranksplit.video.masks import detect_changes
from ranksplit.video.noise import apply_noise_floor
from ranksplit.video.subspace import BackgroundSubspace

OCCLUDED_WEIGHT = np.float32(1e-3)  # matters only for a pixel that is never visible
# A region can be misclassified, so one frame must not decide the median.
_MAX_WEIGHT, _CERTAIN_WEIGHT = 4, 12
_MATCH_DISTANCE, _MAX_WEIGHT_RATIO = 2.0, 32


def normalize_exposure(frames: Array, valid: Array, pool: ThreadPool) -> None:
    """Compensate each frame's gain and offset, in place."""
    subset = slice(None, None, max(1, len(frames) // 12))
    center = compute_temporal_median(frames[subset], valid[subset] + OCCLUDED_WEIGHT, pool)
    subspace = BackgroundSubspace.from_center(center, apply_noise_floor(np.zeros_like(center)))

    def normalize_frame(frame: Array) -> None:
        gain, offset = subspace.fit_background(frame)[0]
        if gain > 0.1:
            frame[0] -= offset * subspace.basis[1, 0]
            frame /= gain

    list(pool.map(normalize_frame, frames))


def _weigh_recurrence(frames: Array, pool: ThreadPool) -> Array:
    """High where another frame matches closely, as background does and a moving crowd does not."""
    halves = np.stack(list(pool.map(halve_image, frames)))
    distances = _find_nearest_distances(halves)
    weights = np.clip(
        ((distances.min(axis=0) + _MATCH_DISTANCE) / (distances + _MATCH_DISTANCE)) ** 2,
        1 / _MAX_WEIGHT_RATIO,
        1,
    )
    return double_image(double_image(weights, *halves.shape[2:]), *frames.shape[2:])


@kernel
def _find_nearest_distances(frames: Array) -> Array:
    """For each frame, at half resolution, the local color distance to the second nearest frame."""
    frame_count, channel_count, height, width = frames.shape
    shape = (frame_count, ((height + 1) // 2) * ((width + 1) // 2))
    nearest, second = np.full(shape, np.float32(1e3)), np.full(shape, np.float32(1e3))
    distance = np.empty(height * width, np.float32)
    for i in range(frame_count):
        for j in range(i):
            distance.fill(0)
            for channel in range(channel_count):
                a, b = frames[i, channel].ravel(), frames[j, channel].ravel()
                for k in range(distance.size):
                    distance[k] += abs(a[k] - b[k])
            local = apply_binomial_filter(
                halve_image(distance.reshape(1, height, width))[0]
            ).ravel()
            for index in (i, j):
                low, high = nearest[index], second[index]
                for k in range(local.size):
                    larger = local[k] if local[k] > low[k] else low[k]
                    low[k] = local[k] if local[k] < low[k] else low[k]
                    high[k] = larger if larger < high[k] else high[k]
    return second.reshape(frame_count, (height + 1) // 2, -1)


def compute_initial_background(
    frames: Array, valid: Array, pool: ThreadPool
) -> tuple[Array, Array]:
    """The median and its weights, which grow where a frame shows the area behind an object."""
    noise = 2 * apply_noise_floor(np.zeros_like(frames[0]))
    prior = _weigh_recurrence(frames, pool)
    prior *= valid + OCCLUDED_WEIGHT
    weights, is_certain = np.ones_like(prior), np.zeros_like(valid)
    median = compute_temporal_median(frames, prior, pool)

    def update_weights(index: int) -> None:
        mask = detect_changes(frames[index], median, noise) & valid[index]
        classes = classify_regions(mask, frames[index], median)
        objects, stale, certain = (dilate_image(regions, 1) for regions in classes)
        weight = weights[index]
        np.maximum(0.3 * weight, 1 / _MAX_WEIGHT, out=weight, where=objects)
        np.minimum(3 * weight, _MAX_WEIGHT, out=weight, where=stale)
        is_certain[index] |= certain
        weight[is_certain[index]] = _CERTAIN_WEIGHT

    for _ in range(3):
        list(pool.map(update_weights, range(len(frames))))
        median = compute_temporal_median(frames, weights * prior, pool)
    return median, weights * prior
