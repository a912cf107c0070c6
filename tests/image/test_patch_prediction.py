import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ranksplit.image.patch_matching import (
    compute_patch_offsets,
    find_similar_patches,
    select_patch_corners,
)
from ranksplit.image.patch_prediction import make_prior_covariance, predict_pixels


def test_matches_are_nearest_patches_in_window(rng):
    planes = rng.uniform(0, 255, (3, 60, 70)).astype(np.float32)
    corner = np.array([25 * 70 + 30])
    matches, distances = find_similar_patches(
        planes, compute_patch_offsets(planes.shape, 4), 4, corner, 20
    )
    patches = sliding_window_view(planes, (4, 4), axis=(1, 2))
    exact = np.square(patches - patches[:, 25:26, 30:31]).sum(axis=(0, 3, 4))
    np.testing.assert_allclose(distances[0], exact[np.divmod(matches[0], 70)], rtol=2e-4)
    nearest = np.sort(exact[9:41, 14:46], axis=None)[1:21]
    np.testing.assert_allclose(np.sort(distances[0]), nearest, rtol=1e-3)


def test_patch_grid_covers_mask(rng):
    mask = rng.random((41, 53)) < 0.02
    mask[0, 0] = mask[-1, -1] = True
    for shift in range(3):
        indices = select_patch_corners(mask, 6, 3, shift)[:, None] + compute_patch_offsets(
            (1, 41, 53), 6
        )
        assert np.isin(np.flatnonzero(mask), indices).all()


def test_prediction_equals_gaussian_conditional(make_scene, rng):
    planes = make_scene()[None].astype(np.float32)
    error_variance = rng.choice(np.float32([0, 30, 1000]), planes.shape)
    corner, offsets = np.array([40 * 112 + 50]), compute_patch_offsets(planes.shape, 6)
    prediction, variance = predict_pixels(planes, planes, error_variance, corner, 6)

    (matches,), (distances,) = find_similar_patches(planes, offsets, 6, corner, 64)
    group = planes.take(matches[:, None] + offsets).astype(float)
    group -= group.mean(axis=1, keepdims=True)
    weights = np.exp(-3 * distances / (distances.max() + 1))
    covariance = np.cov(group.T, aweights=weights, bias=True)
    covariance += (0.4 * covariance.trace() / 36 + 3) * make_prior_covariance(1, 6)
    covariance += 2 * np.eye(36)
    indices = corner + offsets
    patch, noise = planes.take(indices), np.diag(error_variance.take(indices))
    mean = np.average(group, axis=0, weights=weights) + patch.mean()
    for i, index in enumerate(indices):
        others = np.arange(36) != i
        gains = np.linalg.solve((covariance + noise)[others][:, others], covariance[others, i])
        assert abs(prediction.flat[index] - mean[i] - gains @ (patch - mean)[others]) < 0.02
        expected = covariance[i, i] - gains @ covariance[others, i]
        np.testing.assert_allclose(variance.flat[index], expected, rtol=1e-2)
