"""Detection of date stamps, hot pixels and compressed impulses, on tuning and held-out images.

Usage: python benchmarks/image_defects.py DATA [stamps] [hot] [jpeg]
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from harness import start_table
from image_data import (
    add_hot_pixels,
    add_salt_and_pepper,
    add_text,
    compress_jpeg,
    load_photographs,
    make_date,
    make_star_field,
)
from PIL import Image
from scipy import ndimage

import ranksplit as rs
from ranksplit.metrics import psnr

TUNING_COLORS, HELD_OUT_COLORS = ["#ff8c00", "#ffe600", "white"], ["red", "#00ff40"]
TUNING_FONTS, HELD_OUT_FONTS = ["DejaVuSansMono-Bold.ttf", "DejaVuSans.ttf"], ["STIXGeneralBol.ttf"]


def convert_photographs(data_directory, held_out, mode):
    images = load_photographs(data_directory, held_out)
    return [np.asarray(Image.fromarray(image).convert(mode))[:256, :320] for image in images]


def benchmark_stamps(data_directory):
    print_row = start_table("photographs", "stamps", "found", "within 2 dB of the true mask")
    for held_out in (False, True):
        images, rng = convert_photographs(data_directory, held_out, "RGB"), np.random.default_rng(7)
        colors = TUNING_COLORS + HELD_OUT_COLORS * held_out
        styles = list(product(colors, TUNING_FONTS + HELD_OUT_FONTS * held_out))
        outcomes = []
        for index in range(60):
            clean, (color, font) = images[rng.integers(len(images))], styles[index % len(styles)]
            size = int(rng.integers(16, 29))
            stamped, true_mask = add_text(clean, make_date(rng), font, size, color, rng)
            stamped = compress_jpeg(stamped, rng.integers(75, 96))
            mask = rs.image.find_overlay(stamped)
            actual, best = (
                psnr(clean, rs.image.remove_overlay(stamped, m)) for m in (mask, true_mask)
            )
            outcomes.append((mask[true_mask].mean() > 0.8, actual > best - 2))
        rates = (f"{rate:.0%}" for rate in np.mean(outcomes, axis=0))
        print_row("held out" if held_out else "tuning", len(outcomes), *rates)


def apply_selective_median(frame):
    """Replace the pixels over five Poisson deviations from their 3 x 3 median."""
    median = ndimage.median_filter(frame, 3)
    return np.where(np.abs(frame - 1.0 * median) > 5 * np.sqrt(median), median, frame)


def benchmark_hot_pixels(data_directory):
    """A pixel is repaired if its error halves, and a star is harmed if its center changes."""
    print_row = start_table("frames", "density", "repaired", "by median", "harmed", "by median")
    rng = np.random.default_rng(7)
    grays = convert_photographs(data_directory, True, "L")
    cases = {
        f"12-bit, white at {white}": [(100 + gray / 255 * (white - 100), None) for gray in grays]
        for white in (2100, 3600)
    }
    cases |= {f"stars, FWHM {w}": [make_star_field(rng, w) for _ in range(4)] for w in (1.6, 3)}
    for (name, frames), density in product(cases.items(), (1e-4, 5e-3)):
        repaired, harmed = ([], []), ([], [])
        for expected, stars in frames:
            clean = rng.poisson(expected).astype(np.uint16)
            limits = (2500, 4000) if stars is None else (2000, 60_000)
            noisy, corrupted = add_hot_pixels(clean, density, *limits, rng)
            visible = corrupted & (np.abs(noisy - expected) > 5 * np.sqrt(expected))
            for index, restore in enumerate((rs.image.denoise, apply_selective_median)):
                result = restore(noisy)
                is_halved = np.abs(result - expected) < np.abs(noisy - expected) / 2
                repaired[index].extend(is_halved[visible])
                changed = (result != noisy) & ~corrupted
                harmed[index].extend(changed.ravel() if stars is None else changed[*stars.T])
        rates = [f"{np.mean(x):.1%}" for x in repaired] + [f"{np.mean(x):.2%}" for x in harmed]
        print_row(name, f"{density:.2%}", *rates)


def benchmark_compressed_impulses(data_directory):
    print_row = start_table("held-out images", "density", "denoise, dB", "3x3 median")
    for mode, density in product(("L", "RGB"), (0.02, 0.1)):
        rng, scores = np.random.default_rng(7), []
        for clean in convert_photographs(data_directory, True, mode):
            noisy = compress_jpeg(add_salt_and_pepper(clean, density, rng)[0], 75)
            results = rs.image.denoise(noisy), ndimage.median_filter(noisy, 3, axes=(0, 1))
            scores.append([psnr(clean, result) for result in results])
        print_row(mode, f"{density:.0%}", *(f"{score:.1f}" for score in np.mean(scores, axis=0)))


if __name__ == "__main__":
    sections = {
        "stamps": benchmark_stamps,
        "hot": benchmark_hot_pixels,
        "jpeg": benchmark_compressed_impulses,
    }
    for name in sys.argv[2:] or sections:
        sections[name](Path(sys.argv[1]))
