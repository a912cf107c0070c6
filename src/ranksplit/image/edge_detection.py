"""Edge detection that is robust to texture and impulse noise."""

import numpy as np
from numpy.typing import ArrayLike

from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Array, Progress
from ranksplit.image.contours import apply_soft_hysteresis, detect_ridges, upsample_ridges
from ranksplit.image.denoising import denoise
from ranksplit.image.edge_pipeline import edge_stages
from ranksplit.image.noise_estimation import estimate_dense_noise
from ranksplit.image.pixels import IntensityRange, get_color_channels
from ranksplit.image.progress import make_stage_progress
from ranksplit.image.pyramid import reduce_image

_WORKING_SIDE = 480  # the geometric mean of height and width at which the scales are 1 to 8 pixels


def edge_strength(image: ArrayLike, *, progress: Progress | bool | None = None) -> Array:
    """Compute the strength of the main contours, thinned to one pixel.

    `denoise` removes impulses first. Color and texture gradients at four scales then undergo
    non-maximum suppression, and are attenuated in clutter and on short contours. The scales
    grow with the image, from 1 to 8 pixels for up to half a megapixel.

    Parameters
    ----------
    image : array_like
        Grayscale or RGB, with or without alpha, integers or floats.
    progress : bool or callable, optional
        True for a progress bar on a terminal, or a callback ``progress(completed, total)``.

    Returns
    -------
    ndarray
        float32 (H, W) in [0, 1]. `edges` thresholds it at 0.5 by default.
    """
    colors = get_color_channels(image)
    intensity = IntensityRange.from_pixels(colors)
    noise = estimate_dense_noise(colors[None], intensity)  # rare defects make no contour
    with open_progress(progress, "edges") as callback:
        colors = denoise(colors, noise=noise, progress=make_stage_progress(callback, 0, 2))
        factor = max(round(np.sqrt(colors[..., 0].size) / _WORKING_SIDE), 1)
        planes = intensity.to_planes(reduce_image(colors, factor))
        if min(planes.shape[1:]) < 3:
            return np.zeros(colors.shape[:2], np.float32)
        strength, offsets = detect_ridges(planes)
        apply_soft_hysteresis(strength)
        if factor > 1:
            strength = upsample_ridges(strength, offsets, factor, colors.shape[:2])
        make_stage_progress(callback, 1, 2)(1, 1)
    return strength


def edges(
    image: ArrayLike,
    *,
    method: str = "auto",
    threshold: float | None = None,
    progress: Progress | bool | None = None,
) -> Array:
    """Detect the main contours of an image.

    Parameters
    ----------
    image : array_like
        Grayscale or RGB, with or without alpha, integers or floats.
    method : {"auto", "published"}
        ``edge_strength(image) > threshold``, or ``edge_stages(image).edges``.
    threshold : float, optional
        In [0, 1], 0.5 by default; a lower value keeps more edges. Only for ``method="auto"``.
    progress : bool or callable, optional
        True for a progress bar on a terminal, or a callback ``progress(completed, total)``.

    Returns
    -------
    ndarray of bool
        (H, W), true on edges.
    """
    if method == "published":
        if threshold is not None:
            raise ValueError(f"threshold={threshold} is not supported with method='published'")
        return edge_stages(image, progress=progress).edges
    if method != "auto":
        raise ValueError(f"method={method!r}; expected 'auto' or 'published'")
    threshold = 0.5 if threshold is None else threshold
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold={threshold}; expected a value in [0, 1]")
    return edge_strength(image, progress=progress) > threshold
