"""Cases with an exact answer, made from photographs: shake, a still image, and small objects.

python benchmarks/video_synthetic.py DATA_DIRECTORY
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from harness import start_table
from PIL import Image
from scipy import ndimage

import ranksplit as rs

NOISE = 2


def add_noise(image, rng):
    noisy = image + NOISE * rng.standard_normal(image.shape, np.float32)
    return noisy.clip(0, 255).round().astype(np.uint8)


def compute_psnr(actual, expected):
    return 10 * np.log10(255**2 / np.mean((np.asarray(actual, float) - expected) ** 2))


def shake_view(photograph, size, rng):
    """A central crop of `size`, displaced by up to 15 pixels and rotated by up to 1 degree."""
    center = np.array(photograph.shape[1::-1]) / 2
    matrix = cv2.getRotationMatrix2D(tuple(center), rng.uniform(-1, 1), 1)
    matrix[:, 2] += np.array(size) / 2 - center + rng.uniform(-15, 15, 2)
    return cv2.warpAffine(photograph, matrix, size, flags=cv2.INTER_LANCZOS4).astype(np.float32)


def measure_shake(photograph, rng):
    views = np.stack([shake_view(photograph, (320, 240), rng) for _ in range(30)])
    frames = list(rs.video.separate(add_noise(views, rng)))
    psnr = compute_psnr([frame.background for frame in frames], views)
    return 100 * np.mean([frame.mask for frame in frames]), psnr


def measure_still_image(photograph, rng):
    height, width = photograph.shape[0] - 60, photograph.shape[1] - 60
    views = [shake_view(photograph, (width, height), rng) for _ in range(7)]
    photographs = [view.copy() for view in views]
    for image in photographs * 3:
        center = rng.integers((width, height)).tolist()
        cv2.ellipse(image, center, (20, 60), 0, 0, 360, rng.uniform(0, 255, 3).tolist(), -1)
    still = rs.video.estimate_background([add_noise(image, rng) for image in photographs])
    return compute_psnr(still, views[0])


def measure_small_objects(photograph, rng):
    """The fraction of the discs that are masked, and the number of false regions."""
    scene = cv2.resize(photograph, (1920, 1080), interpolation=cv2.INTER_CUBIC) * np.float32(0.7)
    rows, columns = np.ogrid[:1080, :1920]
    truth = np.zeros((16, 1080, 1920), bool)
    for index, mask in enumerate(truth):
        for row, diameter in enumerate((4, 5, 6, 8, 10)):
            x, y = 100 + 107.3 * index, 100 + 200.4 * row + 3.1 * index
            mask |= (columns - x) ** 2 + (rows - y) ** 2 <= diameter**2 / 4
    images = [add_noise(scene + np.float32(30 * NOISE) * mask[..., None], rng) for mask in truth]
    detected_count = false_count = 0
    for frame, mask in zip(rs.video.separate(images), truth, strict=True):
        detected_count += np.unique(ndimage.label(mask)[0][mask & frame.mask]).size
        labels, region_count = ndimage.label(frame.mask)
        false_count += region_count - np.unique(labels[mask & frame.mask]).size
    return detected_count / (5 * len(truth)), false_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="contains images/colour/*.png")
    columns = "shake, % masked", "shake, dB", "still image, dB", "discs, recall", "false regions"
    print_row = start_table("photograph", *columns)
    for path in sorted(parser.parse_args().data.glob("images/colour/*.png")):
        photograph, rng = np.asarray(Image.open(path).convert("RGB")), np.random.default_rng(0)
        print_row(
            path.stem,
            *measure_shake(photograph, rng),
            measure_still_image(photograph, rng),
            *measure_small_objects(photograph, rng),
        )


if __name__ == "__main__":
    main()
