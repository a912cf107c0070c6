"""The commands' reports, in a browser with a phone-sized viewport."""

import base64
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from ranksplit.video import separate

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;{{7*7}}"
LONG_MARKUP = "</script>" + MARKUP + "w" * 80


def decode_pixels(image, mode="L"):
    encoded = image.get_attribute("src").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert(mode), int)


def make_frames(frame_count, box_indices):
    """Return a static scene with a bright box in the frames at `box_indices`."""
    y, x = np.mgrid[:48, :64]
    frames = np.stack([(40 + x + y).astype(np.uint8)] * frame_count)
    frames[box_indices, 10:30, 20:40] = 250
    return frames


def test_video_player_controls(tmp_path, run_command, open_page):
    np.save(tmp_path / f"{MARKUP}.npy", make_frames(21, slice(5, 8)))
    run_command("video", tmp_path / f"{MARKUP}.npy", "-o", tmp_path / "out")
    page = open_page(tmp_path / "out/report.html")
    label, mask = page.locator("#label"), page.get_by_alt_text("Outline of the mask")
    assert page.inner_text("h1") == f"{MARKUP}.npy"
    assert tmp_path.name not in page.content()

    expect(label).to_have_text("frame 5 at 0:00.20")
    names = "Input", "Background", "Foreground"
    center_values = [decode_pixels(page.get_by_alt_text(name))[20, 30] for name in names]
    np.testing.assert_allclose(center_values, [250, 90, 250], atol=8)
    page.keyboard.press("ArrowLeft")
    expect(label).to_contain_text("frame 4 ")
    assert not decode_pixels(mask).any()
    page.keyboard.press("ArrowRight")
    rows, columns = decode_pixels(mask).nonzero()  # four pixels per pixel of the frame
    np.testing.assert_allclose([rows.min(), rows.max()], [40, 120], atol=2)
    np.testing.assert_allclose([columns.min(), columns.max()], [80, 160], atol=2)
    assert not decode_pixels(mask)[50:110, 90:150].any()

    page.locator("#scrubber").fill("0.72")
    for expected in ("frame 19 ", "frame 20 ", "frame 20 "):
        page.locator("#scrubber").press("ArrowRight")
        expect(label).to_contain_text(expected)
    timeline = page.locator("#timeline")
    timeline.click(position={"x": 0.75 * timeline.bounding_box()["width"], "y": 20})
    expect(label).to_contain_text("frame 15 ")
    page.get_by_role("button", name="Event at 0:00.20").click()
    assert decode_pixels(mask).any()

    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    page.locator("#scrubber").fill("0.76")
    page.get_by_role("button", name="Play").click()
    page.clock.run_for(4 * 40 + 20)
    expect(label).to_contain_text("frame 2 ")
    page.keyboard.press("Space")
    page.clock.run_for(200)
    expect(label).to_contain_text("frame 2 ")


def test_video_report_shows_events_and_tracks(tmp_path, run_command, open_page):
    frames = make_frames(200, [])
    for step in range(20):
        frames[20 + step, 4:14, 2 * step + 5 : 2 * step + 15] = 250
        frames[120 + step, 30:42, 45 - 2 * step : 57 - 2 * step] = 0
    np.save(tmp_path / "a.npy", frames)
    run_command("video", tmp_path / "a.npy", "-o", tmp_path / "out", "--outputs", "report")
    page = open_page(tmp_path / "out/report.html")
    bright, dark = map(decode_pixels, page.get_by_alt_text("Event at").all())
    assert bright[4:14].max() > 230 and dark[30:42].min() < 20 < dark[4:14].min()
    paths = [x.get_attribute("points").split() for x in page.locator(".tracks polyline").all()]
    ends = [[path[index].split(",") for index in (0, -1)] for path in paths]
    expected = [[(9.5, 8.5), (47.5, 8.5)], [(50.5, 35.5), (12.5, 35.5)]]
    np.testing.assert_allclose(np.array(ends, float), expected, atol=1)
    for name, track in (("0:04.80", "2"), ("0:00.80", "1")):
        page.locator(".tracks").get_by_role("button", name=name).click()
        expect(page.locator(".stage .track-id:visible")).to_have_text([track])


def test_slider_lines_up_with_the_timeline(tmp_path, run_command, open_page):
    np.save(tmp_path / "a.npy", make_frames(400, 333))
    run_command("video", tmp_path / "a.npy", "-o", tmp_path / "out", "--outputs", "report")
    page = open_page(tmp_path / "out/report.html")
    screenshot = Image.open(io.BytesIO(page.locator("#timeline").screenshot())).convert("RGB")
    is_warm = np.abs(np.asarray(screenshot, int) - (0xD9, 0x48, 0x0F)).sum(axis=2) < 60
    cursor_x, thumb_x = (is_warm[row].nonzero()[0].mean() for row in (20, -6))
    np.testing.assert_allclose([cursor_x, thumb_x], screenshot.width * 333 / 399, atol=2)


