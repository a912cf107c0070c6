import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data
from skimage.restoration import inpaint_biharmonic

from ranksplit.image import Noise, denoise, estimate_noise
from ranksplit.metrics import psnr


def add_random_impulses(image, density, rng):
    values = rng.integers(0, 256, image.shape, np.uint8)
    return np.where(rng.random(image.shape) < density, values, image)


@pytest.mark.parametrize("density", [0.1, 0.5])
def test_salt_and_pepper_psnr_exceeds_inpainting_with_true_mask(
    make_scene, add_salt_and_pepper, density
):
    clean = make_scene()
    noisy = add_salt_and_pepper(clean, density)
    result, corrupted = denoise(noisy), noisy != clean
    assert psnr(clean, result) > psnr(clean, 255 * inpaint_biharmonic(noisy, corrupted)) + 1.5
    assert np.array_equal(result[~corrupted], clean[~corrupted])


@pytest.mark.parametrize("color", [False, True])
def test_random_impulse_psnr_exceeds_median_filter(make_scene, rng, color):
    clean = make_scene(color=color)
    noisy = add_random_impulses(clean, 0.2, rng)
    median = ndimage.median_filter(noisy, 3, axes=(0, 1))
    assert psnr(clean, denoise(noisy)) > psnr(clean, median) + 5


def test_estimate_noise_returns_kind_and_density(make_scene, add_salt_and_pepper, rng):
    clean = make_scene(200, 200)
    gaussian = rng.normal(clean, 12).clip(0, 255).astype(np.uint8)
    salt, random, mixed = map(
        estimate_noise,
        (
            add_salt_and_pepper(clean, 0.3),
            add_random_impulses(clean, 0.2, rng),
            add_salt_and_pepper(gaussian, 0.1),
        ),
    )
    assert (salt.kind, random.kind) == ("salt and pepper", "random values")
    assert mixed.kind == "salt and pepper + Gaussian"
    actual = salt.density, random.density, mixed.density, mixed.sigma
    assert actual == pytest.approx((0.3, 0.2, 0.1, 12), rel=0.15)


def test_removes_gaussian_noise_mixed_with_impulses(make_scene, add_salt_and_pepper, rng):
    clean = make_scene()
    gaussian = rng.normal(clean, 12).clip(0, 255).astype(np.uint8)
    assert psnr(clean, denoise(add_salt_and_pepper(gaussian, 0.1))) > psnr(clean, gaussian) + 4


def test_clean_images_and_line_art_are_unchanged(make_scene):
    lines = np.full((80, 80), 255, np.uint8)
    lines[::9], lines[np.arange(80), np.arange(80)] = 0, 0
    for clean in (make_scene(), make_scene(color=True), lines, np.zeros((5, 5)), np.ones((1, 1))):
        assert np.array_equal(denoise(clean), clean)


@pytest.mark.parametrize("density", [0.1, 0.4])
def test_preserves_saturated_regions(make_scene, add_salt_and_pepper, density):
    clean = make_scene()
    clean[10:40, 10:50], clean[55:90, 60:100] = 0, 255
    result = denoise(add_salt_and_pepper(clean, density))
    assert result[14:36, 14:46].max() <= 3
    assert result[59:86, 64:96].min() >= 252


def test_preserves_dtype_and_alpha(make_scene, add_salt_and_pepper, rng):
    noisy = np.dstack(
        [
            add_salt_and_pepper(make_scene(color=True), 0.2),
            rng.integers(0, 256, (96, 112), np.uint8),
        ]
    )
    expected = denoise(noisy)
    for image, unit in ((noisy * np.uint16(257), 257), (np.float32(noisy / 255), 1 / 255)):
        image.flags.writeable = False
        result = denoise(image)
        assert result.dtype == image.dtype
        assert np.array_equal(result[..., 3], image[..., 3])
        assert psnr(expected, result / unit) > 55


def test_tiling_has_no_seams_and_reports_progress(make_scene, add_salt_and_pepper):
    clean, calls = make_scene(200, 400), []
    error = np.abs(
        denoise(add_salt_and_pepper(clean, 0.3), progress=lambda *c: calls.append(c)) - 1.0 * clean
    )
    assert max(error[99:101].mean(), error[:, 199:201].mean()) < 1.5 * error.mean()
    assert calls == [(done, 4) for done in (1, 2, 3, 4)]


@pytest.mark.parametrize("shape", [(4, 40), (7, 9), (45, 3)])
def test_images_smaller_than_search_window(shape):
    image = np.full(shape, 100, np.uint8)
    image[0, 1] = 255
    assert (denoise(image, noise=Noise(salt=0.05)) == 100).all()


@pytest.mark.parametrize("method", ["pcp", "tnn", "gnrpca"])
def test_decomposition_method_psnr_exceeds_median_filter(make_scene, add_salt_and_pepper, method):
    clean = make_scene(48, 48)
    noisy = add_salt_and_pepper(clean, 0.1)
    median = ndimage.median_filter(noisy, 3)
    assert psnr(clean, denoise(noisy, method=method)) > psnr(clean, median) + 3


def test_outlier_pursuit_removes_impulses(make_scene, add_salt_and_pepper):
    clean = make_scene(38, 38)
    noisy = add_salt_and_pepper(clean, 0.1)
    assert psnr(clean, denoise(noisy, method="outlier_pursuit")) > psnr(clean, noisy) + 15


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros(5), "shape"),
        (np.zeros((5, 5, 5, 7)), "shape"),
        (np.zeros((0, 5)), "shape"),
        (np.full((5, 5), np.nan), "NaN"),
        (np.zeros((5, 5), complex), "complex"),
    ],
)
def test_rejects_invalid_images(image, message):
    with pytest.raises(ValueError, match=message):
        denoise(image)


