"""Online update of a background subspace, one frame at a time."""

from dataclasses import replace

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.video.boundaries import classify_regions
from ranksplit.video.filters import dilate_image
from ranksplit.video.learning import MAX_RANK
from ranksplit.video.masks import detect_changes
from ranksplit.video.noise import NOISE_QUANTILE, apply_noise_floor
from ranksplit.video.subspace import ILLUMINATION_RANK, BackgroundSubspace, FrameFit, sample_indices

_GRAM_SAMPLE_COUNT = 2000
_MIN_STALE_AGE = 2  # updates for which a stale region must persist before it is replaced


def update_subspace(
    subspace: BackgroundSubspace, fit: FrameFit, ages: Array, rate: float, max_age: float
) -> BackgroundSubspace:
    """Move `subspace` towards the frame of `fit` by the learning rate `rate`.

    `ages` (h, w) counts the consecutive updates in which each pixel was occluded, and is updated in
    place. An object older than `max_age` is absorbed into the background.
    """
    changes = detect_changes(fit.planes, fit.background, fit.tolerance)
    occluded = dilate_image(changes, 2)
    ages += 1
    ages *= occluded
    _, stale, _ = classify_regions(changes, fit.planes, fit.background)
    replaced = (dilate_image(stale, 2) & (ages >= _MIN_STALE_AGE)) | (ages > max_age)

    gain = max(fit.coefficients[0], 0.25)
    residual = fit.planes - fit.background
    # Stochastic gradient descent on the quantile loss. Occluded pixels have a reduced step size
    # rather than none, or a dynamic background that is misclassified would never be learned.
    step_size = np.where(occluded, np.float32(rate / 8), np.float32(rate))
    direction = (np.abs(residual) > subspace.noise) - np.float32(1 - NOISE_QUANTILE)
    noise = apply_noise_floor(subspace.noise * (1 + step_size * direction))

    limit = 3 * subspace.noise
    innovation = np.maximum(np.minimum(residual, limit), -limit) * (~occluded / np.float32(gain))
    center = subspace.center + np.float32(rate) * innovation
    components = _update_components(
        subspace.basis[ILLUMINATION_RANK:], fit.coefficients[ILLUMINATION_RANK:], innovation, rate
    )
    if replaced.any():
        np.copyto(center, subspace.center + residual / gain, where=replaced)
    updated = BackgroundSubspace.from_center(center, noise, components)
    return replace(updated, lowpass_noise=subspace.lowpass_noise)


def _update_components(
    components: Array, coefficients: Array, innovation: Array, rate: float
) -> Array:
    """Incremental SVD with exponential forgetting."""
    rows = components.reshape(len(components), innovation.size)
    rank, frame_weight = len(rows), rate / 4
    mixing = np.eye(rank + 1, dtype=np.float32) * np.float32(np.sqrt(1 - frame_weight))
    mixing[rank] = np.sqrt(frame_weight) * np.append(coefficients, 1)
    indices = sample_indices(innovation.size, _GRAM_SAMPLE_COUNT)
    sample = mixing @ np.vstack([rows.take(indices, axis=1), innovation.take(indices)])
    transform = np.linalg.eigh(sample @ sample.T)[1][:, ::-1][:, :MAX_RANK].T @ mixing
    updated: Array = transform @ np.vstack([rows, innovation.ravel()])
    return updated.reshape(-1, *innovation.shape)
