"""A multiscale variant of the Canny detector that suppresses texture."""

import numpy as np
from scipy import ndimage

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.image.pyramid import blur_planes

_SIGMAS = (1, 2, 4, 8)
_CLUTTER_DISTANCE = 14
_FULL_WEIGHT_LENGTH = 100
_HALF_STRENGTH = 8.0
_RGB_TO_RELATIVE_XYZ = np.array(
    [[0.4339, 0.3762, 0.1899], [0.2127, 0.7151, 0.0722], [0.0178, 0.1094, 0.8728]], np.float32
)


def _convert_to_lab(planes: Array) -> Array:
    """Convert sRGB to CIELAB and double the chroma, which is nearly invariant to shading.

    scikit-image's conversion takes longer than the whole detector.
    """
    levels = np.linspace(0, 1, 4081, dtype=np.float32)
    table = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    linear = table.take((planes * 16 + 0.5).astype(np.int32))
    xyz = linear if len(planes) == 1 else np.tensordot(_RGB_TO_RELATIVE_XYZ, linear, 1)
    roots = np.where(xyz > 0.008856, np.exp(np.log(xyz + 1e-9) / 3), 7.787 * xyz + 16 / 116)
    if len(planes) == 1:
        return np.asarray(116 * roots)
    x, y, z = roots
    return np.stack([116 * y, 1000 * (x - y), 400 * (y - z)])


@kernel
def _compute_structure_tensor(features: Array) -> Array:
    """Return the gradient products (yy, xx, xy), summed over `features`, by central differences."""
    _, height, width = features.shape
    tensor, dx = np.zeros((3, height, width), np.float32), np.empty(width, np.float32)
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        yy, xx, xy, scale = (
            tensor[0, y],
            tensor[1, y],
            tensor[2, y],
            np.float32(1 / (below - above)),
        )
        for plane in features:
            upper, row, lower = plane[above], plane[y], plane[below]
            dx[0], dx[-1] = row[1] - row[0], row[-1] - row[-2]
            for x in range(width - 2):
                dx[x + 1] = (row[x + 2] - row[x]) * np.float32(0.5)
            for x in range(width):
                dy = (lower[x] - upper[x]) * scale
                yy[x] += dy * dy
                xx[x] += dx[x] * dx[x]
                xy[x] += dy * dx[x]
    return tensor


@kernel
def _sample_bilinear(plane: Array, y: float, x: float) -> float:
    height, width = plane.shape
    y, x = min(max(y, 0.0), height - 1.0), min(max(x, 0.0), width - 1.0)
    top, left = min(int(y), height - 2), min(int(x), width - 2)
    upper = plane[top, left] + (x - left) * (plane[top, left + 1] - plane[top, left])
    lower = plane[top + 1, left] + (x - left) * (plane[top + 1, left + 1] - plane[top + 1, left])
    return float(upper + (y - top) * (lower - upper))


@kernel
def _suppress_nonmaxima(contrast: Array, tensor: Array, clutter: Array) -> tuple[Array, Array]:
    """Return the ridges of `contrast`, attenuated in `clutter`, and their subpixel offsets."""
    strength, offsets = np.zeros_like(contrast), np.zeros_like(tensor[:2])
    for y in range(len(contrast)):
        for x in range(contrast.shape[1]):
            value, difference = contrast[y, x], tensor[0, y, x] - tensor[1, y, x]
            if value <= _HALF_STRENGTH / 4:
                continue
            cosine = difference / (np.sqrt(difference**2 + 4 * tensor[2, y, x] ** 2) + 1e-9)
            dy = np.sqrt(max(1 + cosine, 0) / 2)  # the dominant eigenvector, by the half angle
            dx = np.copysign(np.sqrt(max(1 - cosine, 0) / 2), tensor[2, y, x])
            forward = _sample_bilinear(contrast, y + dy, x + dx)
            backward = _sample_bilinear(contrast, y - dy, x - dx)
            if value > forward and value >= backward:
                shift = (forward - backward) / (2 * (2 * value - forward - backward))
                offsets[0, y, x], offsets[1, y, x] = shift * dy, shift * dx
                # An object boundary has at least one smooth side; an edge in a texture has none.
                dy, dx = _CLUTTER_DISTANCE * dy, _CLUTTER_DISTANCE * dx
                forward = _sample_bilinear(clutter, y + dy, x + dx)
                backward = _sample_bilinear(clutter, y - dy, x - dx)
                strength[y, x] = value / (1 + 0.5 * min(forward, backward))
    return strength, offsets


