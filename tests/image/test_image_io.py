"""Reading and writing single images."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from ranksplit.io.images import DecodedImage, read_image, write_image

ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize(
    ("suffix", "dtype"), [("png", "u1"), ("png", "u2"), ("tif", "u2"), ("tif", "f4")]
)
def test_round_trip(tmp_path, rng, suffix, dtype, channels):
    pixels = rng.integers(0, 256 if dtype == "u1" else 65536, (7, 9, *channels)).astype(dtype)
    path = tmp_path / f"a.{suffix}"
    write_image(path, DecodedImage(pixels, ICC_PROFILE))
    image = read_image(path)
    np.testing.assert_array_equal(image.pixels, pixels, strict=True)
    assert image.icc_profile == ICC_PROFILE


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_agrees_with_pillow(tmp_path, make_scene, suffix, orientation):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(make_scene(20, 30, color=True)).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(path).pixels, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
@pytest.mark.parametrize("mode", ["P", "1"])
def test_palette_and_bilevel_images_are_converted(tmp_path, make_scene, name, mode):
    image = Image.fromarray(make_scene(20, 30, color=True)).convert(mode)
    image.save(tmp_path / name)
    pixels = np.atleast_3d(read_image(tmp_path / name).pixels)
    assert (pixels == np.asarray(image.convert("RGB"))).all()


def test_lossy_conversions_are_rejected(tmp_path):
    with pytest.raises(ValueError, match="uint16"):
        write_image(tmp_path / "a.jpg", DecodedImage(np.zeros((4, 4), np.uint16)))
    with pytest.raises(ValueError, match="alpha"):
        write_image(tmp_path / "a.jpg", DecodedImage(np.zeros((4, 4, 4), np.uint8)))
    tifffile.imwrite(tmp_path / "pages.tif", np.zeros((6, 8, 8), np.uint8))
    with pytest.raises(ValueError, match="several images"):
        read_image(tmp_path / "pages.tif")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_error_names_truncated_file(tmp_path, make_scene, name):
    path = tmp_path / name
    write_image(path, DecodedImage(make_scene()))
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        read_image(path)
