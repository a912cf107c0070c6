"""Speed of denoising, illumination removal and alignment, compared with a baseline.

Usage: python benchmarks/image_speed.py DATA [denoising] [illumination] [alignment]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import start_table, time_call
from image_data import add_random_impulses, add_salt_and_pepper, load_images
from scipy import ndimage
from skimage.restoration import denoise_nl_means
from skimage.transform import EuclideanTransform

import ranksplit as rs


def run_numpy_pcp(matrix, tol, bases=None):
    """IALM with a full SVD; with `bases` (n, pixels, k), RASL's inner loop. Returns L and z."""
    lam, mu = max(matrix.shape) ** -0.5, 1.25 / np.linalg.norm(matrix, 2)
    sparse, dual, warped, z = 0, 0, matrix, None
    rho = 1.5 if bases is None else 1.25
    for _ in range(100):
        left, values, right = np.linalg.svd(warped - sparse + dual, full_matrices=False)
        low = (left * np.maximum(values - 1 / mu, 0)) @ right
        target = warped - low + dual
        sparse = target - target.clip(-lam / mu, lam / mu)
        if bases is not None:
            z = bases.mT @ (low + sparse - matrix - dual).T[..., None]
            warped = matrix + (bases @ z)[..., 0].T
        residual = warped - low - sparse
        dual, mu = (dual + residual) / rho, mu * rho
        if np.linalg.norm(residual) <= tol * np.linalg.norm(matrix):
            break
    return low, z


def run_numpy_rasl(stack):
    """The published algorithm on the same window; returns transforms as `align` does."""
    shape = np.array(stack.shape[1:])
    y, x = np.meshgrid(*(np.arange(size // 8, size - size // 8) for size in shape), indexing="ij")
    points = np.stack([y.ravel(), x.ravel(), np.ones(y.size)])
    layers = [(image, *np.gradient(image)) for image in stack.astype(float)]
    warps = np.tile(np.eye(3), (len(stack), 1, 1))
    for _ in range(50):
        columns, jacobians = [], []
        for planes, coordinates in zip(layers, warps[:, :2] @ points, strict=True):
            value, *slopes = (
                ndimage.map_coordinates(p, coordinates, order=1, mode="nearest") for p in planes
            )
            length = np.linalg.norm(value)
            raw = np.concatenate([slope * points for slope in slopes]).T / length
            columns.append(value / length)
            jacobians.append(raw - np.outer(columns[-1], columns[-1] @ raw))
        bases, triangles = np.linalg.qr(np.stack(jacobians))
        _, z = run_numpy_pcp(np.column_stack(columns), 1e-6, bases)
        steps = np.linalg.solve(triangles, z).reshape(-1, 2, 3)
        steps -= steps.mean(axis=0)
        warps[:, :2] += steps
        if np.abs(steps @ points).max() < 0.01:
            break
    return warps


def benchmark_denoising(data_directory):
    rng = np.random.default_rng(0)
    small, color = (
        load_images(data_directory, "classic/boat.png")[0],
        load_images(data_directory, "colour/kodim05.png")[0],
    )
    gray = color[..., 1].copy()
    print_row = start_table(
        "image", "noise", "denoise, s", "µs a pixel", "denoise_nl_means, s", "ratio"
    )
    for image in (small, gray, color, np.tile(gray, (2, 2))):
        baseline = partial(denoise_nl_means, channel_axis=-1 if image.ndim == 3 else None)
        for corrupt in (add_salt_and_pepper, add_random_impulses):
            noisy, _ = corrupt(image, 0.1, rng)
            seconds, baseline_seconds = (
                time_call(partial(f, noisy))[0] for f in (rs.image.denoise, baseline)
            )
            rate = 1e6 * seconds / np.prod(image.shape[:2])
            print_row(
                image.shape,
                corrupt.__name__.removeprefix("add_"),
                seconds,
                rate,
                baseline_seconds,
                seconds / baseline_seconds,
            )


def benchmark_illumination(data_directory):
    stack = np.stack(load_images(data_directory, "yaleb/yaleB01/*.png"))
    matrix = stack.reshape(len(stack), -1).T.astype(float)
    seconds, result = time_call(partial(rs.image.remove_illumination, stack))
    print_row = start_table(
        "plain IALM, tol", "ranksplit, s", "plain NumPy, s", "speed-up", "difference of L"
    )
    for tol in (1e-3, 1e-7):  # ranksplit's tolerance, and the published one
        baseline_seconds, (low, _) = time_call(partial(run_numpy_pcp, matrix, tol))
        difference = np.linalg.norm(
            low.T - result.low_rank.reshape(len(stack), -1)
        ) / np.linalg.norm(low)
        print_row(tol, seconds, baseline_seconds, baseline_seconds / seconds, difference)


def make_warped_stack(reference, rng):
    """Return 20 shifted, rotated, dimmed and occluded copies of `reference`, and their warps."""
    side, stack, warps = len(reference), [], []
    center = EuclideanTransform(translation=(side / 2, side / 2))
    for _ in range(20):
        motion = EuclideanTransform(
            rotation=rng.uniform(-0.08, 0.08), translation=rng.uniform(-3, 3, 2)
        )
        warps.append(center.params @ motion.params @ center.inverse.params)
        image = ndimage.affine_transform(reference * rng.uniform(0.6, 1), warps[-1], mode="nearest")
        y, x = rng.integers(0, side * 3 // 4, 2)
        image[y : y + side // 5, x : x + side // 5] = rng.uniform(0, 255)
        stack.append(image.clip(0, 255).round().astype(np.uint8))
    return np.stack(stack), np.stack(warps)


def format_alignment_error(planted, transforms, side):
    """Format the mean and maximum distance, in pixels, of four mapped points from their means."""
    mapped_points = (
        planted
        @ transforms
        @ (np.array([[1, 1, 3, 3], [1, 3, 1, 3], [0] * 4]) * side / 4 + [[0], [0], [1]])
    )
    distances = np.linalg.norm(mapped_points - mapped_points.mean(axis=0), axis=1)
    return f"{distances.mean():.3f} / {distances.max():.3f}"


def benchmark_alignment(data_directory):
    reference = load_images(data_directory, "classic/cameraman.png")[0][32:160, 64:192]
    stack, planted = make_warped_stack(reference, np.random.default_rng(0))
    stacks = {"planted": stack}
    stacks |= {
        name: np.stack(load_images(data_directory, f"rasl/{name}/*.png"))
        for name in ("dummy", "digits")
    }
    print_row = start_table(
        "stack", "align, s", "plain NumPy, s", "speed-up", "error, mean / max", "plain"
    )
    for name, stack in stacks.items():
        seconds, result = time_call(partial(rs.image.align, stack))
        baseline_seconds, warps = time_call(partial(run_numpy_rasl, stack))
        errors = [
            format_alignment_error(planted, transforms, len(reference)) if name == "planted" else ""
            for transforms in (result.transforms, warps)
        ]
        print_row(
            f"{name} {stack.shape}", seconds, baseline_seconds, baseline_seconds / seconds, *errors
        )


if __name__ == "__main__":
    sections = {
        "denoising": benchmark_denoising,
        "illumination": benchmark_illumination,
        "alignment": benchmark_alignment,
    }
    for name in sys.argv[2:] or sections:
        sections[name](Path(sys.argv[1]))