@kernel
def _remove_corners(strength: Array) -> None:
    """Thin ridges in place: clear each pixel whose neighbors stay 8-connected without it."""
    for y in range(1, len(strength) - 1):
        for x in range(1, strength.shape[1] - 1):
            if strength[y, x] == 0:
                continue
            for dy, dx in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
                is_corner = min(strength[y + dy, x], strength[y, x + dx]) > 0
                behind = max(strength[y - dy, x], strength[y, x - dx], strength[y - dy, x - dx])
                if is_corner and behind == 0:
                    strength[y, x] = 0


def detect_ridges(planes: Array) -> tuple[Array, Array]:
    """Return the thinned gradient contrast (H, W), and each ridge's subpixel offset (2, H, W)."""
    lab = _convert_to_lab(planes)
    roughness = np.sqrt(_compute_structure_tensor(blur_planes(lab, 0.8))[:2].sum(axis=0))
    # The opening removes isolated edges, so only texture boundaries remain as steps.
    texture = 20 * np.log1p(ndimage.grey_opening(blur_planes(roughness, 1), 9))
    features = np.concatenate([lab, texture[None]])
    contrast, total = np.zeros_like(texture), np.zeros((3, *texture.shape), np.float32)
    for sigma in _SIGMAS:
        yy, xx, xy = tensor = sigma**1.5 * _compute_structure_tensor(blur_planes(features, sigma))
        contrast += np.sqrt(np.sqrt(np.square(yy - xx) + 4 * np.square(xy)))
        total += tensor
    strength, offsets = _suppress_nonmaxima(contrast, total, blur_planes(roughness, 5))
    strength[strength <= _HALF_STRENGTH / 4] = 0
    _remove_corners(strength)
    return strength, offsets


def upsample_ridges(strength: Array, offsets: Array, factor: int, shape: tuple[int, ...]) -> Array:
    """Redraw the ridges `factor` times larger, as segments between their subpixel positions."""
    result, padded = np.zeros(shape, np.float32), np.pad(strength, 1)
    positions = (np.indices(strength.shape) + offsets + 0.5) * factor
    for dy, dx in ((0, 1), (1, -1), (1, 0), (1, 1)):
        weaker = np.minimum(
            strength, padded[1 + dy :, 1 + dx :][: len(strength), : strength.shape[1]]
        )
        y, x = np.nonzero(weaker)
        start, stop = (
            np.floor(positions[:, y, x]) + 0.5,
            np.floor(positions[:, y + dy, x + dx]) + 0.5,
        )
        length = np.maximum(np.abs(stop - start).max(axis=0), 1)
        for step in range(2 * factor + 2):
            points = (start + (stop - start) * np.minimum(step / length, 1)).astype(int)
            indices = np.ravel_multi_index(tuple(points), shape, mode="clip")
            np.maximum.at(result.ravel(), indices, weaker[y, x])
    _remove_corners(result)
    return result


def apply_soft_hysteresis(strength: Array) -> None:
    """Weight `strength` in place by its contour's length and mean, and map it to [0, 1)."""
    is_ridge = strength > 0
    labels = ndimage.label(is_ridge, np.ones((3, 3), bool))[0][is_ridge]
    values = strength[is_ridge]
    length = np.bincount(labels)[labels]
    mean = np.bincount(labels, values)[labels] / length
    values = np.sqrt(values * mean) * np.minimum(length / _FULL_WEIGHT_LENGTH, 1) ** 0.15
    strength[is_ridge] = values / (values + _HALF_STRENGTH)
