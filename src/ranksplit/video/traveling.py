"""Separation for a traveling camera, whose background is local in time.

Parallax and zoom rule out a single reference view, so each frame is compared with its neighbors,
registered to it. Three passes label its pixels, each using the neighbors' previous labels:

1. by optical flow that differs from the camera's motion;
2. by that, and by the difference from the background that the neighbors show;
3. as in 2, with the neighbors' labels and the objects' colors updated.

Offline, the neighbors lie on both sides. In live mode they are past frames.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, repeat

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.pool import ThreadPool
from ranksplit.linalg.warping import (
    compute_homography_flow,
    double_image,
    find_valid_pixels,
    halve_image,
    rescale_homography,
    warp_bilinear,
)
from ranksplit.video import cues
from ranksplit.video.filters import blur_image, dilate_image
from ranksplit.video.flow import Levels, estimate_motion, prepare_levels
from ranksplit.video.frame import Separation
from ranksplit.video.hole_filling import RegisteredImage, fill_from_images
from ranksplit.video.markov_field import compute_couplings, propagate_beliefs
from ranksplit.video.planes import Downsampler
from ranksplit.video.registration import IDENTITY
from ranksplit.video.upsampling import upsample_mask

type Neighbors = Mapping[int, _View]

_NEIGHBOR_DISTANCES = (2, 4, 7, 11, 17, 24)  # frames
_MAX_NEIGHBOR_BYTES = 150 * 2**20  # on each side
_COLOR_RADIUS = 4  # frames
_COUPLING, _COUPLING_CONTRAST = 6.0, 8.0
_TEMPORAL_COUPLING = 0.7
_OCCLUDED_WEIGHT = np.float32(0.05)  # a neighbor's labels may be wrong


@dataclass(frozen=True)
class _View:
    """A frame and its current labels, at half the resolution of its planes.

    `flows` and `homographies` map to the adjacent frames, and have the keys -1 and 1. `evidence`
    and `beliefs` are log odds of foreground: of each pixel alone, and given its neighbors.
    """

    image: Array
    planes: Array
    levels: Levels
    couplings: Array
    color_bins: Array
    flows: dict[int, Array] = field(default_factory=dict)
    homographies: dict[int, Array] = field(default_factory=dict)
    evidence: Array = field(default_factory=lambda: np.empty(0))
    beliefs: Array = field(default_factory=lambda: np.empty(0))
    visible: Array = field(default_factory=lambda: np.empty(0))
    histogram: Array = field(default_factory=lambda: np.empty(0))
    sources: Sequence[RegisteredImage] = ()


class TravelingSeparator:
    """Separates consecutive frames, with lookahead or causally."""

    def __init__(self, first_images: Sequence[Array], sensitivity: float) -> None:
        self._downsampler = Downsampler.from_frames(first_images)
        self._sensitivity = sensitivity
        affordable = _MAX_NEIGHBOR_BYTES // first_images[0].nbytes
        self._radius = min(max(affordable, _COLOR_RADIUS), _NEIGHBOR_DISTANCES[-1])
        self._past: deque[_View] = deque(maxlen=self._radius)

    def separate_frames(self, images: Iterable[Array], pool: ThreadPool) -> Iterator[Separation]:
        views = pool.map(self._prepare_view, images)
        views = _map_windows(self._label_by_motion, views, 1, pool)
        views = _map_windows(self._label_by_background, views, self._radius, pool)
        return _map_windows(self._finish_view, views, _COLOR_RADIUS, pool)

    def separate_next(self, image: Array) -> Separation:
        neighbors = dict(enumerate(self._past, -len(self._past)))
        view = self._label_by_motion(self._prepare_view(image), neighbors)
        view = self._label_by_background(view, neighbors)
        self._past.append(replace(view, sources=()))
        return self._finish_view(view, neighbors)

    def _prepare_view(self, image: Array) -> _View:
        planes = self._downsampler.convert_frame(image)
        half = halve_image(planes)
        couplings = compute_couplings(half, _COUPLING, _COUPLING_CONTRAST)
        return _View(image, half, prepare_levels(planes[0]), couplings, cues.quantize_colors(half))

    def _label_by_motion(self, view: _View, neighbors: Neighbors) -> _View:
        shape = view.planes.shape[1:]
        flows, homographies, scores = {}, {}, []
        for side in neighbors.keys() & {-1, 1}:
            motion = estimate_motion(view.levels, neighbors[side].levels)
            flows[side] = double_image(motion.field / 2, *shape)
            homographies[side] = rescale_homography(motion.homography, 0.5)
            scores.append(
                cues.score_motion(
                    view.planes,
                    neighbors[side].planes,
                    flows[side],
                    homographies[side],
                    self._sensitivity,
                )
            )
        evidence = cues.combine_motion_scores(scores, shape)
        view = replace(view, flows=flows, homographies=homographies, evidence=evidence)
        return _infer_labels(view, evidence)

    def _label_by_background(self, view: _View, neighbors: Neighbors) -> _View:
        samples, weights, sources, factor = [], [], [], 2 * self._downsampler.factor
        for neighbor, homography in _select_neighbors(view, neighbors):
            full_homography = rescale_homography(homography, factor)
            sources.append(RegisteredImage(neighbor.image, full_homography, neighbor.visible))
            flow = compute_homography_flow(homography, *view.planes.shape[1:])
            sample = warp_bilinear(np.concatenate([neighbor.planes, neighbor.visible[None]]), flow)
            samples.append(sample[:-1])
            weights.append((sample[-1] + _OCCLUDED_WEIGHT) * find_valid_pixels(flow))
        evidence = view.evidence
        if samples:
            evidence = evidence + cues.score_appearance(
                view.planes, samples, weights, self._sensitivity
            )
        distant = [
            other.planes[0] for offset, other in neighbors.items() if abs(offset) > _COLOR_RADIUS
        ]
        if len(distant) > _COLOR_RADIUS:
            evidence += cues.score_overlay(view.planes[0], distant[::3])
        view = replace(view, evidence=evidence, sources=sources)
        return _infer_labels(view, evidence + _compute_prior(view, neighbors))

    def _finish_view(self, view: _View, neighbors: Neighbors) -> Separation:
        view = _infer_labels(view, view.evidence + _compute_prior(view, neighbors))
        downsampler = self._downsampler
        soft_mask = double_image(
            np.clip(view.beliefs[None], -2, 2) / 4 + 0.5, *downsampler.planes_shape[1:]
        )[0]
        mask = upsample_mask(blur_image(soft_mask), downsampler, 0.5)
        hole = dilate_image(view.beliefs > 0, 1)
        return Separation(
            mask, partial(fill_from_images, view.image, hole, 2 * downsampler.factor, view.sources)
        )


def _infer_labels(view: _View, evidence: Array) -> _View:
    beliefs = propagate_beliefs(evidence, view.couplings, 2)
    is_object = beliefs > 0
    # Without flow, as in the first live frame, objects go unnoticed, so no pixel is trusted.
    visible = (~dilate_image(is_object, 1) & bool(view.flows)).astype(np.float32)
    histogram = cues.count_colors(view.color_bins, is_object)
    return replace(view, beliefs=beliefs, visible=visible, histogram=histogram)


def _compute_prior(view: _View, neighbors: Neighbors) -> Array:
    """Log odds from continuity in time: objects keep their colors, and follow the flow."""
    nearby = [
        other.histogram for offset, other in neighbors.items() if abs(offset) <= _COLOR_RADIUS
    ]
    prior = cues.score_colors(view.color_bins, sum(nearby, view.histogram))
    for side, flow in view.flows.items():
        message = np.clip(neighbors[side].beliefs[None], -_TEMPORAL_COUPLING, _TEMPORAL_COUPLING)
        prior += warp_bilinear(message, flow)[0]
    return prior


def _select_neighbors(view: _View, neighbors: Neighbors) -> list[tuple[_View, Array]]:
    """A sample of `neighbors`, nearest first, and the homography from `view` to each."""
    selected = {}
    for side in (-1, 1):
        homography, previous, offset = IDENTITY, view, side
        while offset in neighbors:
            homography = previous.homographies[side] @ homography
            previous = neighbors[offset]
            if abs(offset) in _NEIGHBOR_DISTANCES or offset + side not in neighbors:
                selected[offset] = previous, homography
            offset += side
    return [selected[offset] for offset in sorted(selected, key=abs)]


def _map_windows[T, R](
    function: Callable[[T, Mapping[int, T]], R], items: Iterator[T], radius: int, pool: ThreadPool
) -> Iterator[R]:
    """Call `function` with each item and the items within `radius` of it, keyed by offset."""

    def iterate_windows() -> Iterator[tuple[T, dict[int, T]]]:
        padded = chain(repeat(None, radius), items, repeat(None, radius))
        window = deque(islice(padded, 2 * radius), maxlen=2 * radius + 1)
        for item in padded:
            window.append(item)
            neighbors = {i: other for i, other in enumerate(window, -radius) if other is not None}
            yield neighbors.pop(0), neighbors

    return pool.map(lambda window: function(*window), iterate_windows())
