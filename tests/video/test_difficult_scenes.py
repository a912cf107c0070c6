"""Exposure jumps, infrared, objects that stay or hide the view, and very small objects."""

import numpy as np
import pytest
from clips import add_crossing_object, add_noise, compute_psnr, draw_ellipse, load_photograph
from scipy import ndimage

from ranksplit.metrics.masks import f_measure
from ranksplit.video import estimate_background, separate

SHAPE = 120, 160


@pytest.fixture(scope="module")
def scene():
    return load_photograph(*SHAPE).astype(np.float32)


def compute_masks(frames, **options):
    return np.stack([frame.mask for frame in separate(frames, **options)])


@pytest.mark.parametrize("live", [False, True])
def test_exposure_jump_with_clipped_highlights(scene, live):
    gains = [1 + 0.6 * (i >= 70) * 0.7 ** max(i - 70, 0) for i in range(100)]
    centers = [(5 * i - 70, 60) for i in range(100)]
    frames, truth = add_crossing_object([gain * scene for gain in gains], centers)
    actual = compute_masks(frames, live=live)
    assert not actual[55:].any()
    assert f_measure(truth, actual) > 0.9


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("switch", [100, 300])
def test_switch_to_infrared(scene, live, switch):
    infrared = (scene @ (0.9, -0.4, 0.3) + 20)[..., None].repeat(3, axis=2)
    frames = add_noise([scene] * switch + [infrared] * 30)
    assert not compute_masks(frames, live=live)[switch + 10 :].any()


@pytest.mark.parametrize("is_resting_first", [False, True])
def test_resting_animal(is_resting_first):
    path = [(20 + 2 * min(i, 60), 60) for i in range(300)][:: -1 if is_resting_first else 1]
    truth = np.stack([draw_ellipse(SHAPE, x, y, 14, 8) for x, y in path])
    frames = add_noise(np.where(truth, 50, 200))
    assert f_measure(truth, compute_masks(frames)) > 0.9
    assert compute_psnr(estimate_background(frames), 200) > 45


@pytest.mark.parametrize("live", [False, True])
def test_object_that_stays_and_hides_most_of_the_view(scene, live):
    centers = [(min(25 * (i - 75), 70), 70) for i in range(110)]
    frames, truth = add_crossing_object([scene] * 110, centers, (50, 90))
    assert truth[-1].mean() > 0.55
    assert f_measure(truth, compute_masks(frames, live=live)) > 0.9


def test_small_objects_at_full_resolution():
    shape = 540, 1200  # downsampled by 3
    scene = 0.6 * load_photograph(*shape).astype(np.float32)
    truth = np.zeros((12, *shape), bool)
    for index, mask in enumerate(truth):
        for row, diameter in enumerate((4, 6, 10)):
            x, y = 100 + 83.3 * index, 100 + 150.4 * row + index
            mask |= draw_ellipse(shape, x, y, diameter / 2, diameter / 2)
    actual = compute_masks(add_noise(scene + np.float32(60) * truth[..., None]))
    assert f_measure(truth, actual) > 0.9
    assert [ndimage.label(mask)[1] for mask in actual] == [3] * 12
