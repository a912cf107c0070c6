"""Test images and noise generators for the image benchmarks."""

import io
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont


def load_images(data_directory, pattern):
    paths = sorted((data_directory / "images").glob(pattern))
    if not paths:
        raise SystemExit(f"no {pattern} in {data_directory / 'images'}")
    return [np.asarray(Image.open(path)) for path in paths]


def add_salt_and_pepper(image, density, rng):
    """Return the noisy image and the mask of corrupted pixels."""
    corrupted = rng.random(image.shape) < density
    return np.where(corrupted, rng.choice(np.uint8([0, 255]), image.shape), image), corrupted


def add_random_impulses(image, density, rng):
    """Return the noisy image and the mask of corrupted pixels."""
    corrupted = rng.random(image.shape) < density
    return np.where(corrupted, rng.integers(0, 256, image.shape, np.uint8), image), corrupted


def load_photographs(data_directory, held_out):
    """Return the photographs used for tuning, or every third one, which was held out."""
    patterns = ("classic/*.png", "colour/*.png", "bsds/*.jpg", "overlay/images/*.png")
    images = [image for pattern in patterns for image in load_images(data_directory, pattern)]
    return [image for index, image in enumerate(images) if (index % 3 == 1) == held_out]


def compress_jpeg(image, quality):
    """Return `image` after JPEG compression with 4:2:0 chroma subsampling."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=int(quality))
    return np.asarray(Image.open(buffer))


def add_text(image, text, font_name, size, color, rng, outline_width=0):
    """Draw antialiased `text` at a random position; return the RGB image and the true mask."""
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", font_name), size)
    canvas = Image.fromarray(image).convert("RGB")
    _, _, right, bottom = font.getbbox(text)
    position = [rng.integers(4, max(n, 5)) for n in np.subtract(canvas.size, (right, bottom)) - 4]
    mask = Image.new("L", canvas.size)
    for target, fill, outline in ((canvas, color, (0, 0, 0)), (mask, 255, 255)):
        draw = ImageDraw.Draw(target)
        draw.text(position, text, fill, font, stroke_width=outline_width, stroke_fill=outline)
    return np.asarray(canvas), np.asarray(mask) > 0


def make_date(rng):
    year, month, day, hour, minute = rng.integers([1990, 1, 1, 0, 0], [2030, 13, 29, 24, 60])
    formats = (
        f"{year}-{month:02}-{day:02}",
        f"{day:02}/{month:02}/{year} {hour:02}:{minute:02}",
        f"'{year % 100:02} {month} {day}",
        f"{day:02}.{month:02}.{year}",
    )
    return formats[rng.integers(len(formats))]


def make_star_field(rng, fwhm, size=384, star_count=300):
    """Return a 16-bit frame's expected counts, and the rounded (row, column) of each star."""
    positions = rng.uniform(4, size - 5, (star_count, 2))
    offsets = np.arange(size) - positions[..., None]
    rows, columns = np.exp(-4 * np.log(2) * (offsets / fwhm) ** 2).swapaxes(0, 1)
    peaks = np.exp(rng.uniform(np.log(200), np.log(40_000), star_count))
    return (1000 + (rows.T * peaks) @ columns).clip(0, 60_000), positions.round().astype(int)


def add_hot_pixels(frame, density, low, high, rng):
    """Return `frame` with a fraction `density` set to values in [low, high), and their mask."""
    corrupted = rng.random(frame.shape) < density
    return np.where(corrupted, rng.integers(low, high, frame.shape, frame.dtype), frame), corrupted