def test_rejects_unknown_method_on_clean_image(make_scene):
    with pytest.raises(ValueError, match="nonesuch"):
        denoise(make_scene(), method="nonesuch")


@pytest.mark.parametrize("darkest", [12, 207])
def test_removes_low_contrast_impulses(make_scene, add_salt_and_pepper, darkest):
    truth = make_scene() // 7 + np.uint8(darkest)
    noisy = add_salt_and_pepper(truth, 0.1)
    noise = estimate_noise(noisy)
    assert (noise.pepper, noise.salt) == pytest.approx((0.05, 0.05), abs=0.02)
    assert abs(denoise(noisy) - truth.astype(int)).max() < 12


@pytest.fixture
def star_field(rng):
    """The expected counts of a 16-bit frame, and the mask of its stars' centers."""
    positions = rng.uniform(4, 155, (60, 2))
    rows, columns = np.exp(-0.5 * (np.arange(160) - positions[..., None]) ** 2).swapaxes(0, 1)
    centers = np.zeros((160, 160), bool)
    centers[*positions.round().astype(int).T] = True
    return 1000 + (rows.T * np.geomspace(200, 30_000, 60)) @ columns, centers


@pytest.mark.parametrize("density", [0, 0.001, 0.005])
def test_repairs_hot_and_dead_pixels_and_spares_stars(star_field, rng, density):
    expected, centers = star_field
    clean, corrupted = rng.poisson(expected).astype(np.uint16), rng.random((160, 160)) < density
    noisy = np.where(corrupted, rng.choice(np.uint16([200, 4000, 9000, 30_000]), (160, 160)), clean)
    result = denoise(noisy)
    repaired = np.abs(result - expected) < np.abs(noisy - expected) / 4
    assert repaired[corrupted].sum() >= 0.9 * corrupted.sum()
    assert np.count_nonzero((result != noisy) & ~corrupted & centers) <= 1
    assert np.count_nonzero((result != noisy) & ~corrupted) <= 0.1 * corrupted.sum()


def test_repairs_hot_pixels_of_12_bit_photograph(rng):
    clean = rng.poisson(100 + 8.0 * data.camera()[60:260, 150:350]).astype(np.uint16)
    corrupted = rng.random(clean.shape) < 0.001
    noisy = np.where(corrupted, rng.integers(2500, 4000, clean.shape, np.uint16), clean)
    assert estimate_noise(noisy).kind == "defects"
    assert np.mean(np.abs(denoise(noisy) - 1.0 * clean)[corrupted] < 300) > 0.9


def test_repairs_cosmic_rays(star_field, rng):
    noisy = rng.poisson(star_field[0]).astype(np.uint16)
    tracks = np.zeros(noisy.shape, bool)
    for row, column in rng.integers(5, 150, (12, 2)):
        tracks[row + np.arange(6) // 2, column + np.arange(6)] = True
    noisy[tracks] += 5000
    assert np.mean(np.abs(denoise(noisy) - star_field[0])[tracks] < 500) > 0.8


def test_stack_reveals_defects_that_texture_hides(rng):
    clean = rng.poisson(rng.uniform(500, 2500, (64, 64)), (5, 64, 64)).astype(np.uint16)
    corrupted = rng.random(clean.shape) < 0.003
    result = denoise(clean + np.uint16(1200) * corrupted)
    assert np.mean(np.abs(result - 1.0 * clean)[corrupted] < 300) > 0.95
    assert np.mean(result[~corrupted] != clean[~corrupted]) < 0.002


@pytest.mark.parametrize("color", [False, True])
def test_static_stack_psnr_exceeds_single_frames(rng, add_salt_and_pepper, color):
    clean = np.stack([(data.astronaut() if color else data.gravel())[100:164, 200:264]] * 4)
    noisy = add_salt_and_pepper(clean, 0.2)
    assert psnr(clean, denoise(noisy)) > psnr(clean, np.stack(list(map(denoise, noisy)))) + 0.5


@pytest.mark.parametrize("density", [0.02, 0.1])
@pytest.mark.parametrize("color", [False, True])
def test_compressed_impulse_psnr_exceeds_median_filter(
    add_salt_and_pepper, compress_jpeg, density, color
):
    clean = (data.astronaut() if color else data.camera())[60:188, 160:288]
    noisy = compress_jpeg(add_salt_and_pepper(clean, density), 75)
    median = ndimage.median_filter(noisy, 3, axes=(0, 1))
    assert psnr(clean, denoise(noisy)) > psnr(clean, median) + 1.5


def test_removes_specks_and_spares_punctuation(rng):
    canvas = Image.new("1", (420, 120), 1)
    text = "It is, in fact; fine: i.e. 3.14!\nIndex . . . . 12"
    ImageDraw.Draw(canvas).text((10, 10), text, 0, ImageFont.load_default(30))
    clean = np.uint8(255) * np.asarray(canvas)
    specks = rng.random(clean.shape) < 0.003
    errors = denoise(np.where(specks, 255 - clean, clean)) != clean
    assert errors[specks].mean() < 0.15
    assert errors[~specks].sum() < 5
    assert np.array_equal(denoise(clean), clean)


def test_halftone_and_thin_lines_are_unchanged():
    halftone = np.asarray(Image.fromarray(data.camera()).convert("1").convert("L"))
    for clean in (halftone, data.coffee()):
        assert np.array_equal(denoise(clean), clean)


@pytest.mark.parametrize("method", ["godec", "mamr", "rmamr"])
def test_batched_method_removes_random_impulses(make_scene, rng, method):
    clean = make_scene(38, 38)
    noisy = add_random_impulses(clean, 0.1, rng)
    result = denoise(noisy, method=method, noise=Noise(random=0.1))
    assert psnr(clean, result) > psnr(clean, noisy) + 8
