"""Full-reference image quality metrics."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.metrics.phase_congruency import compute_phase_congruency

_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_SCHARR = np.outer([3, 10, 3], [1, 0, -1]) / 16


def _infer_peak(image: Array) -> int | None:
    if image.dtype.kind == "u" and image.itemsize <= 2:
        return int(np.iinfo(image.dtype).max)
    return 1 if image.min() >= 0 and image.max() <= 1 else None


def _normalize_pair(
    truth: ArrayLike, estimate: ArrayLike, peak: float | None
) -> tuple[Array, Array]:
    """Validate both arrays and return them as floats divided by `peak`."""
    truth, estimate = np.asarray(truth), np.asarray(estimate)
    if truth.shape != estimate.shape or not truth.size:
        raise ValueError(
            f"truth has shape {truth.shape} and estimate {estimate.shape}; expected equal, nonempty"
        )
    if not (np.isfinite(truth).all() and np.isfinite(estimate).all()):
        raise ValueError("truth or estimate contains NaN or infinity")
    if peak is None:
        peak = _infer_peak(truth)
        if peak is None:
            raise ValueError("truth is not uint8, uint16 or within [0, 1]; pass peak=")
        if _infer_peak(estimate) not in (peak, None) and estimate.any():
            raise ValueError(
                f"the inferred peak is {peak} for truth but {_infer_peak(estimate)} for estimate; "
                "convert them to the same units, or pass peak= if they already are"
            )
    if not peak > 0:
        raise ValueError(f"peak={peak}; expected a positive value")
    return truth.astype(float) / peak, estimate.astype(float) / peak


def psnr(truth: ArrayLike, estimate: ArrayLike, *, peak: float | None = None) -> float:
    """Compute the peak signal-to-noise ratio, ``10 log10(peak^2 / MSE)``.

    Parameters
    ----------
    truth, estimate : array_like
        Arrays of the same shape, in the same units.
    peak : float, optional
        The value of white. By default 255, 65535 or 1, depending on the dtype of `truth`.

    Returns
    -------
    float
        The ratio in dB; infinite for equal arrays.
    """
    error = np.mean(np.subtract(*_normalize_pair(truth, estimate, peak)) ** 2)
    return float(-10 * np.log10(error)) if error else np.inf


def _compute_similarity(a: Array, b: Array, constant: float) -> Array:
    return np.asarray((2 * a * b + constant) / (a**2 + b**2 + constant))


def _downsample_to_yiq(image: Array) -> Array:
    """Return the Y, I and Q planes (or Y alone) in [0, 255], at about 256 pixels a side."""
    image = 255 * np.atleast_3d(image)
    planes = image[..., :1] if image.shape[2] < 3 else image[..., :3] @ _YIQ.T
    stride = max(1, int(min(image.shape[:2]) / 256 + 0.5))
    origin = stride % 2 - 1  # MATLAB's origin for a filter of even size
    filtered = ndimage.uniform_filter(planes, stride, mode="constant", origin=origin, axes=(0, 1))
    return np.moveaxis(np.asarray(filtered)[::stride, ::stride], -1, 0)


def _compute_gradient_magnitude(luminance: Array) -> Array:
    dx_dy = (ndimage.convolve(luminance, taps, mode="constant") for taps in (_SCHARR, _SCHARR.T))
    return np.asarray(np.hypot(*dx_dy))


def fsim(
    truth: ArrayLike, estimate: ArrayLike, *, peak: float | None = None, chromatic: bool = True
) -> float:
    """Compute the feature similarity index (FSIM).

    Parameters
    ----------
    truth, estimate : array_like
        Grayscale (H, W) or RGB (H, W, 3) images in the same units. Alpha is ignored.
    peak : float, optional
        As in `psnr`.
    chromatic : bool
        Whether to compute FSIMc, which also compares chrominance, for color images.

    Returns
    -------
    float
        The index in [0, 1]; 1 for equal images.

    References
    ----------
    Zhang, Zhang, Mou and Zhang, IEEE TIP 20(8), 2011.
    """
    pair = _normalize_pair(truth, estimate, peak)
    shape = pair[0].shape
    if len(shape) not in (2, 3) or shape[2:] > (4,) or min(shape[:2]) < 2:
        raise ValueError(f"truth has shape {shape}; expected an image of at least 2 x 2 pixels")
    first, second = map(_downsample_to_yiq, pair)
    phases = compute_phase_congruency(first[0]), compute_phase_congruency(second[0])
    gradients = _compute_gradient_magnitude(first[0]), _compute_gradient_magnitude(second[0])
    score = _compute_similarity(*phases, 0.85) * _compute_similarity(*gradients, 160)
    if chromatic:
        chrominance = _compute_similarity(first[1:], second[1:], 200).prod(axis=0)
        score *= (chrominance.astype(complex) ** 0.03).real
    weights = np.maximum(*phases)
    return float(np.average(score, weights=weights if weights.any() else None))
