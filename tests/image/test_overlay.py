import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data
from skimage.restoration import inpaint_biharmonic

from ranksplit.image import find_overlay, remove_overlay
from ranksplit.metrics import psnr


@pytest.fixture
def text_alpha():
    """The alpha channel of antialiased text."""
    canvas = Image.new("L", (112, 96))
    ImageDraw.Draw(canvas).text((6, 14), "Sample\n2024 ab", 255, ImageFont.load_default(26))
    return np.asarray(canvas) / 255


def blend_overlay(image, opacity, overlay_color):
    return (
        (image + opacity[..., None] * (np.float64(overlay_color) - image)).round().astype(np.uint8)
    )


def test_inpainting_exceeds_biharmonic_and_ignores_masked_values(make_scene, text_alpha):
    clean, mask = make_scene(color=True), text_alpha > 0.5
    result = remove_overlay(blend_overlay(clean, mask, 255), mask)
    biharmonic = 255 * inpaint_biharmonic(clean, mask, channel_axis=-1)
    assert psnr(clean, result) > psnr(clean, biharmonic) + 1.5
    assert np.array_equal(result[~mask], clean[~mask])
    assert np.array_equal(result, remove_overlay(blend_overlay(clean, mask, 0), mask))


def test_inpaints_hole_larger_than_tile():
    ramp = np.tile(np.linspace(0.4, 0.6, 61), (401, 1))
    mask = np.zeros(ramp.shape, bool)
    mask[100:290] = True
    assert np.abs(remove_overlay(ramp * ~mask, mask) - ramp).max() < 0.12


@pytest.mark.parametrize("overlay_color", [0, 255, (250, 20, 20)])
def test_detects_aliased_text_exactly(make_scene, text_alpha, overlay_color):
    assert np.array_equal(
        find_overlay(blend_overlay(make_scene(color=True), text_alpha > 0.5, overlay_color)),
        text_alpha > 0.5,
    )


def test_removes_antialiased_text_with_blended_pixels(make_scene, text_alpha):
    clean = make_scene(color=True)
    overlaid = blend_overlay(clean, text_alpha, 255)
    assert find_overlay(overlaid)[text_alpha > 0.1].mean() > 0.99
    assert psnr(clean, remove_overlay(overlaid)) > psnr(clean, overlaid) + 10


def test_clean_images_are_unchanged(make_scene):
    for clean in (make_scene(), make_scene(color=True), np.zeros((1, 1))):
        assert np.array_equal(remove_overlay(clean), clean)


def test_detects_and_inverts_shared_translucent_watermark(make_scene, text_alpha):
    clean = np.stack([make_scene(seed=seed, color=True) for seed in range(9)])
    mask = text_alpha > 0.5
    overlaid = blend_overlay(clean, 0.4 * mask, 255)
    individual = np.stack([remove_overlay(image, mask) for image in overlaid])
    assert psnr(clean, remove_overlay(overlaid, mask)) > psnr(clean, individual) + 3
    detected = find_overlay(overlaid)
    assert detected[mask].all()
    assert detected.sum() < 2.5 * mask.sum()
    assert find_overlay(clean).mean() < 0.01


def test_rejects_invalid_masks_and_stacks(make_scene):
    with pytest.raises(ValueError, match="mask has shape"):
        remove_overlay(make_scene(), np.zeros((3, 3)))
    with pytest.raises(ValueError, match="entire image"):
        remove_overlay(make_scene(), np.ones((96, 112)))
    with pytest.raises(ValueError, match="5 images"):
        remove_overlay([make_scene(), make_scene()])
    with pytest.raises(ValueError, match="too similar"):
        remove_overlay([make_scene()] * 6)


@pytest.mark.parametrize(
    ("color", "outline_width"), [("orange", 0), ("yellow", 0), ("white", 2), ("#d020a0", 0)]
)
def test_removes_date_stamp_after_jpeg_compression(compress_jpeg, color, outline_width):
    clean = data.chelsea()[140:240, 100:300]
    stamped, opacity = Image.fromarray(clean), Image.new("L", (200, 100))
    style = {"font": ImageFont.load_default(24), "stroke_width": outline_width}
    ImageDraw.Draw(stamped).text((30, 50), "2019-07-24", color, stroke_fill="black", **style)
    ImageDraw.Draw(opacity).text((30, 50), "2019-07-24", 255, **style)
    stamped, true_mask = compress_jpeg(np.asarray(stamped), 80), np.asarray(opacity) > 0
    assert not find_overlay(stamped)[~ndimage.maximum_filter(true_mask, 11)].any()
    assert (
        psnr(clean, remove_overlay(stamped)) > psnr(clean, remove_overlay(stamped, true_mask)) - 2
    )


def test_fences_drawings_and_documents_are_not_overlays(make_scene, compress_jpeg):
    fence = make_scene(color=True)
    fence[30:70, np.arange(112) % 9 < 4] = 250
    overexposed = (
        (1.5 * ndimage.gaussian_filter(fence, (0.6, 0.6, 0))).clip(0, 255).astype(np.uint8)
    )
    for clean in (compress_jpeg(fence, 90), overexposed, make_drawing(0), data.page(), data.logo()):
        assert not find_overlay(clean).any()


@pytest.mark.parametrize(
    "hints", [{"box": (30, 20, 80, 70)}, {"color": "#e01e1e"}, {"color": (224, 30, 30)}]
)
def test_hint_finds_compressed_logo(make_scene, compress_jpeg, hints):
    radius = np.hypot(*(np.indices((96, 112)) - np.array([45, 55])[:, None, None]))
    marked = compress_jpeg(blend_overlay(make_scene(color=True), radius < 12, (224, 30, 30)), 85)
    mask = find_overlay(marked, **hints)
    assert mask[radius < 12].all()
    assert not mask[radius > 17].any()


def test_rejects_invalid_hints(make_scene):
    with pytest.raises(ValueError, match="right <= 112"):
        find_overlay(make_scene(), box=(0, 0, 200, 50))
    with pytest.raises(ValueError, match="1 finite value"):
        find_overlay(make_scene(), color=(1, 2, 3))
    with pytest.raises(ValueError, match="nonesuch"):
        find_overlay(make_scene(), color="nonesuch")


def make_drawing(seed):
    rng = np.random.default_rng(seed)
    canvas = Image.new("RGB", (96, 80), tuple(rng.integers(0, 256, 3).tolist()))
    for x, y, width, height in rng.integers([-10, -10, 15, 15], [80, 70, 50, 50], (6, 4)).tolist():
        color = tuple(rng.integers(0, 256, 3).tolist())
        ImageDraw.Draw(canvas).ellipse((x, y, x + width, y + height), color)
    return np.asarray(canvas)


def test_inverts_shared_watermark_on_drawings():
    clean = np.stack([make_drawing(seed) for seed in range(12)])
    y, x = np.indices((80, 96)) - np.array([40, 48])[:, None, None]
    star = np.hypot(y, x) < 22 + 9 * np.cos(5 * np.arctan2(y, x))
    assert psnr(clean[:, star], remove_overlay(blend_overlay(clean, star / 2, 255))[:, star]) > 35
