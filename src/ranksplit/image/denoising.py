"""Impulse noise removal by non-local low-rank modeling of patch groups."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Array, Progress
from ranksplit.decomposition import compute_low_rank_batch
from ranksplit.decomposition.registry import get_method
from ranksplit.image.defects import DEFECT_SUPPORT_RADIUS, MIN_STACK_FRAMES, repair_defects
from ranksplit.image.impulses import (
    Noise,
    compute_inlier_probability,
    detect_impulses,
    detect_saturation,
)
from ranksplit.image.jpeg_impulses import smooth_chroma
from ranksplit.image.noise_estimation import estimate_noise, estimate_quantization_step
from ranksplit.image.patch_matching import (
    compute_patch_offsets,
    find_similar_patches,
    pad_to_search_window,
    select_patch_corners,
)
from ranksplit.image.patch_prediction import MISSING_VARIANCE, predict_pixels
from ranksplit.image.pixels import (
    IntensityRange,
    convert_to_rgb,
    convert_to_ycbcr,
    merge_frames,
    view_as_stack,
)
from ranksplit.image.pyramid import blur_planes, interpolate_missing
from ranksplit.image.specks import detect_specks, is_bilevel
from ranksplit.image.tiles import Tile, make_tiles, update_tiles

_PATCH_SIDE = 6
_GROUPS_PER_BATCH = 512
_LAM_OVERRIDES = {"lsd": 0.2, "outlier_pursuit": None, "tensor": None}  # not on PCP's scale


def _average_neighbors(values: Array, weights: Array) -> Array:
    """Return the weighted local mean without the center pixel; 1 where `weights` are zero."""
    sigma = 1.5
    center_weight = 1 / (2 * np.pi * sigma**2)
    weighted = values * weights
    total = np.maximum(blur_planes(weighted, sigma) - center_weight * weighted, 0)
    weight = blur_planes(weights, sigma) - center_weight * weights
    return np.asarray((total + 0.02) / (weight + 0.02))


def _denoise_by_prediction(planes: Array, noise: Noise) -> Array:
    """Alternate between predicting each pixel and updating its inlier probability."""
    side = _PATCH_SIDE if len(planes) == 1 else 4  # a color patch spans all three channels
    saturated = detect_saturation(planes, noise)
    corrupted = detect_impulses(planes, noise, saturated)
    estimate = prediction = interpolate_missing(planes, corrupted)
    inlier, gaussian_variance = (~corrupted).astype(np.float32), noise.sigma**2
    error_variance = gaussian_variance + corrupted * np.float32(MISSING_VARIANCE)
    active = np.asarray((corrupted | saturated).any(axis=0) | bool(noise.random or noise.sigma))
    for iteration in range(6 if noise.random else 4 if noise.density > 0.35 else 3):
        observed = np.where(inlier > 0.01, planes, estimate)
        corners = select_patch_corners(active, side, 3, iteration)
        latest, variance = predict_pixels(estimate, observed, error_variance, corners, side)
        # Each iteration shifts the patch grid, so averaging iterations acts as a denser grid.
        prediction = latest if iteration < 2 else 0.4 * prediction + 0.6 * latest
        scale = np.sqrt(variance + gaussian_variance)
        if noise.random:  # calibrate `scale` on the residuals of the neighbors
            scale *= 0.9 * _average_neighbors(np.abs(planes - prediction) / scale, inlier) ** 0.6
        inlier = compute_inlier_probability(planes, prediction, scale, noise, saturated)
        impulse_variance = 2 * variance * (1 - inlier) / (inlier + 1e-9)
        error_variance = np.minimum(gaussian_variance + impulse_variance, MISSING_VARIANCE)
        gain = inlier * variance / (variance + gaussian_variance)
        estimate = prediction + gain * (planes - prediction)
    min_probability = 0.99 if noise.random else 0.5
    return estimate if noise.sigma else np.where(inlier > min_probability, planes, estimate)


def _denoise_by_decomposition(plane: Array, noise: Noise, method: str) -> Array:
    """Apply the published scheme to one channel: average the low-rank parts of the groups."""
    corrupted = detect_impulses(plane, noise, detect_saturation(plane, noise))
    replace_all = bool(noise.random or noise.sigma)
    use_mask = get_method(method).supports_missing and not replace_all
    replaced = corrupted | replace_all
    corners = select_patch_corners(replaced[0], _PATCH_SIDE, 4)
    offsets = compute_patch_offsets(plane.shape, _PATCH_SIDE)
    guide = interpolate_missing(plane, corrupted)
    matches, _ = find_similar_patches(guide, offsets, _PATCH_SIDE, corners, 31)
    groups = np.column_stack([corners, matches])[..., None, None]
    total, count = np.zeros((2, plane.size))
    for start in range(0, len(groups), _GROUPS_PER_BATCH):
        indices = groups[start : start + _GROUPS_PER_BATCH] + offsets.reshape(-1, _PATCH_SIDE)
        low_rank = compute_low_rank_batch(
            plane.take(indices),
            method,
            mask=~corrupted.take(indices) if use_mask else None,
            lam=_LAM_OVERRIDES.get(method, (4 if use_mask else 1.25) / _PATCH_SIDE),
            max_iter=40,
            rank=3,
            tol=1e-3,
            outliers=0.02 + (0 if use_mask else noise.density),
        )
        solved = np.isfinite(low_rank)  # a fully masked row or column is NaN
        total += np.bincount(indices[solved], low_rank[solved], plane.size)
        count += np.bincount(indices[solved], minlength=plane.size)
    mean = (total / np.maximum(count, 1)).reshape(plane.shape)
    return np.where(replaced & (count > 0).reshape(plane.shape), mean, plane)


def _denoise_compressed(planes: Array, noise: Noise) -> Array:
    """Denoise the luma, and smooth the chroma, in the JPEG blocks that contain an impulse."""
    components = convert_to_ycbcr(planes)
    luma = _denoise_by_prediction(components[:1], noise)
    is_impulse = np.abs(luma - components[:1]) > 16 + 1.5 * noise.sigma
    result = convert_to_rgb(np.concatenate([luma, smooth_chroma(components[1:])]))
    return np.where(ndimage.maximum_filter(is_impulse, (1, 15, 15)), result, planes)


def _denoise_frame(planes: Array, noise: Noise, method: str) -> Array:
    if method != "auto":
        return np.concatenate([_denoise_by_decomposition(p[None], noise, method) for p in planes])
    return (_denoise_compressed if noise.compressed else _denoise_by_prediction)(planes, noise)


def _is_static(frames: Array) -> bool:
    """Return whether a pixel is about as similar to the next frame's as to its neighbor."""
    temporal, spatial = (np.median(np.abs(np.diff(frames, axis=axis))) for axis in (0, -1))
    return bool(temporal <= 1.5 * spatial)


