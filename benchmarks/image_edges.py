"""ODS F-measure on BSDS images with 10% salt and pepper, scored by pyEdgeEval.

Usage: python benchmarks/image_edges.py DATA

pyEdgeEval's matching is too slow for a sweep. Each detector's best setting for the whole set is
found with a quick distance test, and pyEdgeEval scores that setting and the next two best.
"""

import sys
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from harness import start_table
from image_data import add_salt_and_pepper, load_images
from pyEdgeEval.common.binary_label import evaluate_boundaries_threshold_multiple_gts
from scipy import ndimage
from skimage.color import rgb2gray
from skimage.feature import canny

import ranksplit as rs


def compute_f_measure(counts):
    recalled, true, correct, predicted = np.sum(counts, axis=0).ravel()
    recall, precision = recalled / true, correct / max(predicted, 1)
    return float(2 * recall * precision / max(recall + precision, 1e-9))


def count_exact_matches(edges, truth):
    return evaluate_boundaries_threshold_multiple_gts(np.array([0.5]), np.float64(edges), truth)


def count_approximate_matches(edges, truth, near_truth):
    """Return pyEdgeEval's counts, approximated by allowing one-to-many matches."""
    near = ndimage.maximum_filter(edges, 5)
    return truth[:, near].sum(), truth.sum(), near_truth[edges].sum(), edges.sum()


def select_best_setting(candidates, truths):
    """Return the highest (F-measure, setting) among `candidates`, {setting: edge maps}."""
    near = [ndimage.maximum_filter(truth.any(axis=0), 5) for truth in truths]
    approximate = {
        name: compute_f_measure(list(map(count_approximate_matches, maps, truths, near)))
        for name, maps in candidates.items()
    }
    shortlist = sorted(approximate, key=approximate.get)[-3:]
    return max(
        (compute_f_measure(list(map(count_exact_matches, candidates[n], truths))), n)
        for n in shortlist
    )


def sweep_canny(images):
    """Return {setting: edge maps}; thresholds scale as 1 / sigma, for a fixed step height."""
    return {
        f"sigma {sigma}, high {high / sigma:.3f}": [
            canny(image, sigma, 0.4 * high / sigma, high / sigma, mode="nearest")
            for image in images
        ]
        for sigma in (1.5, 2, 3, 4)
        for high in (0.3, 0.42, 0.6, 0.85)
    }


def main(data_directory):
    clean, rng = load_images(data_directory, "bsds/*.jpg"), np.random.default_rng(0)
    truths = [
        np.load(path)["boundaries"] for path in sorted(data_directory.glob("images/bsds/*.npz"))
    ]
    noisy = [add_salt_and_pepper(image, 0.1, rng)[0] for image in clean]
    print_row = start_table("detector", "input", "ODS", "setting")
    strengths = list(map(rs.image.edge_strength, noisy))
    levels = {f"threshold {t:.3f}": [s > t for s in strengths] for t in np.arange(0.4, 0.6, 0.025)}
    print_row("edge_strength", "noisy", *select_best_setting(levels, truths))
    print_row(
        "edges", "noisy", *select_best_setting({"default": [s > 0.5 for s in strengths]}, truths)
    )
    print_row(
        "Canny", "clean", *select_best_setting(sweep_canny(list(map(rgb2gray, clean))), truths)
    )
    filters = {
        "median 3x3": partial(cv2.medianBlur, ksize=3),
        "Gaussian 1.5": partial(cv2.GaussianBlur, ksize=(0, 0), sigmaX=1.5),
        "bilateral": partial(cv2.bilateralFilter, d=9, sigmaColor=150, sigmaSpace=3),
    }
    for name, smooth in filters.items():
        grays = [rgb2gray(smooth(image)) for image in noisy]
        print_row(f"{name}, Canny", "noisy", *select_best_setting(sweep_canny(grays), truths))
    published = [rs.image.edges(image, method="published") for image in noisy]
    print_row("published pipeline", "noisy", *select_best_setting({"fixed": published}, truths))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
