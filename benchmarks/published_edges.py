"""Fidelity against noise density for three filters, and edge maps compared with Canny's."""

from pathlib import Path

import cv2
import numpy as np
from harness import start_table
from image_data import load_images
from PIL import Image
from published_survey import make_parser
from scipy import ndimage
from skimage.feature import canny

import ranksplit as rs
from ranksplit.comparison import Impulses

NAMES = "boat", "cameraman", "peppers"
DENSITIES = 0.02, 0.05, 0.1, 0.2
FILTERS = "input", "RPCA", "Gaussian", "bilateral", "3x3 median", "denoise"
DETECTORS = "Canny", "Gaussian, Canny", "bilateral, Canny", "median, Canny", "published pipeline"


def compute_fidelity(clean, filtered):
    return 1 - np.abs(filtered - np.float64(clean)).mean() / np.ptp(clean)


def detect_edges(image):
    """Run Canny with the settings of the pipeline's last stage."""
    return canny(image / 255, 1.4, 0.1, 0.2, mode="nearest")


def compute_agreement(truth, estimate):
    """Return the F-measure with a matching tolerance of one pixel."""
    precision = ndimage.maximum_filter(truth, 3)[estimate].mean()
    recall = ndimage.maximum_filter(estimate, 3)[truth].mean()
    return 2 * precision * recall / (precision + recall)


def run_trial(clean, noise):
    """Return the outputs of FILTERS, each at its highest fidelity, and of DETECTORS."""
    noisy = noise.on_pixels(clean)

    def select_best(candidates):
        return max(candidates, key=lambda image: compute_fidelity(clean, image))

    stages = rs.image.edge_stages(noisy, reference=clean)
    gaussian = select_best(cv2.GaussianBlur(noisy, (0, 0), s) for s in (0.5, 0.7, 1, 1.5, 2, 3))
    bilateral = select_best(
        cv2.bilateralFilter(noisy, -1, sigma_color, sigma_space)
        for sigma_color in (25, 50, 100, 200, 400)
        for sigma_space in (0.7, 1, 1.5, 2, 3)
    )
    baselines = gaussian, bilateral, ndimage.median_filter(noisy, 3)
    maps = *map(detect_edges, (noisy, *baselines)), stages.edges
    return (noisy, 255 * stages.filtered, *baselines, rs.image.denoise(noisy)), maps


def main():
    parser = make_parser(__doc__)
    parser.add_argument("-o", "--output", type=Path, help="an image of the edge maps at 10%%")
    arguments = parser.parse_args()
    clean = [load_images(arguments.data, f"classic/{name}.png")[0] for name in NAMES]
    trials = {
        density: [
            (c, *run_trial(c, Impulses(density, "salt-pepper", n))) for n, c in enumerate(clean)
        ]
        for density in DENSITIES
    }
    print_row = start_table("fidelity", *FILTERS)
    for density, runs in trials.items():
        scores = [
            [compute_fidelity(image, output) for output in filtered] for image, filtered, _ in runs
        ]
        print_row(f"{density:.0%}", *(f"{score:.3f}" for score in np.mean(scores, axis=0)))
    print_row = start_table("agreement with the clean image's edges", *DETECTORS)
    for density, runs in trials.items():
        scores = [
            [compute_agreement(detect_edges(image), edge_map) for edge_map in maps]
            for image, _, maps in runs
        ]
        print_row(f"{density:.0%}", *(f"{score:.3f}" for score in np.mean(scores, axis=0)))
    if arguments.output:
        montage = [
            [filtered[0], *(np.uint8(255) * edge_map for edge_map in (detect_edges(image), *maps))]
            for image, filtered, maps in trials[0.1]
        ]
        Image.fromarray(np.block(montage)).save(arguments.output)
        print(f"\n{arguments.output}: the input; Canny on the clean image;", "; ".join(DETECTORS))


if __name__ == "__main__":
    main()
