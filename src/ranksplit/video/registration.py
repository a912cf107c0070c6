"""Registration of a frame to a reference view by a homography."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.linalg.warping import (
    build_pyramid,
    compute_homography_flow,
    rescale_homography,
    transform_points,
    warp_lanczos,
)
from ranksplit.video.homography import fit_homography
from ranksplit.video.patches import PATCH_SIZE, interleave_rows, make_patch_grid, track_patches

_PATCH_COUNT, _CANDIDATES_PER_PATCH = 160, 4
_MIN_LEVEL_SIDE = 24
_MIN_TEXTURE, _MAX_MISMATCH = 1.0, 0.4
_MIN_MATCH_COUNT = 8
_MIN_SPREAD = 0.15  # the standard deviation of matched positions, over the side
_STATIC_DISTANCE, _TOLERANCE = 0.2, 0.4  # pixels
_MIN_STATIC_FRACTION = 0.3  # of the matched patches; the others may be on a large object
_MIN_SUPPORT, _GOOD_SUPPORT = 0.2, 0.3  # of all patches

IDENTITY = np.eye(3)
"""The homography of a fixed camera. Callers test for it with `is`, to skip resampling."""


class _Level(NamedTuple):
    image: Array
    corners: Array
    size: Array

    @classmethod
    def from_luma(cls, luma: Array, patch_count: int = _PATCH_COUNT) -> Self:
        """Selects the most textured patch of each cell, so that the patches cover the view."""
        image = interleave_rows(luma)
        stride = max(2, math.isqrt(luma.size // (patch_count * _CANDIDATES_PER_PATCH)))
        grid = make_patch_grid(luma.shape, stride)
        corners = grid.reshape(-1, 2)
        texture = track_patches(image, image, corners).texture
        is_inside = ((corners > 0) & (corners + PATCH_SIZE < luma.shape[::-1])).all(axis=1)
        rows, columns = np.indices(grid.shape[:2]).reshape(2, -1) // 2
        order = np.argsort(-texture)
        order = order[(is_inside & (texture > _MIN_TEXTURE))[order]]
        _, first = np.unique((rows * grid.shape[1] + columns)[order], return_index=True)
        return cls(image, corners[order[first]], np.array(luma.shape[::-1]))

    def refine_homography(self, target: Array, homography: Array) -> tuple[Array, float]:
        """The new homography, and the fraction of the patches that support it."""
        centers = self.corners + (PATCH_SIZE - 1) / 2
        initial = transform_points(homography, centers) - centers
        matches = track_patches(self.image, target, self.corners, initial)
        is_matched = matches.mismatch < _MAX_MISMATCH
        if np.count_nonzero(is_matched) < _MIN_MATCH_COUNT or self._is_clustered(is_matched):
            return homography, 0.0
        homography, support = fit_homography(centers, matches.displacements, is_matched, _TOLERANCE)
        return homography, support * float(is_matched.mean())

    def _is_clustered(self, selected: Array) -> bool:
        """On a plain background, one object has all the texture, but it is not the view."""
        return bool((self.corners[selected].std(axis=0) < _MIN_SPREAD * self.size).all())


@dataclass(frozen=True)
class ReferenceView:
    """An image to which others are registered."""

    luma: Array

    @cached_property
    def _finest_level(self) -> _Level:
        return _Level.from_luma(self.luma)

    @cached_property
    def _levels(self) -> list[_Level]:
        coarser = build_pyramid(self.luma[None], _MIN_LEVEL_SIDE)[1:]
        return [self._finest_level, *(_Level.from_luma(level[0]) for level in coarser)]

    def register_frame(self, luma: Array, initial: Array = IDENTITY) -> Array | None:
        """The homography from this view to `luma`; None if too little of the view is found."""
        target = interleave_rows(luma)
        if self._is_static(target):
            return IDENTITY
        pyramid = build_pyramid(luma[None], _MIN_LEVEL_SIDE)
        targets = [target, *(interleave_rows(level[0]) for level in pyramid[1:])]
        homography, support = self._refine_coarse_to_fine(targets, initial)
        if support < _GOOD_SUPPORT:
            depth = max(len(pyramid) - 2, 0)
            source = build_pyramid(self.luma[None], _MIN_LEVEL_SIDE)[depth]
            shift = rescale_homography(_correlate_phase(source[0], pyramid[depth][0]), 2**depth)
            candidates = (homography, support), self._refine_coarse_to_fine(targets, shift)
            homography, support = max(candidates, key=lambda candidate: candidate[1])
        if support < _MIN_SUPPORT:
            return None
        is_negligible = measure_displacement(homography, luma.shape) < _STATIC_DISTANCE
        return IDENTITY if is_negligible else homography

    def _is_static(self, target: Array) -> bool:
        image, corners, _ = self._finest_level
        if len(corners) < _MIN_MATCH_COUNT:
            return True
        matches = track_patches(image, target, corners)
        distances = matches.distance[matches.mismatch < _MAX_MISMATCH]
        static_count = np.count_nonzero(distances < _STATIC_DISTANCE / 2)
        return bool(static_count >= max(_MIN_MATCH_COUNT, _MIN_STATIC_FRACTION * len(distances)))

    def _refine_coarse_to_fine(self, targets: list[Array], initial: Array) -> tuple[Array, float]:
        homography, support = rescale_homography(initial, 0.5 ** len(targets)), 0.0
        for level, target in zip(self._levels[::-1], targets[::-1], strict=True):
            homography = rescale_homography(homography, 2)
            refined, new_support = level.refine_homography(target, homography)
            # Motion blur defeats the finest level only.
            if level is not self._finest_level or new_support > min(support, _MIN_SUPPORT):
                homography, support = refined, new_support
        return homography, support


def refine_homography(reference: Array, luma: Array, homography: Array) -> Array:
    """Improve a `homography` from `reference` to `luma` to a few hundredths of a pixel."""
    level = _Level.from_luma(reference, 4 * _PATCH_COUNT)
    for _ in range(2):
        warped = warp_lanczos(luma[None], compute_homography_flow(homography, *luma.shape))
        homography = homography @ level.refine_homography(interleave_rows(warped[0]), IDENTITY)[0]
    return homography


def compute_quadrant_displacements(homography: Array, shape: tuple[int, ...]) -> Array:
    """The displacements (4, 2) of the centers of the four quadrants of an image."""
    points = np.array([[1, 1], [1, 3], [3, 1], [3, 3]]) * (shape[1] / 4, shape[0] / 4)
    return np.asarray(transform_points(homography, points) - points)


def measure_displacement(homography: Array, shape: tuple[int, ...]) -> float:
    """The typical distance in pixels by which `homography` moves an image."""
    return float(np.hypot(*compute_quadrant_displacements(homography, shape).T).mean())


def _correlate_phase(source: Array, target: Array) -> Array:
    """The translation, as a homography, at the peak of the phase correlation."""
    window = np.sqrt(np.outer(*(np.hanning(side + 2)[1:-1] for side in source.shape)))
    first, second = (np.fft.rfft2((image - image.mean()) * window) for image in (source, target))
    spectrum = first.conj() * second
    correlation = np.fft.irfft2(spectrum / (np.abs(spectrum) + 1e-9), source.shape)
    shape = np.array(source.shape)
    dy, dx = (
        np.unravel_index(correlation.argmax(), source.shape) + shape // 2
    ) % shape - shape // 2
    return np.array([[1.0, 0, dx], [0, 1, dy], [0, 0, 1]])
