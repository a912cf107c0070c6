"""Convert arrays of any size and dtype to small 8-bit images and data URIs."""

import base64
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.plotting.sampling import sample_finite

if TYPE_CHECKING:
    from PIL.Image import Image

THUMBNAIL_SIDE = 360
_CLIPPED_FRACTION = 0.001  # at each end of a display range


class DisplayRange(NamedTuple):
    """The values that map to black and to white."""

    black: float
    white: float

    @classmethod
    def from_images(cls, images: Iterable[Array]) -> Self:
        """Use 0 to 255 for uint8, and quantiles for other dtypes, whose range is rarely filled."""
        images = list(images)
        if images[0].dtype == np.uint8:
            return cls(0, 255)
        values = np.concatenate([sample_finite(image, 20_000) for image in images])
        if not values.size:
            return cls(0, 1)
        fractions = [(_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION), (0, 1)]
        for low, high in np.quantile(values, fractions).tolist():
            if high > low:
                return cls(low, high)
        return cls(low - max(abs(low), 1), low + max(abs(low), 1))

    def to_uint8(self, image: Array) -> Array:
        """Map `image` to 0-255. NaN maps to 0."""
        if image.dtype == np.uint8 and self == (0, 255):
            return image
        normalized = (image.astype(float).clip(*self) - self.black) / (self.white - self.black)
        return np.asarray(np.nan_to_num(normalized * 255).round(), np.uint8)


def make_thumbnail(image: Array, max_side: int) -> Array:
    """Return a grayscale or RGB copy with at most `max_side` pixels per side; True becomes 255.

    A large image is strided before it is averaged, so the cost depends only on `max_side`.
    """
    stride = max(max(image.shape[:2]) // (2 * max_side), 1)
    image = np.atleast_3d(np.asarray(image[::stride, ::stride]))
    image = image[..., :3] if image.shape[2] > 2 else image[..., 0]
    if image.dtype == bool:
        image = image * np.uint8(255)
    elif image.dtype.kind == "c":
        image = abs(image)
    scale = max_side / max(image.shape[:2])
    return _downscale_box(image, scale) if scale < 1 else image.copy()


def encode_array(
    image: Array,
    max_side: int = 480,
    display_range: DisplayRange | None = None,
    lossless: bool = False,
) -> str:
    """Return a data URI of a thumbnail of `image`, whose shape is (H, W[, channels]).

    Pass the same `display_range` for images that are to be compared.
    """
    from PIL import Image

    thumbnail = make_thumbnail(image, max_side)
    pixels = (display_range or DisplayRange.from_images([thumbnail])).to_uint8(thumbnail)
    return encode_image(Image.fromarray(pixels), lossless or image.dtype == bool)


def encode_image(image: "Image", lossless: bool = True) -> str:
    """Return a data URI: PNG if `lossless`, else JPEG."""
    buffer, image_format = io.BytesIO(), "png" if lossless else "jpeg"
    image.save(buffer, image_format, quality=78, compress_level=3)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _downscale_box(image: Array, scale: float) -> Array:
    from PIL import Image

    if image.ndim == 3 and image.dtype != np.uint8:
        return np.dstack([_downscale_box(plane, scale) for plane in np.moveaxis(image, 2, 0)])
    size = max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1)
    pixels = Image.fromarray(image if image.dtype == np.uint8 else image.astype(np.float32))
    resized = np.asarray(pixels.resize(size, Image.Resampling.BOX))
    needs_rounding = resized.dtype.kind == "f" and image.dtype.kind != "f"
    return (np.rint(resized) if needs_rounding else resized).astype(image.dtype)
