"""The four panels that show a video frame."""

from typing import NamedTuple, Self

from ranksplit._utils.typing import Array
from ranksplit.plotting.formatting import format_timestamp
from ranksplit.plotting.images import DisplayRange, make_thumbnail

FRAME_PANEL_TITLES = ("Input", "Background", "Foreground", "Mask")


class FrameThumbnail(NamedTuple):
    """A downscaled copy of a separated frame."""

    label: str
    time: float
    image: Array
    background: Array
    mask: Array

    @classmethod
    def from_arrays(
        cls, image: Array, background: Array, mask: Array, index: int, time: float, max_side: int
    ) -> Self:
        thumbnails = (make_thumbnail(array, max_side) for array in (image, background, mask))
        return cls(f"frame {index:,} at {format_timestamp(time)}", time, *thumbnails)

    def make_panels(self, display_range: DisplayRange) -> dict[str, Array]:
        """Return 8-bit images and the mask, by title. The foreground is the masked input."""
        image, mask = display_range.to_uint8(self.image), self.mask > 0
        foreground = image * (mask[..., None] if image.ndim == 3 else mask)
        panels = image, display_range.to_uint8(self.background), foreground, mask
        return dict(zip(FRAME_PANEL_TITLES, panels, strict=True))
