"""Image validation, and conversion to and from float32 planes in [0, 255]."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ranksplit._utils.typing import Array

_RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32
)


def _drop_alpha(pixels: Array) -> Array:
    if pixels.dtype.kind not in "uif":
        raise ValueError(f"image has dtype {pixels.dtype}; expected integers or floats")
    colors = pixels[..., : 1 if pixels.shape[-1] < 3 else 3]
    if not (np.isfinite(colors.min()) and np.isfinite(colors.max())):
        raise ValueError("image contains NaN or infinity; expected finite values")
    return colors


def get_color_channels(image: ArrayLike) -> Array:
    """Validate `image` and return an (H, W, 1 or 3) view without the alpha channel."""
    image = np.asarray(image)
    if image.ndim not in (2, 3) or image.shape[2:] > (4,) or not image.size:
        raise ValueError(f"image has shape {image.shape}; expected (H, W) or (H, W, 1 to 4)")
    return _drop_alpha(np.atleast_3d(image))


def get_stack_channels(stack: ArrayLike) -> Array:
    """Validate `stack` and return an (n, H, W, 1 or 3) view without the alpha channel."""
    stack = np.asarray(stack)
    if stack.ndim not in (3, 4) or stack.shape[3:] > (4,) or not stack.size:
        raise ValueError(f"stack has shape {stack.shape}; expected (n, H, W) or (n, H, W, 1 to 4)")
    return _drop_alpha(stack if stack.ndim == 4 else stack[..., None])


def view_as_stack(image: Array) -> Array:
    """Validate an image or a stack, and return an (n, H, W, 1 or 3) view without alpha."""
    is_single = image.ndim < 3 or (image.ndim == 3 and image.shape[2] <= 4)
    return get_color_channels(image)[None] if is_single else get_stack_channels(image)


def merge_frames(stack: Array) -> Array:
    """Reshape (n, H, W, channels) to one image with n * channels channels; a view if n is 1."""
    return np.moveaxis(stack, 0, 2).reshape(*stack.shape[1:3], -1)


def convert_to_ycbcr(planes: Array) -> Array:
    """Convert RGB along the first axis to JPEG's color space; grayscale is returned as it is."""
    return planes if len(planes) == 1 else np.tensordot(_RGB_TO_YCBCR, planes, 1)


def convert_to_rgb(planes: Array) -> Array:
    """Invert `convert_to_ycbcr`."""
    return planes if len(planes) == 1 else np.tensordot(np.linalg.inv(_RGB_TO_YCBCR), planes, 1)


def replace_colors(image: Array, colors: Array) -> Array:
    """Copy `image` with `colors`, rounded and clipped to its dtype, in every channel but alpha."""
    result = image.copy()
    if image.dtype.kind != "f":
        limits = np.iinfo(image.dtype)
        colors = colors.round().clip(limits.min, limits.max)
    result[..., : colors.shape[-1]] = colors
    return result


@dataclass(frozen=True)
class IntensityRange:
    """The pixel values that represent black and white."""

    black: float
    white: float

    @classmethod
    def from_pixels(cls, colors: Array) -> Self:
        """Infer the range: the bit depth in use for integers, [0, 1] for floats, else min, max."""
        low, high = float(colors.min()), float(colors.max())
        if low >= 0 and colors.dtype.kind != "f":
            white = 2 ** max(int(high).bit_length(), 8) - 1
            return cls(0, min(white, np.iinfo(colors.dtype).max))
        if low >= 0 and high <= 1:
            return cls(0, 1)
        return cls(low, high if high > low else low + max(abs(low), 1))

    def to_planes(self, colors: Array) -> Array:
        """Convert (H, W, channels) in this range to float32 (channels, H, W) in [0, 255]."""
        shifted = np.subtract(np.moveaxis(colors, -1, 0), self.black, dtype=float)
        return np.ascontiguousarray(shifted * (255 / (self.white - self.black)), np.float32)

    def from_planes(self, planes: Array, dtype: np.dtype[np.generic]) -> Array:
        """Invert `to_planes`, clipping to the range and rounding to `dtype`."""
        values = np.moveaxis(planes, 0, -1).clip(0, 255).astype(float)
        values = values * ((self.white - self.black) / 255) + self.black
        return np.asarray(values if dtype.kind == "f" else values.round(), dtype)
