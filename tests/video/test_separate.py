"""Synthetic scenes, each with one difficulty, compared with their ground truth."""

import weakref
from itertools import count, islice

import numpy as np
import pytest

from ranksplit.metrics.masks import f_measure
from ranksplit.video import BackgroundSubtractor, separate, separation
from ranksplit.video.synthetic import make_street_clip


@pytest.fixture(scope="module")
def clip():
    clip = make_street_clip(60, 120, 160)
    clip.frames.flags.writeable = False
    return clip


def compute_masks(frames, **options):
    return np.stack([frame.mask for frame in separate(frames, **options)])


def add_moving_box(scenes, color=(230, 30, 200)):
    """Return `scenes` with a box that moves across them, and its masks."""
    frames, truth = scenes.copy(), np.zeros(scenes.shape[:3], bool)
    for index in range(len(frames)):
        left = 7 * index % 130
        truth[index, 70:100, left : left + 24] = True
    frames[truth] = color
    return frames, truth


def test_background_excludes_a_static_object(clip):
    frames = list(separate(clip.frames))
    assert f_measure(clip.masks, [frame.mask for frame in frames]) > 0.9
    backgrounds = np.stack([frame.background for frame in frames])
    assert np.abs(backgrounds - clip.backgrounds).mean() < 1.5
    assert np.abs(backgrounds - clip.backgrounds)[clip.masks].mean() < 4
    np.testing.assert_allclose(
        frames[9].foreground + frames[9].background, clip.frames[9], atol=1e-3
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x.astype("u2") * 200,
        lambda x: x.astype("f4") * np.float32(1e-20),
        lambda x: x * 1e200,
        lambda x: x[..., ::-1],
    ],
)
def test_invariance_to_units_and_channel_order(clip, transform):
    assert f_measure(compute_masks(clip.frames), compute_masks(transform(clip.frames))) > 0.99


@pytest.mark.parametrize(
    "transform",
    [lambda x: x // 8, lambda x: x.astype("u2") + 30000, lambda x: x.astype("i2") - 128],
)
def test_low_contrast_offset_and_signed_input(clip, transform):
    frames = list(separate(transform(clip.frames)))
    assert f_measure(clip.masks, [frame.mask for frame in frames]) > 0.85
    assert np.abs(frames[9].background - transform(clip.backgrounds[9])).mean() < 2


def test_small_high_contrast_object():
    frames = np.full((20, 48, 64), 80, np.uint8)
    frames[7, 10:14, 20:24] = 200
    assert f_measure(frames == 200, compute_masks(frames)) > 0.8


def test_grayscale(clip):
    frames, truth = add_moving_box(clip.backgrounds[..., 1], 250)
    assert f_measure(truth, compute_masks(frames)) > 0.9


def test_upsampling_preserves_detail():
    scene = np.random.default_rng(0).integers(40, 160, (451, 601, 3), np.uint8)
    frames, truth = np.stack([scene] * 12), np.zeros((12, 451, 601), bool)
    for index in range(12):
        truth[index, 100:200, 45 * index : 45 * index + 60] = True
    frames[truth] = 240, 20, 20
    result = list(separate(frames))
    assert f_measure(truth, [frame.mask for frame in result]) > 0.95
    assert np.abs(result[5].background - scene).mean() < 1


def test_majority_occlusion(clip):
    rng = np.random.default_rng(0)
    frames, truth = np.stack([clip.backgrounds[0]] * 48), np.zeros((48, 120, 160), bool)
    for frame, mask in zip(frames, truth, strict=True):
        for y, x in rng.integers((50, -10), (110, 160), (24, 2)):
            box = np.s_[y : y + 30, max(x, 0) : x + 14]
            frame[box], mask[box] = rng.integers(0, 256, 3), True
    assert truth[:, 80:110].mean() > 0.5
    result = list(separate(frames))
    assert f_measure(truth, [frame.mask for frame in result]) > 0.9
    assert np.abs(result[0].background - clip.backgrounds[0])[80:110].mean() < 4


@pytest.mark.parametrize("live", [False, True])
def test_camera_jitter(clip, live):
    frames, truth = add_moving_box(clip.backgrounds)
    corners = np.random.default_rng(0).integers(0, 7, (60, 2))
    jittered, truth = (
        np.stack(
            [image[y : y + 112, x : x + 152] for image, (y, x) in zip(stack, corners, strict=True)]
        )
        for stack in (frames, truth)
    )
    assert f_measure(truth[20:], compute_masks(jittered, live=live)[20:]) > 0.9


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "transform", [lambda x: x // 2, lambda x: 255 - x[:, ::-1]], ids=["light", "cut"]
)
def test_sudden_change(clip, live, transform):
    frames, truth = add_moving_box(np.concatenate([clip.backgrounds, transform(clip.backgrounds)]))
    scored = slice(90 if live else 0, None)
    assert f_measure(truth[scored], compute_masks(frames, live=live)[scored]) > 0.9


def test_local_illumination_change(clip):
    y, x = np.mgrid[:120, :160]
    lamp = 1 + 0.5 * np.exp(-((y - 50) ** 2 + (x - 110) ** 2) / 1200)[..., None]
    scenes = np.stack([0.6 * clip.backgrounds[0]] * 60)
    scenes[40:] *= lamp
    frames, truth = add_moving_box(scenes.astype(np.uint8))
    assert f_measure(truth[40:], compute_masks(frames)[40:]) > 0.9


def test_object_below_per_pixel_noise():
    frames = np.random.default_rng(0).normal(120, 30, (60, 120, 160)).astype(np.float32)
    _, truth = add_moving_box(frames, 0)
    assert f_measure(truth, compute_masks(frames + np.float32(75) * truth)) > 0.75


def test_cast_shadow_is_not_masked(clip):
    frames, truth = add_moving_box(clip.backgrounds)
    shadow = np.roll(truth, 24, axis=2) | np.roll(truth, 40, axis=2)
    shadow[:, :86] = False
    shadow[truth[:, 80, 95:].any(axis=1)] = False
    frames[shadow] //= 2
    actual = compute_masks(frames)
    assert actual[shadow].mean() < 0.2
    assert actual[truth].mean() > 0.95


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 1, 1), (30, 2, 50, 3), (30, 20, 20, 1)])
@pytest.mark.parametrize("value", [0, 7])
@pytest.mark.parametrize("live", [False, True])
def test_constant_input(shape, value, live):
    frames = list(separate(np.full(shape, value, np.uint8), live=live))
    assert len(frames) == shape[0]
    assert not frames[-1].mask.any()
    np.testing.assert_allclose(frames[-1].background, np.full(shape[1:], value), atol=0.01)


