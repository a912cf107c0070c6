"""Separation of one frame with the background model of a view."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ranksplit._utils.typing import Array
from ranksplit.linalg.warping import compute_homography_flow, rescale_homography, warp_bilinear
from ranksplit.video.filters import dilate_image
from ranksplit.video.frame import Separation
from ranksplit.video.hole_filling import RegisteredImage, fill_from_images
from ranksplit.video.masks import MASK_THRESHOLD, segment_foreground
from ranksplit.video.registration import IDENTITY
from ranksplit.video.small_objects import add_small_objects
from ranksplit.video.subspace import BackgroundSubspace, FrameFit
from ranksplit.video.upsampling import Upsampler, upsample_mask


def separate_frame(
    image: Array, subspace: BackgroundSubspace, upsampler: Upsampler, sensitivity: float
) -> tuple[Separation, FrameFit]:
    """The mask and background of `image`, in its own coordinates, and the underlying fit."""
    downsampler = upsampler.downsampler
    fit = subspace.fit_frame(downsampler.convert_frame(image))
    soft_mask = segment_foreground(
        fit.planes, fit.background, fit.tolerance, sensitivity, subspace.lowpass_noise
    )
    # Partial functions of the coefficients, so that a Frame stores no background, and pickles.
    render = partial(_render_background, subspace, upsampler, fit.coefficients, fit.white_level)
    if fit.homography is IDENTITY:
        mask = upsample_mask(soft_mask, downsampler, MASK_THRESHOLD)
        if downsampler.factor > 1:
            add_small_objects(mask, image, fit, upsampler, sensitivity)
        return Separation(mask, render), fit
    inverse = np.linalg.inv(fit.homography)
    soft_mask = warp_bilinear(soft_mask[None], compute_homography_flow(inverse, *soft_mask.shape))[
        0
    ]
    mask = upsample_mask(soft_mask, downsampler, MASK_THRESHOLD)
    hole = dilate_image(soft_mask > MASK_THRESHOLD, 2)
    return Separation(
        mask, partial(_fill_hole, image, hole, downsampler.factor, render, inverse)
    ), fit


def _render_background(
    subspace: BackgroundSubspace,
    upsampler: Upsampler,
    coefficients: Array,
    white_level: float,
    dtype: DTypeLike,
) -> Array:
    planes = subspace.reconstruct_background(coefficients, white_level)
    return upsampler.render_background(planes, dtype)


def _fill_hole(
    image: Array,
    hole: Array,
    factor: int,
    render: Callable[[DTypeLike], Array],
    homography: Array,
    dtype: DTypeLike,
) -> Array:
    sources = []
    if hole.any():
        visible = np.ones((1, 1), np.float32)
        background = render(np.result_type(image.dtype, np.float32))
        sources = [RegisteredImage(background, rescale_homography(homography, factor), visible)]
    return fill_from_images(image, hole, factor, sources, dtype)
