"""One image of a view without its moving objects, at full resolution."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import ThreadPool
from ranksplit.linalg.warping import compute_homography_flow, find_valid_pixels, rescale_homography
from ranksplit.video.filters import compute_temporal_quantile
from ranksplit.video.initialization import OCCLUDED_WEIGHT
from ranksplit.video.learning import learn_subspace
from ranksplit.video.planes import Downsampler, convert_values
from ranksplit.video.registration import IDENTITY, ReferenceView, refine_homography
from ranksplit.video.stacking import warp_rows
from ranksplit.video.upsampling import convert_to_rgb

_MAX_REFINEMENT_PIXELS = 1_000_000
_BAND_PIXELS = 16_384
_MAX_DEVIATION = 3.0  # from the median, in units of the noise


def compute_still_image(key_frames: Sequence[Array], duration: int, pool: ThreadPool) -> Array:
    """The background in the view of the first of `key_frames`, sampled from `duration` frames."""
    downsampler = Downsampler.from_frames(key_frames)
    registered = _register_frames(key_frames, downsampler)
    aligned = pool.map(lambda pair: _align_frame(*pair, key_frames[0], downsampler), registered)
    frames, valid = zip(*aligned, strict=True)
    planes = downsampler.convert_frames(frames, pool)
    subspace, visible, _ = learn_subspace(planes.copy(), np.stack(valid), duration, pool)
    center = convert_to_rgb(subspace.center)
    exposures = np.stack(
        [
            _match_exposure(convert_to_rgb(x), center, mask)
            for x, mask in zip(planes, visible, strict=True)
        ]
    )
    # A pixel that no frame is known to show takes the values nearest to the robust center.
    distances = np.abs(planes - subspace.center).sum(axis=1)
    weights = visible + np.stack(valid) * OCCLUDED_WEIGHT / (1 + distances) ** 2
    height, width = downsampler.frame_shape[:2]
    rows, columns = (
        np.minimum(np.arange(size) // downsampler.factor, cell_count - 1)
        for size, cell_count in zip((height, width), visible.shape[1:], strict=True)
    )
    row_count = max(1, _BAND_PIXELS // width)

    def average_band(top: int) -> Array:
        band = slice(top, top + row_count)
        values = np.stack([frame[band] for frame in frames]).reshape(
            len(frames), -1, width, len(center.T)
        )
        values = (values - np.float64(downsampler.black_level)) * downsampler.gain
        values = values * exposures[:, 0, None, None] + exposures[:, 1, None, None]
        cells = np.ix_(rows[band], columns)
        mean = _average_inliers(
            values.transpose(0, 3, 1, 2).astype(np.float32, "C"),
            weights[:, *cells].astype(np.float32, "C"),
            _MAX_DEVIATION * subspace.noise[0][cells],
        )
        image = mean.transpose(1, 2, 0) / np.float64(downsampler.gain) + downsampler.black_level
        return convert_values(image, key_frames[0].dtype)

    bands = list(pool.map(average_band, range(0, height, row_count)))
    return np.concatenate(bands).reshape(downsampler.frame_shape)


def _register_frames(
    frames: Sequence[Array], downsampler: Downsampler
) -> list[tuple[Array, Array]]:
    """Each usable frame, and the homography from the planes of the first to its own."""
    reference = ReferenceView(downsampler.convert_frame(frames[0])[0])
    homographies, previous = [], IDENTITY
    for frame in frames:
        homography = reference.register_frame(downsampler.convert_frame(frame)[0], previous)
        homographies.append(homography)
        previous = previous if homography is None else homography
    # Registration fails on a hidden view and on another view; only a moving camera has the latter.
    is_fixed = [homography is IDENTITY for homography in homographies if homography is not None]
    fallback = IDENTITY if np.mean(is_fixed) > 0.5 else None
    pairs = zip(frames, (fallback if x is None else x for x in homographies), strict=True)
    return [(frame, homography) for frame, homography in pairs if homography is not None]


def _align_frame(
    frame: Array, homography: Array, reference: Array, downsampler: Downsampler
) -> tuple[Array, Array]:
    """`frame` in the view of `reference`, and the cells of its planes that lie inside its view."""
    height, width = frame.shape[:2]
    flow = compute_homography_flow(homography, *downsampler.planes_shape[1:])
    if homography is not IDENTITY:
        factor = min(
            math.ceil(math.sqrt(height * width / _MAX_REFINEMENT_PIXELS)), downsampler.factor
        )
        fine = replace(downsampler, factor=factor)
        homography = refine_homography(
            fine.convert_frame(reference)[0],
            fine.convert_frame(frame)[0],
            rescale_homography(homography, downsampler.factor / factor),
        )
        rows, offset, gain = downsampler.prepare_rows(frame)
        warped = (warp_rows(rows, width, rescale_homography(homography, factor)) - offset) * gain
        values = warped / np.float64(downsampler.gain) + downsampler.black_level
        frame = convert_values(values, frame.dtype).reshape(frame.shape)
    return frame, find_valid_pixels(flow)


def _match_exposure(image: Array, center: Array, visible: Array) -> Array:
    """The gain and offset (2, channels) that give `image` the mean and contrast of `center`."""
    if not visible.any():
        return np.array([np.ones(image.shape[2]), np.zeros(image.shape[2])])
    actual, expected = image[visible].astype(float), center[visible].astype(float)
    # Noise and blur bias a ratio of deviations, so the gain is the ratio of the ranges instead.
    low, high = np.quantile(expected.sum(axis=1), [0.3, 0.7])
    dark, bright = expected.sum(axis=1) <= low, expected.sum(axis=1) >= high
    spans = [x[bright].mean() - x[dark].mean() + 1 for x in (expected, actual)]
    gain = np.full(image.shape[2], spans[0] / max(spans[1], 1))
    return np.array([gain, expected.mean(axis=0) - gain * actual.mean(axis=0)])


def _average_inliers(values: Array, weights: Array, limits: Array) -> Array:
    """The weighted mean of the `values` (frames, channels, h, w) within `limits` of the median."""
    median = compute_temporal_quantile(values, weights, 0.5)
    deviations = np.abs(values - median).max(axis=1)
    weights = weights * (deviations <= np.maximum(limits, deviations.min(axis=0))) + 1e-20
    return np.asarray(np.einsum("kyx,kcyx->cyx", weights, values) / weights.sum(axis=0))