def test_sensitivity_and_roi(clip):
    scenes = np.stack([clip.backgrounds[0]] * 30)
    _, truth = add_moving_box(scenes)
    low_contrast = scenes + np.uint8(10) * truth[..., None]
    assert not compute_masks(low_contrast).any()
    left = np.tile(np.arange(160) < 80, (120, 1))
    actual = compute_masks(low_contrast, sensitivity=4, roi=left)
    assert f_measure(truth & left, actual) > 0.85
    assert not (actual & ~left).any()


def test_explicit_method(clip):
    frames, truth = add_moving_box(clip.backgrounds[:20])
    assert f_measure(truth, compute_masks(frames, method="ialm")) > 0.9


def test_unbounded_stream_with_a_reused_buffer(clip, monkeypatch):
    monkeypatch.setattr(separation, "_MAX_LOOKAHEAD_FRAMES", 30)
    frames, truth = add_moving_box(clip.backgrounds)
    buffer, frame_counter, images = np.empty_like(frames[0]), count(), []

    def read_camera():
        for index in frame_counter:
            buffer[:] = frames[index % 60]
            yield buffer

    for frame in islice(separate(read_camera()), 120):
        images.append(weakref.ref(frame.image))
        assert f_measure(truth[frame.index % 60], frame.mask) > 0.85
    assert next(frame_counter) < 120 + 35
    assert sum(image() is not None for image in images) < 35


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.zeros((8, 8)), {}, "frames, H, W"),
        (np.zeros((0, 8, 8)), {}, "no frames"),
        (np.zeros((2, 8, 8, 4)), {}, "shape"),
        (np.full((2, 8, 8), np.nan), {}, "NaN"),
        (np.full((2, 8, 8), "a"), {}, "integers or floats"),
        ([np.zeros((8, 8)), np.zeros((8, 9))], {}, "frame 1"),
        (np.zeros((2, 8, 8)), {"roi": np.ones((4, 4))}, "roi"),
        (np.zeros((2, 8, 8)), {"sensitivity": 0}, "sensitivity"),
        (np.zeros((2, 8, 8)), {"live": True, "method": "pcp"}, "live"),
        (np.ones((2, 8, 8)), {"method": "magic"}, "magic"),
    ],
)
def test_invalid_input(source, options, message):
    with pytest.raises(ValueError, match=message):
        list(separate(source, **options))


def test_subtractor_in_an_opencv_loop(clip):
    subtractor = BackgroundSubtractor()
    assert subtractor.getBackgroundImage() is None
    frames, truth = add_moving_box(clip.backgrounds)
    actual = np.stack([subtractor.apply(frame) for frame in frames])
    assert actual.dtype == np.uint8
    assert np.unique(actual).tolist() == [0, 255]
    assert f_measure(truth[20:], actual[20:]) > 0.9
    background = subtractor.getBackgroundImage()
    assert background.dtype == np.uint8
    assert np.abs(background - clip.backgrounds[-1].astype(int)).mean() < 3


def test_learning_rate(clip):
    empty = clip.backgrounds[0]
    with_object = add_moving_box(empty[None])[0][0]

    def is_still_masked(rate, frame_count):
        subtractor = BackgroundSubtractor()
        for _ in range(260):
            subtractor.apply(empty)
        return [subtractor.apply(with_object, None, rate).any() for _ in range(frame_count)][-1]

    assert is_still_masked(-1, 100)
    assert is_still_masked(0, 100)
    assert not is_still_masked(0.2, 100)
    assert not is_still_masked(1, 1)


def test_live_model_learns_a_new_illumination_component(clip):
    subtractor, ramp = BackgroundSubtractor(), np.linspace(-1, 1, 160)[:, None]
    for index in range(900):
        amplitude = 30 * np.clip((index - 260) / 500, 0, 1) * np.sin(index / 3)
        frame = (0.7 * clip.backgrounds[0] + amplitude * ramp).astype(np.uint8)
        subtractor.apply(frame)
    assert abs(amplitude) > 25
    assert np.abs(subtractor.getBackgroundImage() - frame.astype(int)).mean() < 2
