"""Synthetic clips with ground truth, made from scikit-image's photographs."""

import numpy as np
from scipy import ndimage
from skimage import data, transform


def load_photograph(height, width, name="coffee"):
    return transform.resize(getattr(data, name)(), (height, width), preserve_range=True)


def add_noise(frames, deviation=2):
    noise = np.random.default_rng(0).standard_normal(np.shape(frames), np.float32)
    return (frames + deviation * noise).clip(0, 255).round().astype(np.uint8)


def draw_ellipse(shape, x, y, x_radius, y_radius):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return ((columns - x) / x_radius) ** 2 + ((rows - y) / y_radius) ** 2 < 1


def render_view(scene, shape, x=0, y=0, degrees=0, zoom=1):
    """What a camera sees of `scene`, displaced by (x, y) from its center."""
    cosine, sine = np.cos(np.radians(degrees)) / zoom, np.sin(np.radians(degrees)) / zoom
    matrix = np.array([[cosine, -sine], [sine, cosine]])
    offset = (np.array(scene.shape[:2]) - 1) / 2 + (y, x) - matrix @ (np.array(shape) - 1) / 2
    channels = [ndimage.affine_transform(scene[..., c], matrix, offset, shape) for c in range(3)]
    return np.dstack(channels)


def add_crossing_object(backgrounds, centers, radii=(14, 20), color=(30, 60, 160)):
    """Noisy frames with a striped ellipse at each of `centers`, and its masks."""
    frames, shape = np.array(backgrounds, np.float32), np.shape(backgrounds)[1:3]
    masks = np.stack([draw_ellipse(shape, x, y, *radii) for x, y in centers])
    rows, columns = np.indices(shape)
    for frame, mask, (x, y) in zip(frames, masks, centers, strict=True):
        stripes = 15 * np.sin((columns - x) / 2) * np.sin((rows - y) / 2)
        frame[mask] = color + stripes[mask, None]
    return add_noise(frames), masks


def compute_psnr(actual, expected):
    return 10 * np.log10(255**2 / np.mean((np.asarray(actual, float) - expected) ** 2))
