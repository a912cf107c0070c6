"""Cameras that shake, pan and zoom, and still images from hand-held photographs."""

import pickle

import numpy as np
import pytest
from clips import add_crossing_object, add_noise, compute_psnr, load_photograph, render_view

from ranksplit.metrics.masks import f_measure
from ranksplit.video import estimate_background, fit, separate

SHAPE = 120, 160


@pytest.fixture(scope="module")
def scene():
    return load_photograph(220, 300, "astronaut")


def make_shaken_views(scene, count, amplitude=10, shape=SHAPE):
    poses = np.random.default_rng(0).uniform(-1, 1, (count, 3)) * (amplitude, amplitude, 1)
    return np.stack([render_view(scene, shape, *pose) for pose in poses])


@pytest.mark.parametrize("amplitude", [0.5, 15])
@pytest.mark.parametrize("live", [False, True])
def test_shaken_photograph_is_not_masked(scene, live, amplitude):
    views = make_shaken_views(scene, 30, amplitude)
    frames = list(separate(add_noise(views), live=live))
    assert np.mean([frame.mask for frame in frames]) < 0.001
    assert compute_psnr([frame.background for frame in frames], views) > 35


def test_background_behind_an_object_with_shake(scene):
    views = make_shaken_views(scene, 30)
    images, truth = add_crossing_object(views, [(30 + 3.5 * i, 60) for i in range(30)])
    frames = list(separate(images))
    assert f_measure(truth, [frame.mask for frame in frames]) > 0.9
    backgrounds = np.stack([frame.background for frame in frames])
    assert compute_psnr(backgrounds[truth], views[truth]) > 27


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("velocity", [(3, 0.5, 0, 0), (0, 0, 0.5, 0.015)], ids=["pan", "zoom"])
def test_traveling_camera(scene, live, velocity):
    poses = [(-45, 0, 0, 1) + i * np.array(velocity) for i in range(30)]
    views = np.stack([render_view(scene, SHAPE, *pose) for pose in poses])
    images, truth = add_crossing_object(views, [(40 + 2.5 * i, 50 + i) for i in range(30)])
    frames = list(separate(images, live=live))
    scored = slice(15 if live else 0, None)
    assert f_measure(truth[scored], [frame.mask for frame in frames[scored]]) > 0.85
    frame = pickle.loads(pickle.dumps(frames[20]))
    assert compute_psnr(frame.background[truth[20]], views[20][truth[20]]) > 22
    assert compute_psnr(frame.background, views[20]) > 33


@pytest.mark.parametrize("live", [False, True])
def test_camera_that_pans_between_two_views(scene, live):
    positions = np.clip(4 * (np.arange(160) - 60), 0, 120)
    views = np.stack([scene[50:170, x : x + 160] for x in positions])
    images, truth = add_crossing_object(views, [(80 + 55 * np.sin(i / 9), 60) for i in range(160)])
    frames = list(separate(iter(images), live=live))
    assert [frame.index for frame in frames] == list(range(160))
    assert f_measure(truth[20:], [frame.mask for frame in frames[20:]]) > 0.8


def test_fit_rejects_a_traveling_camera(scene):
    with pytest.raises(ValueError, match="camera travels"):
        fit([scene[50:170, x : x + 160] for x in range(0, 100, 5)])


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_still_image_from_hand_held_photographs(scene, dtype):
    views = make_shaken_views(scene, 7, 15, (180, 240))
    centers = [(30 + 30 * i, 90 + 10 * (i % 3)) for i in range(7)]
    photographs, _ = add_crossing_object(views, centers, (18, 50))
    image = estimate_background(photographs.astype(dtype))
    assert (image.shape, image.dtype) == (views[0].shape, dtype)
    assert compute_psnr(image, views[0].clip(0, 255)) > 40


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 1, 1), (5, 2, 50, 3), (4, 20, 20, 1)])
def test_still_image_of_constant_input(shape):
    np.testing.assert_array_equal(estimate_background(np.full(shape, 7)), np.full(shape[1:], 7))
