"""Each compiled kernel, compared with SciPy or NumPy."""

import numpy as np
import pytest
from scipy import ndimage

from ranksplit.linalg.warping import compute_homography_flow, warp_bilinear, warp_lanczos
from ranksplit.video.filters import blur_image, compute_temporal_quantile, dilate_image, erode_mask
from ranksplit.video.markov_field import propagate_beliefs
from ranksplit.video.planes import Downsampler
from ranksplit.video.regions import find_regions
from ranksplit.video.registration import IDENTITY, ReferenceView
from ranksplit.video.subspace import BackgroundSubspace

SHAPES = [(1, 1), (1, 9), (7, 2), (31, 45)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shape", SHAPES)
def test_filters(rng, shape):
    image = rng.random(shape, np.float32)
    taps = np.array([1, 4, 6, 4, 1]) / 16
    expected = ndimage.convolve(image, np.outer(taps, taps), mode="nearest")
    np.testing.assert_allclose(blur_image(image), expected, atol=1e-6)
    np.testing.assert_array_equal(dilate_image(image, 3), ndimage.maximum_filter(image, 7))
    np.testing.assert_array_equal(
        erode_mask(image > 0.05, 2), ndimage.minimum_filter(image > 0.05, 5)
    )


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_weighted_quantile(rng, level):
    stack = rng.random((15, 3, 20, 30), np.float32)
    weights = rng.random((15, 20, 30), np.float32)
    channel_weights = np.broadcast_to(weights[:, None], stack.shape)
    expected = np.quantile(stack, level, axis=0, weights=channel_weights, method="inverted_cdf")
    np.testing.assert_allclose(
        compute_temporal_quantile(stack, weights, level), expected, atol=2e-3
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("density", [0, 0.3, 0.6, 1])
def test_regions(rng, shape, density):
    values = rng.random(shape, np.float32)
    labels, region_count = ndimage.label(values < density)
    regions = find_regions(values < density)
    label_ids = np.arange(1, region_count + 1)
    assert regions.region_count == region_count
    np.testing.assert_array_equal(regions.compute_areas(), np.bincount(labels.ravel())[1:])
    np.testing.assert_allclose(
        regions.sum_excess(values), ndimage.sum(values, labels, label_ids), 1e-5
    )
    np.testing.assert_array_equal(regions.to_mask(label_ids % 2 == 1), labels % 2 == 1)
    boxes = [[x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(labels)]
    assert regions.compute_boxes().tolist() == boxes


def test_planes_are_block_means(rng):
    frame = rng.integers(0, 256, (14, 20, 3), np.uint8)
    r, g, b = np.moveaxis(frame[:12, :18].reshape(4, 3, 6, 3, 3).mean(axis=(1, 3)), 2, 0)
    expected = 2 * np.array([(r + 2 * g + b) / 4 - 5, (r - b) / 2, (2 * g - r - b) / 4])
    np.testing.assert_allclose(
        Downsampler(frame.shape, 3, 5, 2).convert_frame(frame), expected, atol=1e-3
    )


def test_fit_tolerates_one_third_outliers(rng):
    center = 200 * rng.random((3, 40, 50), np.float32)
    subspace = BackgroundSubspace.from_center(
        center, np.ones_like(center), rng.normal(0, 5, (3, 3, 40, 50))
    )
    truth = np.array([1.2, -0.5, 1, -1, 0.5], np.float32)
    planes = np.tensordot(truth, subspace.basis, 1)
    planes[:, :13] = 250
    np.testing.assert_allclose(subspace.fit_background(planes)[0], truth, atol=0.02)


@pytest.mark.parametrize("shift", [(0, 0), (0.4, 0.3), (3, -5), (-19, 11.5)])
def test_shift_is_registered(rng, shift):
    luma = 128 + 200 * ndimage.gaussian_filter(rng.normal(size=(100, 120)), 1).astype("f4")
    homography = ReferenceView(luma).register_frame(ndimage.shift(luma, shift[::-1], mode="wrap"))
    assert (homography is IDENTITY) == (shift == (0, 0))
    flow = compute_homography_flow(homography, *luma.shape)
    np.testing.assert_allclose(flow[:, 50, 60], shift, atol=0.1)


@pytest.mark.parametrize("shape", SHAPES)
def test_warps(rng, shape):
    image, flow = rng.random((1, *shape), np.float32), rng.normal(0, 3, (2, *shape)).astype("f4")
    positions = np.indices(shape) + flow[::-1]
    expected = ndimage.map_coordinates(image[0], positions, order=1, mode="nearest")
    np.testing.assert_allclose(warp_bilinear(image, flow)[0], expected, atol=1e-4)
    expected = ndimage.map_coordinates(image[0], positions.round(), order=0, mode="nearest")
    np.testing.assert_allclose(warp_lanczos(image, flow.round())[0], expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 8), (8, 1)])
def test_beliefs_are_exact_on_a_chain(rng, shape):
    evidence, couplings = rng.normal(size=shape).astype("f4"), rng.random((2, *shape), np.float32)
    labels = np.indices([2] * 8).reshape(8, -1).T
    change_costs = couplings[int(shape[0] > 1)].ravel()[1:]
    scores = labels @ evidence.ravel() - np.abs(np.diff(labels)) @ change_costs
    expected = [scores[column == 1].max() - scores[column == 0].max() for column in labels.T]
    np.testing.assert_allclose(
        propagate_beliefs(evidence, couplings, 2).ravel(), expected, atol=1e-5
    )
