"""The images of the video report: reduced copies of frames, and the outline of their masks."""

import math
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from PIL import Image

from ranksplit._utils.typing import Array
from ranksplit.plotting.frame_thumbnail import FrameThumbnail
from ranksplit.plotting.images import THUMBNAIL_SIDE, encode_image, make_thumbnail

if TYPE_CHECKING:
    from ranksplit.video import Frame

LARGE_SIDE = 800
_MAX_UPSCALING = 4
_OUTLINE_COLOR = 255, 230, 0


class OutlinedImage(NamedTuple):
    """A reduced frame, and the data URI of a transparent overlay with its mask's outline."""

    pixels: Array
    outline: str

    @classmethod
    def from_frame(cls, frame: "Frame", max_side: int) -> Self:
        """Pixels wider than 3 bytes get a smaller `max_side`, so that the memory is the same."""
        pixel_bytes = frame.image.nbytes / frame.mask.size
        side = int(max_side * min(math.sqrt(3 / pixel_bytes), 1))
        return cls(make_thumbnail(frame.image, side), _draw_outline(frame.mask, max_side))


class VideoSlide(NamedTuple):
    large: OutlinedImage
    small: FrameThumbnail

    @classmethod
    def from_frame(cls, frame: "Frame") -> Self:
        background = frame.background_as(frame.image.dtype)
        small = FrameThumbnail.from_arrays(
            frame.image, background, frame.mask, frame.index, frame.time, THUMBNAIL_SIDE
        )
        return cls(OutlinedImage.from_frame(frame, LARGE_SIDE), small)


def _draw_outline(mask: Array, max_side: int) -> str:
    """Mark the pixels on both sides of each edge of `mask`."""
    mask = make_thumbnail(mask, max_side) > 0
    upscaling = min(max_side // max(mask.shape), _MAX_UPSCALING)
    mask = mask.repeat(upscaling, axis=0).repeat(upscaling, axis=1)
    padded = np.pad(mask, 1)
    neighbors = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    is_edge = np.logical_or.reduce([neighbor != mask for neighbor in neighbors])
    image = Image.fromarray(is_edge.view(np.uint8))
    image.putpalette([0, 0, 0, 0, *_OUTLINE_COLOR, 255], "RGBA")
    return encode_image(image)