def test_video_command_does_not_import_matplotlib(tmp_path):
    np.save(tmp_path / "a.npy", make_frames(12, 9))
    command = [sys.executable, "-X", "importtime", "-m", "ranksplit", "video", "a.npy", "-o", "out"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "jinja2" in process.stderr and "matplotlib" not in process.stderr


@pytest.mark.parametrize("scale", [np.uint16(3), np.float32(1e-6)])
def test_brief_event_in_long_dim_video_is_shown(tmp_path, run_command, open_page, scale):
    np.save(tmp_path / "a.npy", make_frames(400, 333) * scale)
    run_command("video", tmp_path / "a.npy", "-o", tmp_path / "out", "--outputs", "report")
    page = open_page(tmp_path / "out/report.html")
    expect(page.locator("#label")).to_contain_text("frame 333 ")
    assert 40 <= page.evaluate("slides.length") <= 80
    expected = (make_frames(1, [])[0] - 40.0) * 255 / 210  # from the darkest pixel to the box
    np.testing.assert_allclose(decode_pixels(page.get_by_alt_text("Background")), expected, atol=8)


def test_table_report_escapes_names_and_draws_heatmaps(tmp_path, run_command, open_page):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 12)) + rng.normal(0, 0.01, (60, 12))
    values[7, 3], values[20, 5] = 500, np.nan
    table = pd.DataFrame(values, index=[f"{LONG_MARKUP}{n}" for n in range(60)])
    table.add_prefix(LONG_MARKUP).to_csv(tmp_path / "a.csv", index_label=LONG_MARKUP)
    run_command("split", tmp_path / "a.csv", "-o", tmp_path / "out", "--method", "pcp")
    page = open_page(tmp_path / "out/report.html")
    assert page.locator("td").all_text_contents()[:3] == [
        f"{LONG_MARKUP}7",
        f"{LONG_MARKUP}3",
        "500",
    ]
    assert page.locator(".names span").first.get_attribute("title") == f"{LONG_MARKUP}0"
    assert not page.locator("[onerror]").count()

    def get_heatmap_colors(name):
        return decode_pixels(page.get_by_alt_text(f"Heat map: {name}"), "RGB")

    red, green, _ = get_heatmap_colors("Sparse")[7, 3]
    assert red > green + 100
    assert get_heatmap_colors("Data")[20, 5].tolist() == [150, 154, 164]
    assert get_heatmap_colors("Low rank")[20, 5].tolist() != [150, 154, 164]


def test_stack_report_warns_of_nonconvergence(tmp_path, run_command, open_page):
    np.save(tmp_path / "a.npy", make_frames(12, 9) * np.uint16(100))
    run_command(
        "split", tmp_path / "a.npy", "-o", tmp_path / "out", "--method", "ialm", "--max-iter", 5
    )
    page = open_page(tmp_path / "out/report.html")
    expect(page.locator("#label")).to_have_text("frame 9")
    expect(page.locator(".warning")).to_contain_text("did not converge")
    assert decode_pixels(page.get_by_alt_text("Sparse"))[20, 30] > 200


def test_brief_event_in_long_stack_is_shown(tmp_path, run_command, open_page):
    # Exact masks need a certified method. Where `ialm` stops on this input depends on rounding, and
    # so on the thread count: with one thread, it leaves small nonzero outliers in every frame.
    np.save(tmp_path / "a.npy", make_frames(400, 333))
    run_command("split", tmp_path / "a.npy", "-o", tmp_path / "out", "--method", "pcp")
    page = open_page(tmp_path / "out/report.html")
    page.keyboard.press("ArrowLeft")
    assert not decode_pixels(page.get_by_alt_text("Mask")).any()
    page.get_by_role("button", name="333").first.click()
    expect(page.locator("#label")).to_have_text("frame 333")
    np.testing.assert_array_equal(
        decode_pixels(page.get_by_alt_text("Mask")) > 0, make_frames(1, 0)[0] == 250
    )


def test_video_report_shows_the_status_of_a_method(tmp_path, run_command, open_page):
    frames = make_frames(12, 9)
    np.save(tmp_path / "a.npy", frames)
    run_command("video", tmp_path / "a.npy", "-o", tmp_path / "out", "--method", "pcp")
    page = open_page(tmp_path / "out/report.html")
    iteration_count = len(next(separate(frames, method="pcp")).lesson.history)
    fit = page.locator("section", has_text="Background models")
    _, frame_count, rank, iteration_text, residual, converged = fit.locator("td").all_inner_texts()
    assert (frame_count, rank, iteration_text, converged) == (
        "12",
        "1",
        str(iteration_count),
        "yes",
    )
    assert float(residual) < 1e-4
    expect(page.locator(".properties")).to_contain_text("gap tol")


def test_gallery_before_and_after_slider(tmp_path, run_command, open_page):
    (tmp_path / "in").mkdir()
    clean = make_frames(2, [])
    overlaid = clean.copy()
    overlaid[0, 20:22, 8:56], overlaid[1, 20:22, 8:56] = 255, 200
    for name, image in zip(["1.png", f"2{MARKUP}.png"], overlaid, strict=True):
        Image.fromarray(image).save(tmp_path / "in" / name)
    Image.fromarray(overlaid[0] == 255).save(tmp_path / "mask.png")
    options = "--mask", tmp_path / "mask.png", "--report"
    run_command("overlay", tmp_path / "in", "-o", tmp_path / "out", *options)
    page = open_page(tmp_path / "out/report.html")
    expect(page.locator("#label")).to_have_text("1.png")  # the image that changed more
    page.keyboard.press("ArrowRight")
    expect(page.locator("#label")).to_have_text(f"2{MARKUP}.png")
    after = page.get_by_alt_text("After")
    np.testing.assert_array_equal(decode_pixels(page.get_by_alt_text("Before")), overlaid[1])
    np.testing.assert_allclose(decode_pixels(after), clean[1], atol=5)

    divider = page.locator("#divider")
    divider.press("ArrowLeft")
    expect(after).to_have_css("clip-path", "inset(0px 0px 0px 49%)")
    expect(page.locator("#label")).to_contain_text("2")
    divider.click(position={"x": 0.9 * divider.bounding_box()["width"], "y": 40})
    assert int(divider.input_value()) == pytest.approx(90, abs=4)
