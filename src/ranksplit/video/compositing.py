"""Images that combine a frame, its background and its mask."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.video.frame import Frame

_FEATHER_FRACTION = 0.008  # of the longer side of the frame


def remove_objects(frame: Frame) -> Array:
    """Return the input with the background blended over its objects.

    The weight is 1 up to a margin beyond the mask, which covers blurred edges, and then falls
    to 0 over two more margins. All other pixels are unchanged.
    """
    from scipy import ndimage

    if not frame.mask.any():
        return frame.image
    margin = max(round(_FEATHER_FRACTION * max(frame.mask.shape)), 1)
    window = _find_window(frame.mask, 3 * margin)
    dilated = ndimage.maximum_filter(frame.mask[window], 4 * margin + 1)
    weights = _blur_mask(dilated, margin)
    is_changed, result = weights > 0, frame.image.copy()
    pixels = frame.image[window][is_changed]
    background = frame.background_as(result.dtype)[window][is_changed]
    weights = weights[is_changed].reshape(-1, *[1] * (result.ndim - 2))
    blend = weights * background + (1 - weights) * pixels
    result[window][is_changed] = blend if result.dtype.kind == "f" else np.rint(blend)
    return result


def cut_out_objects(frame: Frame) -> Array:
    """Return RGBA with straight, antialiased alpha, whose maximum is the dtype's, or 1.0."""
    dtype = frame.image.dtype
    result = np.zeros((*frame.mask.shape, 4), dtype)
    if frame.mask.any():
        window = _find_window(frame.mask, 1)
        alpha = _blur_mask(frame.mask[window], 1)
        colors = np.atleast_3d(frame.image[window])
        np.copyto(result[window][..., :3], colors, where=alpha[..., None] > 0)
        if dtype.kind != "f":  # the maximum of a 64-bit dtype is not a float64
            alpha = np.rint(alpha * np.nextafter(float(np.iinfo(dtype).max), 0))
        result[window][..., 3] = alpha
    return result


def mask_image(frame: Frame) -> Array:
    """Return the input, with zeros outside the mask."""
    image = np.ascontiguousarray(frame.image)
    masked_image = np.zeros_like(image)
    pixel_dtype = np.dtype((np.void, image.nbytes // frame.mask.size))  # copies runs by memcpy
    target, source = (x.reshape(-1).view(pixel_dtype) for x in (masked_image, image))
    np.copyto(target, source, where=frame.mask.ravel())
    return masked_image


def _find_window(mask: Array, margin: int) -> tuple[slice, ...]:
    """The bounding box of a nonempty `mask`, enlarged by `margin`."""
    extents = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(max(x[0] - margin, 0), x[-1] + margin + 1) for x in extents)


def _blur_mask(mask: Array, radius: int) -> Array:
    """A box filter that is exactly 0 or 1 wherever `mask` is constant."""
    from scipy import ndimage

    size = 2 * radius + 1
    means = ndimage.uniform_filter(mask, size, np.float64, mode="nearest")
    return np.asarray(np.rint(means * size**2) / size**2)
