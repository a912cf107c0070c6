"""Robust estimation of a homography from point displacements."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel

_MAX_POINT_COUNT = 600
_HYPOTHESIS_COUNT = 96
_REFINEMENT_STEPS = 5
_TRIPLES = np.random.default_rng(0).random((_HYPOTHESIS_COUNT, 3))


def fit_homography(
    points: Array, displacements: Array, weights: Array, tolerance: float
) -> tuple[Array, float]:
    """The homography that most `points` (n, 2) follow to within about `tolerance` pixels.

    Also returns the fraction of the `weights` that follow it.
    """
    selected = np.flatnonzero(weights)
    if len(selected) < 4:
        return np.eye(3), 0.0
    if len(selected) > _MAX_POINT_COUNT:
        selected = selected[np.linspace(0, len(selected) - 1, _MAX_POINT_COUNT).astype(int)]
    points, weights = points[selected].T, weights[selected].astype(np.float32)
    center, scale = points.mean(axis=1), max(float(points.max()) / 2, 1)
    source = (points - center[:, None]) / scale
    pairs = np.vstack([source, source + displacements[selected].T / scale]).astype(np.float32, "C")
    parameters = _select_affine(pairs, weights, np.float32(tolerance / scale), _TRIPLES)
    support = _refine_homography(pairs, weights, np.float32(tolerance / scale), parameters)
    to_pixels = np.array([[scale, 0, center[0]], [0, scale, center[1]], [0, 0, 1]])
    from_pixels = np.array([[1, 0, -center[0]], [0, 1, -center[1]], [0, 0, scale]]) / scale
    homography = to_pixels @ np.append(parameters, 1).reshape(3, 3) @ from_pixels
    if not 0.1 < np.linalg.det(homography) < 10:
        return np.eye(3), 0.0
    return homography, support / float(weights.sum())


@kernel
def solve_symmetric(system: Array) -> Array:
    """Solve a positive definite `system` (n, n + 1) in place, from its upper triangle."""
    size = len(system)
    for j in range(size):
        for k in range(j + 1, size):
            ratio = system[j, k] / system[j, j]
            for i in range(k, size + 1):
                system[k, i] -= ratio * system[j, i]
    solution = np.empty(size)
    for j in range(size - 1, -1, -1):
        for k in range(j + 1, size):
            system[j, size] -= system[j, k] * solution[k]
        solution[j] = system[j, size] / system[j, j]
    return solution


@kernel
def _weigh_inliers(
    pairs: Array, weights: Array, tolerance: np.float32, parameters: Array, out: Array
) -> float:
    """Store the Geman-McClure weights of the `pairs` (x, y, x', y') in `out`; return their sum."""
    a, b, c, d, e, f, g, h = parameters.astype(np.float32)
    x, y, u, v = pairs[0], pairs[1], pairs[2], pairs[3]
    total, one, limit = np.float32(0), np.float32(1), np.float32(4) * tolerance * tolerance
    for i in range(len(out)):
        depth = g * x[i] + h * y[i] + one
        dx, dy = a * x[i] + b * y[i] + c - u[i] * depth, d * x[i] + e * y[i] + f - v[i] * depth
        root = limit / (limit + dx * dx + dy * dy)
        out[i] = weights[i] * root * root
        total += out[i]
    return float(total)


@kernel
def _select_affine(pairs: Array, weights: Array, tolerance: np.float32, triples: Array) -> Array:
    """RANSAC over the identity and the affine maps through `triples` of pairs."""
    best, candidate, inliers = np.zeros(8), np.zeros(8), np.empty_like(weights)
    best[0] = best[4] = 1
    best_support = _weigh_inliers(pairs, weights, tolerance, best, inliers)
    x, y = pairs[0], pairs[1]
    for triple in triples:
        i, j, k = int(triple[0] * len(x)), int(triple[1] * len(x)), int(triple[2] * len(x))
        area = (x[j] - x[i]) * (y[k] - y[i]) - (x[k] - x[i]) * (y[j] - y[i])
        if abs(area) < 0.02:
            continue
        for axis in range(2):
            z = pairs[2 + axis]
            a = ((z[j] - z[i]) * (y[k] - y[i]) - (z[k] - z[i]) * (y[j] - y[i])) / area
            b = ((x[j] - x[i]) * (z[k] - z[i]) - (x[k] - x[i]) * (z[j] - z[i])) / area
            candidate[3 * axis], candidate[3 * axis + 1] = a, b
            candidate[3 * axis + 2] = z[i] - a * x[i] - b * y[i]
        support = _weigh_inliers(pairs, weights, tolerance, candidate, inliers)
        if support > best_support:
            best_support, best, candidate = support, candidate, best
    return best


@kernel
def _refine_homography(
    pairs: Array, weights: Array, tolerance: np.float32, parameters: Array
) -> float:
    """Update `parameters` by reweighted least squares, and return the weight of the inliers."""
    count = len(weights)
    inliers, design = np.empty_like(weights), np.zeros((9, 2 * count), np.float32)
    for _ in range(_REFINEMENT_STEPS):
        _weigh_inliers(pairs, weights, tolerance, parameters, inliers)
        for i in range(count):
            x, y, root = pairs[0, i], pairs[1, i], np.sqrt(inliers[i])
            depth = parameters[6] * x + parameters[7] * y + 1
            for axis in range(2):
                z, j, k = pairs[2 + axis, i], axis * count + i, 3 * axis
                design[k, j], design[k + 1, j], design[k + 2, j] = root * x, root * y, root
                design[6, j], design[7, j] = -root * x * z, -root * y * z
                mapped = parameters[k] * x + parameters[k + 1] * y + parameters[k + 2]
                design[8, j] = root * (z * depth - mapped)
        system = np.empty((8, 9))
        for j in range(8):
            for k in range(j, 9):
                first, second, total = design[j], design[k], np.float32(0)
                for i in range(2 * count):
                    total += first[i] * second[i]
                system[j, k] = total
            system[j, j] += 0.05  # damps the parameters that clustered inliers leave undetermined
        step = solve_symmetric(system)
        for j in range(8):
            parameters[j] += step[j]
    return _weigh_inliers(pairs, weights, tolerance, parameters, inliers)
