"""Leave-one-out prediction of each pixel from a Gaussian model of similar patches.

A group of similar patches has a mean m and a covariance C of low numerical rank. A patch y whose
pixels have error variances D is fitted as m + C (C + D)^-1 (y - m). For D = t^2 I this multiplies
each singular value s of the group by s^2 / (s^2 + t^2); a very large entry of D marks a pixel as
missing, with no inner iteration. The same factorization gives each pixel's leave-one-out
prediction, which both fills missing pixels and tests for impulses.

The kernels process `LANE_COUNT` groups at once, one in each SIMD lane (the last axis).
"""

from functools import cache

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.backends.jit.simd import LANE_COUNT, broadcast_scalar, load_vector, store_vector
from ranksplit.image.patch_matching import compute_patch_offsets, find_similar_patches

MISSING_VARIANCE = 1e5
"""The error variance that marks a pixel as missing, for intensities in [0, 255]."""

_MIN_VARIANCE = np.float32(2)  # allows for quantization error


@cache
def make_prior_covariance(channel_count: int, side: int) -> Array:
    """Return a generic patch covariance: Matern 3/2, correlated channels, and a free mean."""
    y, x = np.indices((side, side)).reshape(2, -1)
    distance = np.hypot(y[:, None] - y, x[:, None] - x)
    matern = np.kron(0.98 + 0.02 * np.eye(channel_count), (1 + distance) * np.exp(-distance))
    offset = np.kron(np.eye(channel_count), np.full_like(distance, 10))
    return np.asarray(matern + offset, np.float32)


