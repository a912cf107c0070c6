"""The published edge detector: an RPCA filter, adaptive mean shift, then Canny."""

from dataclasses import dataclass

import numpy as np
import skimage
from numpy.typing import ArrayLike
from scipy import ndimage

from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Array, Progress
from ranksplit.decomposition import decompose
from ranksplit.image.mean_shift import apply_mean_shift, compute_adaptive_radii
from ranksplit.image.pixels import IntensityRange, get_color_channels

_MAX_PIXELS = 2**22
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class EdgeStages:
    """The output of each stage of the published pipeline. Images are (H, W) luma in [0, 1].

    Attributes
    ----------
    lam : float
        The weight of the sparse part that maximized `fidelity`.
    fidelity : float
        1 - mean|filtered - reference| / the range of the reference.
    filtered : ndarray
        The low-rank part of the image at `lam`.
    radii : ndarray
        Each pixel's mean-shift radius, from 2 to 8.
    smoothed : ndarray
        `filtered` after the mean shift.
    edges : ndarray of bool
        The Canny edges of `smoothed`.
    """

    lam: float
    fidelity: float
    filtered: Array
    radii: Array
    smoothed: Array
    edges: Array


def _compute_luma(image: ArrayLike) -> Array:
    colors = get_color_channels(image)
    if colors[..., 0].size > _MAX_PIXELS:
        raise ValueError(
            f"image is {colors.shape[1]} x {colors.shape[0]}; the published pipeline decomposes it "
            "ten times and accepts at most 4 megapixels. Use the default method."
        )
    planes = IntensityRange.from_pixels(colors).to_planes(colors) / 255
    return planes[0] if len(planes) == 1 else np.tensordot(_LUMA_WEIGHTS, planes, 1)


def edge_stages(
    image: ArrayLike,
    *,
    reference: ArrayLike | None = None,
    inverse: bool = False,
    progress: Progress | bool | None = None,
) -> EdgeStages:
    """Run the published edge detection pipeline and return every stage.

    Parameters
    ----------
    image : array_like
        Grayscale or RGB, with or without alpha, of at most 4 megapixels.
    reference : array_like, optional
        The clean image against which lambda is selected; by default the 3 x 3 median of `image`.
    inverse : bool
        Use large radii in flat regions and small radii at edges, which removes more texture.
    progress : bool or callable, optional
        True for a progress bar on a terminal, or a callback ``progress(completed, total)``.

    Returns
    -------
    EdgeStages
        The selected lambda, the intermediate images and the edge map.
    """
    plane = _compute_luma(image)
    target = ndimage.median_filter(plane, 3) if reference is None else _compute_luma(reference)
    if target.shape != plane.shape:
        raise ValueError(f"reference has shape {target.shape}; expected {plane.shape}, as image")
    lambdas = np.arange(1, 11) / 100 * np.sqrt(256 / max(plane.shape))
    best_lam, best_fidelity, filtered = 0.0, -np.inf, plane
    with open_progress(progress, "edges") as report_progress:
        for completed, lam in enumerate(lambdas.tolist(), 1):
            low_rank = decompose(plane, method="ialm", lam=lam, tol=1e-4).low_rank
            low_rank = low_rank.clip(plane.min(), plane.max())
            fidelity = 1 - float(np.abs(low_rank - target).mean() / (np.ptp(target) or 1))
            if fidelity > best_fidelity:
                best_lam, best_fidelity, filtered = lam, fidelity, low_rank
            report_progress(completed, len(lambdas))
    filtered = np.ascontiguousarray(filtered)
    radii = compute_adaptive_radii(filtered, inverse)
    smoothed = apply_mean_shift(filtered, radii, max(0.25 * float(filtered.std()), 1e-6))
    edges = skimage.feature.canny(smoothed, 1.4, 0.1, 0.2, mode="nearest")
    return EdgeStages(best_lam, best_fidelity, filtered, radii, smoothed, edges)
