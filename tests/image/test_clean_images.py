"""`denoise` and `remove_overlay` on clean images that are not photographs."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from ranksplit.image import denoise, find_overlay
from ranksplit.metrics import psnr


def make_page(background="white", ink="black", font_size=13, mode="RGB"):
    page = Image.new(mode, (200, 160), background)
    text = "Sphinx of black quartz, judge\nmy vow: 2.71828 is e; i.e. fine!\n" * 6
    ImageDraw.Draw(page).text((5, 3), text, ink, ImageFont.load_default(font_size))
    return page


def assert_unchanged(image):
    assert not find_overlay(image).any()
    assert np.array_equal(denoise(image), image)


@pytest.mark.parametrize("quality", [None, 85])
@pytest.mark.parametrize(("background", "ink"), [("white", "black"), ("#181c20", "#40e040")])
def test_illustrated_page_is_unchanged(compress_jpeg, background, ink, quality):
    page = np.array(make_page(background, ink))
    page[90:150, 120:190] = data.chelsea()[100:160, 150:220]
    assert_unchanged(compress_jpeg(page, quality) if quality else page)


def test_diagram_is_unchanged():
    diagram = Image.new("RGB", (200, 160), "white")
    draw = ImageDraw.Draw(diagram)
    for top, fill in ((10, "gold"), (90, "lightblue")):
        draw.rectangle((20, top, 180, top + 50), fill, "black")
        draw.text((35, top + 12), "Stage 2048", "black", ImageFont.load_default(22))
    draw.point([(x, 75) for x in range(10, 190, 20)], "gray")
    assert_unchanged(np.asarray(diagram))


@pytest.mark.parametrize("mode", ["P", "1"])
def test_dithered_image_is_unchanged(mode):
    source = data.astronaut()[128:320, 128:320] if mode == "P" else data.page()[:, 64:320]
    assert_unchanged(np.asarray(Image.fromarray(source).convert(mode).convert("RGB")))


def test_cropped_glyphs_are_not_specks():
    page = np.asarray(make_page(font_size=20, mode="1").convert("L"))
    first_text_row = np.flatnonzero((page == 0).any(axis=1))[0]
    for height in range(first_text_row + 24, first_text_row + 30):
        assert np.array_equal(denoise(page[:height]), page[:height])


def test_undersampled_stars_are_spared():
    stars = Image.fromarray(data.hubble_deep_field()).resize((256, 224), Image.Resampling.LANCZOS)
    assert psnr(np.asarray(stars), denoise(stars)) > 50


def test_fine_texture_is_unchanged():
    assert_unchanged(data.grass()[256:, 256:])


def test_night_sky_is_not_a_page(compress_jpeg):
    sky = Image.fromarray(data.hubble_deep_field()[308:468, 372:572])
    clean = np.array(sky, int)
    ImageDraw.Draw(sky).text((30, 110), "1998-11-27", "orange", ImageFont.load_default(24))
    glyphs = np.abs(np.asarray(sky) - clean).max(axis=2) > 64
    assert find_overlay(compress_jpeg(np.asarray(sky), 85))[glyphs].mean() > 0.95