@kernel
def _allocate_aligned(row_count: int, column_count: int) -> Array:
    """Allocate a zero matrix of SIMD vectors, aligned to cache lines."""
    size = row_count * column_count * LANE_COUNT
    buffer = np.zeros(size + LANE_COUNT, np.float32)
    start = -(np.int64(buffer.ctypes.data) // 4) % LANE_COUNT
    return buffer[start : start + size].reshape(row_count, column_count, LANE_COUNT)


@kernel
def _center_group(group: Array, weights: Array, roots: Array, area: int, means: Array) -> None:
    """Subtract each patch's channel `means`, then the group mean; scale by sqrt(`weights`)."""
    size, count, _ = group.shape
    for start in range(0, size, area):
        for k in range(count):
            total = broadcast_scalar(0)
            for i in range(start, start + area):
                total = total + load_vector(group, (i, k, 0))
            store_vector(means, (0, k, 0), total * broadcast_scalar(1 / area))
        for i in range(start, start + area):
            mean = broadcast_scalar(0)
            for k in range(count):
                value = load_vector(group, (i, k, 0)) - load_vector(means, (0, k, 0))
                store_vector(group, (i, k, 0), value)
                mean = mean + value * load_vector(weights, (k, 0))
            for k in range(count):
                value = load_vector(group, (i, k, 0)) - mean
                store_vector(group, (i, k, 0), value * load_vector(roots, (k, 0)))


@kernel
def _compute_gram(group: Array, out: Array) -> None:
    """Compute the lower triangle of group @ group.T in 2 x 2 register blocks."""
    size, count, _ = group.shape
    for i in range(0, size, 2):
        for j in range(0, i + 1, 2):
            a = b = c = d = broadcast_scalar(0)
            for k in range(count):
                upper, lower = load_vector(group, (i, k, 0)), load_vector(group, (i + 1, k, 0))
                left, right = load_vector(group, (j, k, 0)), load_vector(group, (j + 1, k, 0))
                a, b = a + upper * left, b + upper * right
                c, d = c + lower * left, d + lower * right
            store_vector(out, (i, j, 0), a)
            store_vector(out, (i, j + 1, 0), b)
            store_vector(out, (i + 1, j, 0), c)
            store_vector(out, (i + 1, j + 1, 0), d)


@kernel
def _solve_ldl(system: Array, scratch: Array, out: Array) -> None:
    """Write A^-1 r for each r, then diag(A^-1), to `out`; `system` is A (lower), then the rows r.

    The factors of A = L D L' overwrite the lower triangle, and the inverse of L' the upper one.
    """
    size, zero, one = system.shape[1], broadcast_scalar(0), broadcast_scalar(1)
    for j in range(size):
        for k in range(j):
            scaled = load_vector(system, (j, k, 0)) * load_vector(scratch, (1, k, 0))
            store_vector(scratch, (0, k, 0), scaled)
        for i in range(len(system)):
            x = load_vector(system, (i, j, 0)) if i >= j else zero - load_vector(scratch, (0, i, 0))
            for k in range(0 if i >= j else i + 1, j):
                x = x - load_vector(system, (i, k, 0)) * load_vector(scratch, (0, k, 0))
            store_vector(system, (i, j, 0), x)
        store_vector(scratch, (1, j, 0), one / load_vector(system, (j, j, 0)))
    for i in range(size):
        for k in range(i + 1, size):
            scaled = load_vector(system, (i, k, 0)) * load_vector(scratch, (1, k, 0))
            store_vector(scratch, (0, k, 0), scaled)
        for n in range(len(out)):
            is_diagonal = n == len(out) - 1
            row = i if is_diagonal else size + n
            total = load_vector(scratch, (1, i, 0))
            if not is_diagonal:
                total = total * load_vector(system, (row, i, 0))
            for k in range(i + 1, size):
                total = total + load_vector(scratch, (0, k, 0)) * load_vector(system, (row, k, 0))
            store_vector(out, (n, i, 0), total)


@kernel
def _add_prior(system: Array, prior: Array) -> None:
    """Regularize the sample covariance with `prior`, scaled by the sample covariance's trace."""
    size = len(prior)
    trace = broadcast_scalar(0)
    for i in range(size):
        trace = trace + load_vector(system, (i, i, 0))
    scale = trace * broadcast_scalar(0.4 / size) + broadcast_scalar(3)
    for i in range(size):
        for j in range(i + 1):
            value = load_vector(system, (i, j, 0)) + scale * broadcast_scalar(prior[i, j])
            store_vector(system, (i, j, 0), value)


@kernel
def _average_patches(
    pixels: Array, offsets: Array, side: int, corners: Array, weights: Array, out: Array
) -> None:
    """Compute the weighted mean patch by rows; `pixels` and `out` need one vector of padding."""
    for i in range(0, offsets.size, side):
        total = broadcast_scalar(0)
        for k in range(corners.size):
            row = load_vector(pixels, (corners[k] + offsets[i],))
            total = total + broadcast_scalar(weights[k]) * row
        store_vector(out, (i,), total)


@kernel
def _fit_patches(
    guide: Array,
    estimates: Array,
    observed: Array,
    variances: Array,
    offsets: Array,
    side: int,
    corners: Array,
    matches: Array,
    weights: Array,
    prior: Array,
    sums: Array,
) -> None:
    """Accumulate counts, precisions and each layer's weighted predictions in the rows of `sums`."""
    size, count, layer_count = offsets.size, matches.shape[1], len(observed)
    group, system = _allocate_aligned(size, count), _allocate_aligned(size + layer_count, size)
    area, mean = side * side, np.empty(size + LANE_COUNT, np.float32)
    means = _allocate_aligned(1, count)
    scratch, solution = _allocate_aligned(2, size), _allocate_aligned(layer_count + 1, size)
    starts = np.empty(count * LANE_COUNT, np.uint32)
    lane_weights = np.empty((count, LANE_COUNT), np.float32)
    roots = np.empty_like(lane_weights)
    indices = np.empty((LANE_COUNT, size), np.uint32)
    flat_group = group.reshape(size, count * LANE_COUNT)
    for first in range(0, corners.size, LANE_COUNT):
        for lane in range(LANE_COUNT):
            n = min(first + lane, corners.size - 1)
            for k in range(count):
                starts[k * LANE_COUNT + lane] = matches[n, k]
                lane_weights[k, lane], roots[k, lane] = weights[n, k], np.sqrt(weights[n, k])
            for i in range(size):
                indices[lane, i] = corners[n] + offsets[i]
        for i in range(size):
            offset = np.uint64(offsets[i])
            for j in range(starts.size):
                flat_group[i, j] = guide[starts[j] + offset]
        _center_group(group, lane_weights, roots, area, means)
        _compute_gram(group, system)
        _add_prior(system, prior)
        for lane in range(LANE_COUNT):
            for i in range(size):
                system[i, i, lane] += variances[indices[lane, i]] + _MIN_VARIANCE
            n = min(first + lane, corners.size - 1)
            for layer in range(layer_count):
                _average_patches(estimates[layer], offsets, side, matches[n], weights[n], mean)
                for start in range(0, size, area):
                    shift = np.float32(0)  # the patch keeps its own mean in each channel
                    for i in range(start, start + area):
                        shift += (estimates[layer, indices[lane, i]] - mean[i]) / np.float32(area)
                    for i in range(start, start + area):
                        residual = observed[layer, indices[lane, i]] - mean[i] - shift
                        system[size + layer, i, lane] = residual
        _solve_ldl(system, scratch, solution)
        for lane in range(min(LANE_COUNT, corners.size - first)):
            for i in range(size):
                index, variance = indices[lane, i], np.float32(1) / solution[layer_count, i, lane]
                precision = np.float32(1) / max(variance - variances[index], _MIN_VARIANCE)
                sums[0, index] += 1
                sums[1, index] += precision
                for layer in range(layer_count):
                    prediction = observed[layer, index] - solution[layer, i, lane] * variance
                    sums[2 + layer, index] += precision * prediction


def predict_pixels(
    estimate: Array,
    observed: Array,
    variances: Array,
    corners: Array,
    side: int,
    group_size: int = 64,
    prior_weight: float = 1.0,
) -> tuple[Array, Array]:
    """Return each pixel's leave-one-out prediction and its variance.

    `estimate` (from which groups are drawn), `observed` and its error `variances` have shape
    (channels, H, W). If `variances` has one channel, they are layers that share the covariance
    of their mean, and so one factorization. Patches of even `side` are fitted at `corners`; a
    pixel outside every patch keeps its `estimate`. `prior_weight` scales the generic covariance.
    """
    estimates, observed = (
        np.ascontiguousarray(x, np.float32).reshape(-1, variances.size)
        for x in (estimate, observed)
    )
    guide = estimates.mean(axis=0).reshape(variances.shape)
    offsets = compute_patch_offsets(guide.shape, side)
    matches, distances = find_similar_patches(guide, offsets, side, corners, group_size)
    weights = np.exp(distances * (-3 / (distances.max(axis=1, keepdims=True) + 1)))
    weights /= weights.sum(axis=1, keepdims=True)
    sums = np.zeros((2 + len(observed), guide.size), np.float32)
    _fit_patches(
        guide.ravel(),
        np.pad(estimates, [(0, 0), (0, LANE_COUNT)]),
        observed,
        np.asarray(variances, np.float32).ravel(),
        offsets,
        side,
        corners,
        matches,
        weights,
        make_prior_covariance(len(guide), side) * np.float32(prior_weight),
        sums,
    )
    count, precision = sums[0].reshape(guide.shape), sums[1].reshape(guide.shape)
    precision[count == 0] = 1
    prediction = np.where(count > 0, sums[2:].reshape(estimate.shape) / precision, estimate)
    return prediction.astype(np.float32, copy=False), np.maximum(count, 1) / precision