def _denoise_frames(frames: Array, noise: Noise, method: str) -> Array:
    """Denoise (n, channels, H, W) `frames`; three static ones are modeled as color channels are."""
    result = np.empty_like(frames)
    for start in range(0, len(frames), MIN_STACK_FRAMES):
        stop = min(start + MIN_STACK_FRAMES, len(frames))
        group = frames[max(stop - MIN_STACK_FRAMES, 0) : stop]
        can_combine = len(group) == MIN_STACK_FRAMES and method == "auto" and not noise.compressed
        if can_combine and _is_static(group):
            channels = [_denoise_by_prediction(planes, noise) for planes in group.swapaxes(0, 1)]
            result[start:stop] = np.stack(channels, axis=1)[start - stop :]
        else:
            result[start:stop] = [_denoise_frame(x, noise, method) for x in frames[start:stop]]
    return result


def denoise(
    image: ArrayLike,
    *,
    method: str = "auto",
    noise: Noise | None = None,
    progress: Progress | bool | None = None,
) -> Array:
    """Remove impulses, the Gaussian noise or JPEG ringing mixed with them, and isolated defects.

    Parameters
    ----------
    image : array_like
        (H, W) or (H, W, channels): grayscale or RGB, with or without alpha, integers or floats.
        In a stack (n, H, W[, channels]) of three or more frames, each is restored with the help
        of the others where the scene is static.
    method : str
        ``"auto"`` fits each patch to the low-rank structure of similar patches, weighting each
        pixel by its inlier probability. A method of `decompose`, such as ``"pcp"`` or
        ``"gnrpca"``, decomposes each group of patches instead, for all noise but defects.
    noise : Noise, optional
        The noise to remove; by default ``estimate_noise(image)``.
    progress : bool or callable, optional
        True for a progress bar on a terminal, or a callback ``progress(completed, total)`` that
        counts tiles.

    Returns
    -------
    ndarray
        A new array of the same shape and dtype. Alpha is unchanged, and so is a clean image.
    """
    if method != "auto":
        get_method(method)  # validate the name even if the image is clean
    result = np.array(image)
    stack, output = view_as_stack(np.asarray(image)), view_as_stack(result)
    intensity, noise = IntensityRange.from_pixels(stack), noise or estimate_noise(image)
    has_impulses = bool(noise.density or noise.sigma)
    if not (has_impulses or noise.defects):
        return result
    if not has_impulses and is_bilevel(stack):
        for page, page_output in zip(stack, output, strict=True):
            specks = detect_specks(page)
            page_output[specks] = np.where(page[specks] == page.min(), page.max(), page.min())
        return result
    colors, out = merge_frames(stack), merge_frames(output)
    step = estimate_quantization_step(stack, intensity)

    def denoise_tile(tile: Tile) -> Array:
        planes = pad_to_search_window(intensity.to_planes(colors[tile.outer]), _PATCH_SIDE)
        frames = planes.reshape(len(stack), -1, *planes.shape[1:])
        if has_impulses:
            frames = _denoise_frames(frames, noise, method)
        if noise.defects:
            frames = repair_defects(frames, step, noise.defects)
        return frames.reshape(planes.shape)

    tiles = make_tiles(colors.shape, (192, 384), DEFECT_SUPPORT_RADIUS if noise.defects else 12)
    with open_progress(progress, "denoising") as report_progress:
        update_tiles(colors, intensity, denoise_tile, tiles, report_progress, out)
    output[...] = np.moveaxis(out.reshape(*out.shape[:2], len(stack), -1), 2, 0)
    return result
