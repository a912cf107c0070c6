"""Heat maps with a diverging palette: blue below the center, red above it, gray for NaN."""

from typing import NamedTuple

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.plotting.images import encode_image
from ranksplit.plotting.sampling import sample_finite

_STOPS = [(28, 62, 150), (104, 160, 218), (248, 248, 246), (240, 146, 98), (168, 24, 36)]
_LEVEL_COUNT = 31  # on each side of the center
_GRADIENT = np.transpose(
    [np.interp(np.linspace(0, 4, 2 * _LEVEL_COUNT + 1), range(5), c) for c in np.transpose(_STOPS)]
)
_PALETTE = np.vstack([_GRADIENT, (150, 154, 164)]).round().astype(np.uint8)
*GRADIENT_COLORS, MISSING_COLOR = ("#" + color.tobytes().hex() for color in _PALETTE)


class Heatmap(NamedTuple):
    """`values` saturate at `center - half_range` and `center + half_range`."""

    title: str
    values: Array
    center: float
    half_range: float

    def to_data_uri(self) -> str:
        """Encode as a PNG with one pixel per value."""
        from PIL import Image

        limit = self.half_range
        normalized = (self.values - self.center).clip(-limit, limit) / limit
        indices = np.nan_to_num((normalized + 1) * _LEVEL_COUNT, nan=len(_GRADIENT)).round()
        image = Image.fromarray(indices.astype(np.uint8))
        image.putpalette(_PALETTE.tobytes())
        return encode_image(image)


def estimate_center(values: Array) -> float:
    """Return the median of the finite values, or 0 if there are none."""
    values = sample_finite(values)
    return float(np.median(values)) if values.size else 0.0


def estimate_half_range(values: Array, fraction: float = 0.98, default: float = 1.0) -> float:
    """Return the `fraction` quantile of the nonzero magnitudes, or `default` if there are none."""
    magnitudes = abs(sample_finite(values))
    magnitudes = magnitudes[magnitudes > 0]
    return float(np.quantile(magnitudes, fraction, method="lower")) if magnitudes.size else default
