import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage


@pytest.fixture
def image_directory():
    """The `images` subdirectory of the benchmark data in RANKSPLIT_DATA."""
    if "RANKSPLIT_DATA" not in os.environ:
        pytest.skip("RANKSPLIT_DATA is not set")
    return Path(os.environ["RANKSPLIT_DATA"]) / "images"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def make_scene():
    """A factory of 8-bit images with shading, sharp edges, stripes and weak noise."""

    def make_image(height=96, width=112, seed=0, color=False):
        rng = np.random.default_rng(seed)
        fields = ndimage.gaussian_filter(rng.normal(size=(5, height, width)), (0, 7, 7))
        fields /= fields.std()
        y, x = np.indices((height, width))
        stripes = np.sin(x * rng.uniform(0.5, 1.2) + y * rng.uniform(-1, 1)) * (fields[1] > 0.5)
        gray = rng.uniform(80, 130) + 12 * fields[0] + 50 * (fields[2] > 0) + 25 * stripes
        gray = ndimage.gaussian_filter(gray, 0.6) + rng.normal(size=gray.shape)
        if color:
            gray = np.dstack([gray + 12 * fields[3], gray, gray + 12 * fields[4]])
        return gray.clip(5, 250).round().astype(np.uint8)

    return make_image


@pytest.fixture
def add_salt_and_pepper(rng):
    """A function that adds salt-and-pepper noise to an 8-bit image."""

    def add_noise(image, density):
        extremes = rng.choice(np.uint8([0, 255]), image.shape)
        return np.where(rng.random(image.shape) < density, extremes, image)

    return add_noise


@pytest.fixture
def compress_jpeg():
    """A function that returns an 8-bit image after JPEG compression."""

    def compress_image(image, quality):
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "JPEG", quality=quality)
        return np.asarray(Image.open(buffer))

    return compress_image
