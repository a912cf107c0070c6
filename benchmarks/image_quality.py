"""Quality of denoising and overlay removal, compared with baseline methods.

Usage: python benchmarks/image_quality.py DATA [impulses] [clean] [models] [overlay]
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from harness import start_table
from image_data import add_random_impulses, add_salt_and_pepper, load_images, load_photographs
from scipy import ndimage
from skimage.restoration import inpaint_biharmonic

import ranksplit as rs
from ranksplit.metrics import fsim, psnr


def format_mean(score, truths, estimates, digits=2):
    return f"{np.mean(list(map(score, truths, estimates))):.{digits}f}"


def inpaint_baseline(image, mask):
    return (
        255 * inpaint_biharmonic(image, mask, channel_axis=-1 if image.ndim == 3 else None)
    ).round()


def benchmark_impulses(data_directory):
    clean = load_images(data_directory, "classic/*.png")
    print_row = start_table(
        "noise", "denoise, dB", "FSIM", "3x3 median", "biharmonic with the true mask"
    )
    cases = [("salt and pepper", add_salt_and_pepper, density, 0) for density in (0.1, 0.3, 0.5)]
    cases += [("random values", add_random_impulses, density, 0) for density in (0.1, 0.3)]
    cases += [("salt and pepper, Gaussian 10,", add_salt_and_pepper, 0.1, 10)]
    for name, corrupt, density, sigma in cases:
        rng = np.random.default_rng(0)
        gaussian = [rng.normal(image, sigma).round().clip(0, 255).astype("u1") for image in clean]
        noisy, masks = zip(*(corrupt(image, density, rng) for image in gaussian), strict=True)
        restored = list(map(rs.image.denoise, noisy))
        print_row(
            f"{name} {density:.0%}",
            format_mean(psnr, clean, restored),
            format_mean(fsim, clean, restored, 4),
            format_mean(psnr, clean, (ndimage.median_filter(image, 3) for image in noisy)),
            format_mean(psnr, clean, map(inpaint_baseline, noisy, masks)),
        )


def benchmark_clean_images(data_directory):
    print_row = start_table(
        "clean images", "count", "changed by denoise", "changed by remove_overlay"
    )
    sets = {
        "tuning": load_photographs(data_directory, held_out=False),
        "held out": load_photographs(data_directory, held_out=True),
        "IQA references": load_images(data_directory, "iqa/*_ref.png"),
    }
    for name, images in sets.items():
        denoised = sum(not np.array_equal(rs.image.denoise(image), image) for image in images)
        print_row(name, len(images), denoised, sum(rs.image.find_overlay(i).any() for i in images))


def benchmark_models(data_directory):
    clean = [image[96:160, 96:160] for image in load_images(data_directory, "classic/*.png")]
    print_row = start_table("method, 64x64 centers", "salt and pepper 10%", "random values 10%")
    for method in ("auto", "pcp", "tnn", "nnwnn", "gnrpca"):
        scores = []
        for corrupt in (add_salt_and_pepper, add_random_impulses):
            rng = np.random.default_rng(0)
            noisy = [corrupt(image, 0.1, rng)[0] for image in clean]
            scores.append(
                format_mean(psnr, clean, map(partial(rs.image.denoise, method=method), noisy))
            )
        print_row(method, *scores)


def decompose_channels(method, image):
    with warnings.catch_warnings(action="ignore"):
        planes = [rs.decompose(np.float32(p), method=method).low_rank for p in image.T]
    return np.stack(planes).T.clip(0, 255)


def benchmark_overlay(data_directory):
    clean = load_images(data_directory, "overlay/images/*.png")
    print_row = start_table(
        "mask", "with the mask", "biharmonic", "without the mask", "input", "PCP", "Fast PCP"
    )
    for name in ("text", "star_small", "square_small", "column"):
        mask = load_images(data_directory, f"overlay/masks/{name}.png")[0] > 0
        overlaid = [np.where(mask[..., None], np.uint8(255), image) for image in clean]
        methods = (
            partial(rs.image.remove_overlay, mask=mask),
            partial(inpaint_baseline, mask=mask),
            rs.image.remove_overlay,
            np.asarray,
            partial(decompose_channels, "ialm"),
            partial(decompose_channels, "fastpcp"),
        )
        print_row(name, *(format_mean(psnr, clean, map(method, overlaid)) for method in methods))


if __name__ == "__main__":
    sections = {
        "impulses": benchmark_impulses,
        "clean": benchmark_clean_images,
        "models": benchmark_models,
        "overlay": benchmark_overlay,
    }
    for name in sys.argv[2:] or sections:
        sections[name](Path(sys.argv[1]))
