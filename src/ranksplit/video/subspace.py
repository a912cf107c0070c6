"""The low-rank subspace of backgrounds, and the robust fit of a frame to it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel
from ranksplit.linalg.warping import compute_homography_flow, find_valid_pixels, warp_bilinear
from ranksplit.video.filters import compute_gradient_magnitude, dilate_image
from ranksplit.video.homography import solve_symmetric
from ranksplit.video.planes import DYNAMIC_RANGE
from ranksplit.video.registration import IDENTITY, ReferenceView

ILLUMINATION_RANK = 2
_FIT_SAMPLE_COUNT = 1536
_PRIOR_PRECISION = 4.0  # keeps a coefficient near its range in the key frames
_MIN_UNCLIPPED_FRACTION = 0.1
_MIN_ALIGNED_FRACTION = 0.5
_MIN_AMPLITUDE = 0.5  # of a component, in units of the noise
_BASELINE_MISALIGNMENT = 0.2  # pixels; already included in the noise level
_MAX_MISALIGNMENT = 2.0  # a larger estimate means that an object covers the edges
_EDGE_WEIGHTS = np.array([1.25, 0.125, 0.125], np.float32)[:, None, None]  # edges are mostly luma


class FrameFit(NamedTuple):
    """The fit of one frame, in the reference view; `homography` maps that view to the frame."""

    planes: Array
    homography: Array
    coefficients: Array
    white_level: float
    background: Array
    tolerance: Array


@dataclass(frozen=True)
class BackgroundSubspace:
    """Each background is a linear combination of the rows of `basis`.

    Attributes
    ----------
    basis : (2 + rank, channels, h, w)
        The median background, a constant luma (together they span any gain and offset of the
        illumination), and then the learned components, each scaled to its typical amplitude.
    noise : (channels, h, w)
        The 0.9 quantile of each pixel's absolute residual.
    lowpass_noise : (h, w) or None
        The same for the low-pass filtered luma; None unless part of the background is dynamic.
    """

    basis: Array
    noise: Array
    lowpass_noise: Array | None = None

    @classmethod
    def from_center(cls, center: Array, noise: Array, components: Array | None = None) -> Self:
        rank = 0 if components is None else len(components)
        basis = np.zeros((ILLUMINATION_RANK + rank, *center.shape), np.float32)
        basis[0], basis[1, 0] = center, DYNAMIC_RANGE / 8
        if components is not None:
            basis[ILLUMINATION_RANK:] = components
        return cls(basis, noise)

    @property
    def center(self) -> Array:
        return np.asarray(self.basis[0])

    @cached_property
    def reference(self) -> ReferenceView:
        return ReferenceView(self.center[0])

    @cached_property
    def _edges(self) -> tuple[Array, Array]:
        """The gradient magnitude near each pixel, and the flat indices of some steep pixels."""
        gradient = compute_gradient_magnitude(self.center[0])
        indices = sample_indices(gradient.size, 4 * _FIT_SAMPLE_COUNT)
        order = np.argsort(gradient.take(indices))
        return dilate_image(gradient, 2), np.sort(indices[order[-len(order) // 40 :]])

    @cached_property
    def _sampled_design(self) -> tuple[Array, Array, Array]:
        """The flat indices at which frames are fitted, their weights, and the design matrix."""
        indices = sample_indices(self.noise.size, _FIT_SAMPLE_COUNT)
        weights = 1 / self.noise.ravel()[indices]
        design = self.basis.reshape(len(self.basis), -1).take(indices, axis=1) * weights
        return indices, weights, design

    def fit_frame(self, planes: Array) -> FrameFit:
        """Register `planes` to `center`, and fit its background."""
        homography = IDENTITY
        coefficients, white_level, background = self.fit_background(planes)
        if not self._is_aligned(planes, background):
            registered = self.reference.register_frame(planes[0])
            homography = IDENTITY if registered is None else registered
        if homography is not IDENTITY:
            flow = compute_homography_flow(homography, *planes.shape[1:])
            planes = warp_bilinear(planes, flow)
            coefficients, white_level, background = self.fit_background(planes)
            np.copyto(planes, background, where=~find_valid_pixels(flow))
        tolerance = self.compute_tolerance(planes, background)
        return FrameFit(planes, homography, coefficients, white_level, background, tolerance)

    def _is_aligned(self, planes: Array, background: Array) -> bool:
        """True if the edges match to within the noise; this costs far less than registration."""
        _, indices = self._edges
        errors = np.abs(planes.take(indices) - background.take(indices))
        return bool(
            np.count_nonzero(errors < self.noise.take(indices))
            > _MIN_ALIGNED_FRACTION * len(indices)
        )

    def fit_background(self, planes: Array) -> tuple[Array, float, Array]:
        """The coefficients, the level at which `planes` is clipped, and the background."""
        indices, weights, design = self._sampled_design
        values, white_level = _sample_unclipped(planes, indices, weights)
        coefficients = _fit_coefficients(design, values)
        return coefficients, white_level, self.reconstruct_background(coefficients, white_level)

    def reconstruct_background(self, coefficients: Array, white_level: float = np.inf) -> Array:
        flat = _combine_rows(coefficients, self.basis.reshape(len(self.basis), -1))
        _clip_highlights(flat.reshape(len(self.noise), -1), np.float32(white_level))
        return flat.reshape(self.noise.shape)

    def compute_tolerance(self, planes: Array, background: Array) -> Array:
        """`noise`, increased at edges by the misalignment that blur or a rolling shutter leaves."""
        edges, indices = self._edges
        errors = np.abs(planes.take(indices) - background.take(indices)) / (edges.take(indices) + 1)
        misalignment = np.partition(errors, len(errors) // 2)[len(errors) // 2]
        if misalignment <= _BASELINE_MISALIGNMENT:
            return self.noise
        excess = np.float32(min(misalignment, _MAX_MISALIGNMENT) - _BASELINE_MISALIGNMENT)
        weights = excess * _EDGE_WEIGHTS[: len(planes)]
        tolerance: Array = weights * edges
        tolerance += self.noise
        return tolerance


def select_components(components: Array, noise: Array) -> Array:
    """Those that approach the `noise` somewhere; the others would only slow down every frame."""
    indices = sample_indices(noise.size, _FIT_SAMPLE_COUNT)
    sample = components.reshape(len(components), noise.size)[:, indices] / noise.take(indices)
    return np.asarray(components[(np.abs(sample) > _MIN_AMPLITUDE).mean(axis=1) > 0.01])


@lru_cache(maxsize=16)
def sample_indices(size: int, count: int) -> Array:
    """At most `count` sorted indices; a golden-ratio sequence avoids aliasing with the width."""
    if size <= count:
        return np.arange(size)
    golden_ratio = (np.sqrt(5) - 1) / 2
    return np.unique((np.arange(count) * golden_ratio % 1 * size).astype(np.intp))


@kernel
def _combine_rows(coefficients: Array, basis: Array) -> Array:
    """`coefficients @ basis`, in blocks that stay in cache; BLAS is slower with so few rows."""
    result = np.zeros(basis.shape[1], np.float32)
    for start in range(0, result.size, 2048):
        out = result[start : start + 2048]
        for j in range(len(basis)):
            row, coefficient = basis[j][start:], coefficients[j]
            for i in range(out.size):
                out[i] += coefficient * row[i]
    return result


@kernel
def _sample_unclipped(planes: Array, indices: Array, weights: Array) -> tuple[Array, float]:
    """The weighted values at `indices`, NaN where clipped; and the level of clipping, or infinity.

    A sensor clips each of R, G and B. That level is the sample's maximum, if many pixels reach it.
    """
    flat = planes.reshape(len(planes), -1)
    values, peaks = np.empty_like(weights), np.empty_like(weights)
    pixel_count, white_level = flat.shape[1], np.float32(-np.inf)
    for i in range(indices.size):
        channel = int(indices[i] >= pixel_count) + int(indices[i] >= 2 * pixel_count)
        pixel = indices[i] - channel * pixel_count
        values[i], peaks[i] = weights[i] * flat[channel, pixel], flat[0, pixel]
        if len(flat) == 3:
            peaks[i] += max(flat[2, pixel], abs(flat[1, pixel]) - flat[2, pixel])
        white_level = max(white_level, peaks[i])
    clipped_count = 0
    for i in range(indices.size):
        clipped_count += peaks[i] > white_level - 3
    if not 0.02 < clipped_count / indices.size < 1 - _MIN_UNCLIPPED_FRACTION:
        return values, np.inf
    for i in range(indices.size):
        if peaks[i] > white_level - 3:
            values[i] = np.nan
    return values, float(white_level)


@kernel
def _clip_highlights(flat: Array, limit: np.float32) -> None:
    """Clip R, G and B of the flattened planes at `limit`, in place."""
    if limit == np.inf:
        return
    luma, half = flat[0], np.float32(0.5)
    if len(flat) == 1:
        for i in range(luma.size):
            luma[i] = luma[i] if luma[i] < limit else limit
        return
    co, cg = flat[1], flat[2]
    for i in range(luma.size):
        r, g, b = luma[i] + co[i] - cg[i], luma[i] + cg[i], luma[i] - co[i] - cg[i]
        r, g, b = r if r < limit else limit, g if g < limit else limit, b if b < limit else limit
        red_blue = half * (r + b)
        luma[i], co[i], cg[i] = half * (g + red_blue), half * (r - b), half * (g - red_blue)


@kernel
def _fit_coefficients(design: Array, values: Array) -> Array:
    """The better of two robust fits: one for any illumination, one for a mostly hidden view."""
    solution, inlier_count = _run_irls(design, values, np.float32(np.inf))
    if inlier_count < 0.6 * len(values):
        alternative, alternative_count = _run_irls(design, values, np.float32(2))
        if alternative_count > inlier_count:
            return alternative
    return solution


@kernel
def _run_irls(design: Array, values: Array, scale: np.float32) -> tuple[Array, float]:
    """Reweighted least squares with Geman-McClure weights, whose `scale` anneals to the noise.

    It starts from the median background, and ignores NaN. Also returns the sum of the weights.
    """
    rank, count = design.shape
    solution, prior = np.zeros(rank, np.float32), np.zeros(rank, np.float32)
    solution[0] = prior[0] = 1
    residual, weighted = np.empty(count, np.float32), np.empty(count, np.float32)
    weights = np.empty(count, np.float32)
    system = np.empty((rank, rank + 1))
    zero, one, inlier_count = np.float32(0), np.float32(1), np.float32(0)
    for _ in range(6):
        for i in range(count):
            residual[i] = values[i]
        for j in range(rank):
            row, coefficient = design[j], solution[j]
            for i in range(count):
                residual[i] -= coefficient * row[i]
        clipped_sum = observed_count = inlier_count = zero
        for i in range(count):
            is_observed = residual[i] == residual[i]
            weights[i] = one if is_observed else zero
            residual[i] = residual[i] if is_observed else zero
            magnitude = abs(residual[i])
            clipped_sum += magnitude if magnitude < scale else scale
            observed_count += weights[i]
            inlier_count += weights[i] / (one + magnitude * magnitude)
        scale = max(one, np.float32(1.25) * clipped_sum / observed_count)
        for i in range(count):
            root = one / (one + (residual[i] / scale) ** 2)
            weights[i] *= root * root
        for j in range(rank):
            row = design[j]
            for i in range(count):
                weighted[i] = weights[i] * row[i]
            for k in range(j, rank + 1):
                other = design[k] if k < rank else residual
                total = zero
                for i in range(count):
                    total += weighted[i] * other[i]
                system[j, k] = total
            ridge = _PRIOR_PRECISION if j >= ILLUMINATION_RANK else 1e-2 + 1e-5 * system[j, j]
            system[j, j] += ridge
            system[j, rank] += ridge * (prior[j] - solution[j])
        step = solve_symmetric(system)
        for j in range(rank):
            solution[j] += step[j]
    return solution, float(inlier_count)
