"""Impulses that went through JPEG compression, which spreads each over its 8 x 8 block."""

import numpy as np
from scipy import fft, ndimage

from ranksplit._utils.typing import Array
from ranksplit.image.impulses import Noise
from ranksplit.image.neighbors import sort_first_axis, stack_neighbors
from ranksplit.image.pyramid import blur_planes

_MIN_DENSITY = 1e-3


def _measure_high_frequencies(luma: Array, impulses: Array, shift: int) -> float:
    """Return a low quantile of the high DCT coefficients of the blocks that have `impulses`."""
    rows, columns = ((size - shift) // 8 for size in luma.shape)
    blocks, masks = (
        x[shift:, shift:][: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8).swapaxes(1, 2)
        for x in (luma, impulses)
    )
    selected = blocks[masks.any(axis=(2, 3))]
    if not len(selected):
        return np.nan
    coefficients = fft.dctn(selected, axes=(1, 2), norm="ortho")[:, 4:, 4:]
    return float(np.quantile(np.abs(coefficients), 0.2))


def estimate_compressed_impulses(luma: Array) -> Noise | None:
    """Return the noise of `luma` if it has impulses whose spectrum is quantized on JPEG's grid."""
    neighbors = sort_first_axis(stack_neighbors(luma))
    median = (neighbors[3] + neighbors[4]) / 2
    # Ringing disturbs the neighbors of an impulse, so smoothness is judged on a wider window.
    roughness = ndimage.morphological_gradient(sort_first_axis(stack_neighbors(median))[4], 5)
    max_roughness = np.quantile(roughness, 0.4)
    is_smooth = roughness <= max_roughness
    deviation = np.abs(luma - median)
    excess = np.maximum(luma - neighbors[-1], neighbors[0] - luma)
    impulses = is_smooth & (excess > 0.5 * deviation) & (deviation > 24)
    evident_count = np.count_nonzero(impulses & (excess > 40 + max_roughness / 2))
    if evident_count < max(6, _MIN_DENSITY * np.count_nonzero(is_smooth)):
        return None
    aligned, shifted = (_measure_high_frequencies(luma, impulses, shift) for shift in (0, 4))
    if not aligned < 0.5 * shifted:
        return None
    ringing = deviation[ndimage.maximum_filter(impulses, 5) & ~impulses]
    density = float(impulses[is_smooth].mean())
    return Noise(
        random=1.3 * density, sigma=min(1.4 * float(np.median(ringing)), 11), compressed=True
    )


def smooth_chroma(chroma: Array) -> Array:
    """Blur the blotches that subsampling makes of colored impulses, by their amplitude."""
    if not chroma.size:
        return chroma
    amplitude = float(np.median(np.abs(chroma - blur_planes(chroma, 2))))
    return blur_planes(chroma, 0.7 + 0.7 * amplitude)
