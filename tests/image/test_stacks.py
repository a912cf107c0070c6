import numpy as np
import pytest
from scipy import ndimage
from skimage.transform import EuclideanTransform

from ranksplit.image import align, remove_illumination


@pytest.mark.parametrize(
    ("motion", "max_angle"), [("affine", 0.08), ("similarity", 0.08), ("translation", 0)]
)
def test_align_recovers_warps_under_lighting_change_and_occlusion(
    make_scene, rng, motion, max_angle
):
    reference = ndimage.gaussian_filter(make_scene() / 255, 1)
    true_warps = np.stack(
        [
            EuclideanTransform(
                rotation=rng.uniform(-max_angle, max_angle), translation=shift
            ).params
            for shift in rng.uniform(-4, 4, (12, 2))
        ]
    )
    stack = np.stack([ndimage.affine_transform(reference, t, mode="nearest") for t in true_warps])
    stack *= rng.uniform(0.5, 1, (12, 1, 1))
    for image, (y, x) in zip(stack, rng.integers(0, 80, (12, 2)), strict=True):
        image[y : y + 12, x : x + 12] = 1
    result = align(stack, motion=motion)
    mapped_points = (
        true_warps @ result.transforms @ [[25, 25, 70, 70], [30, 80, 30, 80], [1, 1, 1, 1]]
    )
    assert result.converged
    assert np.abs(mapped_points - mapped_points.mean(axis=0)).max() < 0.1
    np.testing.assert_allclose(result.transforms.mean(axis=0), np.eye(3), atol=0.05)
    expected = ndimage.affine_transform(stack[3], result.transforms[3], mode="nearest")
    np.testing.assert_allclose(result.aligned[3], expected.clip(stack[3].min(), 1), atol=1e-9)


def test_align_warps_color_and_alpha_together(make_scene):
    image = np.dstack([make_scene(color=True), make_scene(seed=1)])
    aligned = align([image[4:, :-4], image[:-4, 4:]], motion="translation").aligned
    assert aligned.dtype == np.uint8
    assert np.abs(aligned[:, 3:-3, 3:-3] - 1.0 * image[5:-5, 5:-5]).mean() < 0.2


def test_align_returns_identity_for_blank_images():
    result = align(np.zeros((3, 20, 20), np.uint8))
    np.testing.assert_array_equal(result.transforms, [np.eye(3)] * 3)


def test_align_warns_at_max_iter(make_scene):
    with pytest.warns(UserWarning, match="did not converge"):
        assert not align([make_scene(seed=seed) for seed in range(3)], max_iter=1).converged


def test_removes_shadows_and_highlights(make_scene, rng):
    basis = np.stack([make_scene(48, 48, seed) for seed in range(3)])
    diffuse = np.tensordot(rng.dirichlet([1, 1, 1], 40), basis, 1)
    stack = diffuse.round().astype(np.uint8)
    for image, (y, x) in zip(stack, rng.integers(0, 38, (40, 2)), strict=True):
        image[y : y + 10, x : x + 10] //= 4
        image[x : x + 3, y : y + 3] = 255
    result = remove_illumination(stack)
    assert np.abs(result.low_rank - diffuse).mean() < 0.5
    np.testing.assert_allclose(result.low_rank + result.sparse + result.noise, stack, atol=1e-3)


def test_rejects_invalid_stacks(make_scene):
    with pytest.raises(ValueError, match=r"stack has shape .* expected \(n, H, W\)"):
        align(make_scene())
    with pytest.raises(ValueError, match="at least 2 images"):
        align([make_scene()])
    with pytest.raises(ValueError, match="motion"):
        align([make_scene()] * 2, motion="wobble")
    with pytest.raises(ValueError, match="3 images"):
        remove_illumination([make_scene()] * 2)
