"""Evidence for foreground under a traveling camera, as log odds for each pixel."""

from collections.abc import Sequence

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.linalg.warping import compute_homography_flow, find_valid_pixels, warp_bilinear
from ranksplit.video.filters import (
    blur_image,
    compute_color_distance,
    compute_gradient_magnitude,
    compute_temporal_quantile,
)

# Each cue is a weight times the logarithm of a ratio, clipped so that no single cue decides.
_FLOW_WEIGHT, _FLOW_LIMIT = 0.7, 1.5
_APPEARANCE_WEIGHT, _APPEARANCE_LIMIT = 1.6, 1.8
_COLOR_WEIGHT, _COLOR_LIMIT = 0.4, 2.0
_OVERLAY_WEIGHT, _MIN_OVERLAY_PERSISTENCE = 8.0, 0.8
_UNOBSERVED_SCORE = -0.5
_DISTANCE_QUANTILE = 0.3  # the background is usually hidden in some neighbors
_BIN_COUNT = 16**3
_MAX_DUPLICATE_ERROR = 3.0


def score_motion(
    planes: Array, other: Array, flow: Array, homography: Array, sensitivity: float
) -> Array:
    """High where `flow` to the frame `other` differs from the camera's, and predicts it better.

    NaN where `other` gives no information: outside its view, or if it is a repeated frame.
    """
    camera_flow = compute_homography_flow(homography, *planes.shape[1:])
    camera_error, flow_error = (
        blur_image(compute_color_distance(planes, warp_bilinear(other, field)))
        for field in (camera_flow, flow)
    )
    if camera_error.max() < _MAX_DUPLICATE_ERROR:
        return np.full_like(camera_error, np.nan)
    residual, speed = (np.sqrt(x * x + y * y) for x, y in (flow - camera_flow, camera_flow))
    # Parallax grows with the speed of the camera.
    tolerance = 3 * _estimate_median(residual) + 0.06 * _estimate_median(speed) + 0.07
    score = _FLOW_WEIGHT * _clip_log(residual * (sensitivity / tolerance), _FLOW_LIMIT)
    score += _clip_log((camera_error + 1) / (flow_error + 1), 1)
    return np.where(find_valid_pixels(camera_flow), score, np.nan)


def combine_motion_scores(scores: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """The minimum, because background that an object covers next is mismatched on one side only."""
    if not scores:
        return np.full(shape, _UNOBSERVED_SCORE, np.float32)
    score = np.fmin(scores[0], scores[-1])
    return np.where(np.isnan(score), np.float32(_UNOBSERVED_SCORE), score)


def score_appearance(
    planes: Array, samples: Sequence[Array], weights: Sequence[Array], sensitivity: float
) -> Array:
    """High where `planes` differs from most of the registered `samples`."""
    distances = np.stack([compute_color_distance(planes, sample) for sample in samples])
    stacked_weights = np.stack(weights)
    distance = compute_temporal_quantile(distances[:, None], stacked_weights, _DISTANCE_QUANTILE)[0]
    gradient = compute_gradient_magnitude(planes[0])
    tolerance = 6 + 2 * _estimate_median(distance) + gradient / 2
    total = stacked_weights.sum(axis=0)
    score = _APPEARANCE_WEIGHT * (
        _clip_log(sensitivity * distance / tolerance, _APPEARANCE_LIMIT) - 0.95
    )
    return np.asarray(score * total / (total + 0.1))


def score_overlay(luma: Array, others: Sequence[Array]) -> Array:
    """Negative on edges that keep their position in the unregistered `others`.

    These are time stamps, logos and borders, which move against the scene but are not objects.
    """
    mean = np.mean(others, axis=0)
    edges, persistent = luma - blur_image(luma), mean - blur_image(mean)
    fraction = blur_image(edges * persistent, 2) / (blur_image(edges * edges, 2) + 2)
    return np.asarray(-_OVERLAY_WEIGHT * np.clip((fraction - _MIN_OVERLAY_PERSISTENCE) * 4, 0, 1))


def quantize_colors(planes: Array) -> Array:
    """The index of each pixel's bin in a color histogram."""
    bins = np.clip(planes[0] / 16, 0, 15).astype(np.uint16)
    for chroma in planes[1:]:
        bins = 16 * bins + np.clip(chroma / 7 + 7.5, 0, 15).astype(np.uint16)
    return np.asarray(bins)


def count_colors(bins: Array, is_object: Array) -> Array:
    """Two histograms: of the background, and of the objects."""
    indices = bins + np.uint16(_BIN_COUNT) * is_object
    return np.bincount(indices.ravel(), minlength=2 * _BIN_COUNT).reshape(2, -1).astype(np.float32)


def score_colors(bins: Array, histogram: Array) -> Array:
    """High for the colors that `histogram` finds mostly on objects."""
    background, objects = histogram
    odds = float(objects.sum() + 1) / float(background.sum() + 1)
    ratio = (objects + 20 * odds) / (background + 20) / odds**0.5
    return np.asarray((_COLOR_WEIGHT * _clip_log(ratio, _COLOR_LIMIT)).take(bins))


def _clip_log(ratio: Array, limit: float) -> Array:
    return np.asarray(np.clip(np.log(ratio + 1e-6), -limit, limit))


def _estimate_median(image: Array) -> float:
    values = image[::4, ::4].ravel()
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
