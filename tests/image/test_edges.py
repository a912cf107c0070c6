import numpy as np
import pytest
from scipy import ndimage

from ranksplit.image import edge_stages, edge_strength, edges


@pytest.fixture
def step_image():
    return np.where(np.indices((96, 96))[1] < 48, np.uint8(70), np.uint8(170))


@pytest.mark.parametrize("method", ["auto", "published"])
def test_noisy_step_yields_one_edge(step_image, add_salt_and_pepper, method):
    rows, columns = np.nonzero(edges(add_salt_and_pepper(step_image, 0.05), method=method))
    assert np.abs(columns - 47.5).max() <= 1.5
    assert len(set(rows)) >= 90


@pytest.mark.parametrize("method", ["auto", "published"])
@pytest.mark.parametrize("shape", [(40, 40), (2, 30)])
def test_constant_image_has_no_edges(method, shape):
    assert not edges(np.full(shape, 0.5), method=method).any()


def test_detects_boundary_and_suppresses_texture(rng):
    radius = np.hypot(*np.indices((160, 160)) - 80)
    texture = 90 * ndimage.gaussian_filter(rng.normal(size=radius.shape), 1)
    edge_map = edges(np.where(radius < 55, 160 + texture, 60).clip(0, 255).astype(np.uint8))
    assert edge_map[np.abs(radius - 55) < 3].sum() > 250
    assert edge_map[radius < 42].sum() < 10


def test_detects_isoluminant_color_edge(step_image):
    image = np.where(step_image[..., None] > 100, np.uint8([200, 90, 90]), np.uint8([60, 145, 60]))
    assert edges(image)[:, 46:50].any(axis=1).all()


def test_edges_equal_thresholded_thin_strength(make_scene):
    strength = edge_strength(make_scene())
    assert 0 == strength.min() < 0.5 < strength.max() <= 1
    assert np.array_equal(edges(make_scene(), threshold=0.4), strength > 0.4)
    assert not ndimage.binary_erosion(strength > 0, np.ones((3, 3))).any()


def test_edge_stages_returns_intermediate_results(step_image, add_salt_and_pepper):
    stages = edge_stages(add_salt_and_pepper(step_image, 0.05), reference=step_image)
    assert np.abs(stages.filtered - step_image / 255).mean() < 0.005
    assert stages.radii[48, 10] == 2 < stages.radii[48, 47]
    assert edge_stages(step_image, inverse=True).radii[48, 10] == 8


def test_rejects_invalid_options(step_image):
    with pytest.raises(ValueError, match="sobel"):
        edges(step_image, method="sobel")
    with pytest.raises(ValueError, match="threshold"):
        edges(step_image, threshold=30)
    with pytest.raises(ValueError, match="4 megapixels"):
        edge_stages(np.zeros((2100, 2100), np.uint8))


def test_large_image_yields_thin_contour_without_texture(rng):
    radius = np.hypot(*np.indices((1500, 1500), np.float32) - 750)
    texture = np.kron(ndimage.gaussian_filter(rng.normal(0, 90, (500, 500)), 1), np.ones((3, 3)))
    edge_map = edges(np.where(radius < 500, 160 + texture, 60).clip(0, 255).astype(np.uint8))
    on_circle = np.abs(radius - 500) < 8
    assert 2700 < edge_map[on_circle].sum() < 3400
    assert ndimage.maximum_filter(edge_map, 13)[np.abs(radius - 500) < 0.5].mean() > 0.98
    assert edge_map[radius < 450].sum() < 300
