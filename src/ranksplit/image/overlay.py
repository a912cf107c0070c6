"""Removal of text, labels and logos."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor

from ranksplit._utils.progress import open_progress
from ranksplit._utils.typing import Array, Progress
from ranksplit.image.inpainting import inpaint_image
from ranksplit.image.overlay_detection import detect_overlay
from ranksplit.image.pixels import IntensityRange, view_as_stack
from ranksplit.image.progress import make_stage_progress
from ranksplit.image.watermark import MIN_WATERMARK_IMAGES, detect_watermark, invert_blending


def _validate_box(box: Sequence[int], height: int, width: int) -> tuple[slice, slice]:
    """Return the rows and columns of `box`."""
    if len(box) != 4 or not (0 <= box[0] < box[2] <= width and 0 <= box[1] < box[3] <= height):
        raise ValueError(
            f"box={tuple(box)}; expected (left, top, right, bottom) with "
            f"0 <= left < right <= {width} and 0 <= top < bottom <= {height}"
        )
    return slice(box[1], box[3]), slice(box[0], box[2])


def _validate_color(color: ArrayLike, channel_count: int, intensity: IntensityRange) -> Array:
    """Return one value per channel, in the units of the image."""
    if isinstance(color, str):
        rgb = ImageColor.getcolor(color, "RGB" if channel_count == 3 else "L")
        return intensity.from_planes(np.array(rgb, float, ndmin=1), np.dtype(float))
    values = np.array(color, float, ndmin=1)
    if values.shape not in ((1,), (channel_count,)) or not np.isfinite(values).all():
        raise ValueError(f"color={color}; expected a name, or {channel_count} finite value(s)")
    return np.broadcast_to(values, channel_count)


def find_overlay(
    image: ArrayLike, *, box: Sequence[int] | None = None, color: ArrayLike | None = None
) -> Array:
    """Detect the overlay mask that `remove_overlay` uses by default.

    Parameters
    ----------
    image : array_like
        One image, searched for horizontal lines of opaque text and for marks of exactly one
        color; or a stack of five or more different images, searched for a shared watermark,
        opaque or translucent.
    box : sequence of int, optional
        (left, top, right, bottom) in pixels: a region that contains the overlay and a margin.
    color : str or array_like, optional
        The color of the overlay in one image: a CSS color such as ``"orange"`` or ``"#ff8c00"``,
        or a pixel value. With either hint, weaker evidence suffices, and any shape is accepted.

    Returns
    -------
    ndarray of bool
        (H, W), true under the overlay; all false if none is detected.

    References
    ----------
    Dekel et al., CVPR 2017, for the shared watermark.
    """
    stack = view_as_stack(np.asarray(image))
    image_count, height, width, channel_count = stack.shape
    intensity, mask = IntensityRange.from_pixels(stack), np.zeros((height, width), bool)
    rows, columns = _validate_box((0, 0, width, height) if box is None else box, height, width)
    if image_count == 1:
        color = None if color is None else _validate_color(color, channel_count, intensity)
        crop = stack[0, rows, columns]
        mask[rows, columns] = detect_overlay(crop, intensity, color, is_cropped=box is not None)
    elif color is not None:
        raise ValueError(f"color={color!r} applies to one image; got a stack of {image_count}")
    elif image_count < MIN_WATERMARK_IMAGES:
        raise ValueError(
            f"detecting a shared watermark requires at least {MIN_WATERMARK_IMAGES} images, "
            f"got {image_count}; pass a mask, or one image at a time"
        )
    else:
        mask[rows, columns] = detect_watermark(stack[:, rows, columns], intensity)
    return mask


def remove_overlay(
    image: ArrayLike, mask: ArrayLike | None = None, *, progress: Progress | bool | None = None
) -> Array:
    """Remove text, labels or logos by inpainting from similar patches.

    Parameters
    ----------
    image : array_like
        One image, (H, W) or (H, W, channels), or a stack (n, H, W[, channels]) of different
        images with the same watermark. With five or more, the blending of a translucent
        watermark is inverted, which preserves the detail under it.
    mask : array_like, optional
        (H, W), true under the overlay; by default ``find_overlay(image)``.
    progress : bool or callable, optional
        True for a progress bar on a terminal, or a callback ``progress(completed, total)``.

    Returns
    -------
    ndarray
        A new array of the same shape and dtype. Alpha and unmasked pixels are unchanged.
    """
    stack = view_as_stack(np.asarray(image))
    mask = find_overlay(image) if mask is None else np.asarray(mask) != 0
    if mask.shape != stack.shape[1:3]:
        raise ValueError(f"mask has shape {mask.shape}; expected {stack.shape[1:3]}, as image")
    if mask.all():
        raise ValueError("mask covers the entire image; it must be true only under the overlay")
    result = np.array(image)
    output, intensity = view_as_stack(result), IntensityRange.from_pixels(stack)
    with open_progress(progress, "inpainting") as report_progress:
        for index, colors in enumerate(stack):
            stage_progress = make_stage_progress(report_progress, index, len(stack))
            inpaint_image(colors, intensity, mask, output[index], stage_progress)
    if len(stack) >= MIN_WATERMARK_IMAGES and mask.any():
        pair = (np.moveaxis(intensity.to_planes(x[:, mask]), 0, -1) for x in (stack, output))
        restored = np.moveaxis(invert_blending(*pair), -1, 0)
        output[:, mask] = intensity.from_planes(restored, result.dtype)
    return result
