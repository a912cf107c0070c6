import numpy as np
from PIL import Image

from ranksplit.report.comparison import render_comparison_page

MARKUP_NAME = "=<img src=x onerror=alert(1)>&amp;.png"


def test_clicking_a_heading_sorts_table_and_images(open_page, tmp_path):
    statistics = {
        "pcp": (9.5, 10.0),
        "lsd": (None, None),
        "auto": (np.inf, 0.5),
        "tnn": (31.0, 2.0),
    }
    rows = [
        {"method": name, "psnr": psnr, "seconds": seconds, "warning": None}
        | {"failure": None if psnr else MARKUP_NAME}
        for name, (psnr, seconds) in statistics.items()
    ]
    gallery = dict.fromkeys(["input", "pcp", "auto", "tnn"], np.zeros((8, 8), np.uint8))
    path = tmp_path / "report.html"
    path.write_text(
        render_comparison_page("photo", "images", rows, {"photo": gallery}, []), "utf-8"
    )
    page = open_page(path)

    def sort_by_column(heading):
        page.get_by_role("button", name=heading).click()
        return page.locator("tbody th").all_inner_texts()

    assert sort_by_column("PSNR") == ["auto", "tnn", "pcp", "lsd"]
    assert sort_by_column("PSNR") == ["pcp", "tnn", "auto", "lsd"]
    assert sort_by_column("seconds") == ["auto", "tnn", "pcp", "lsd"]
    captions = page.locator("figcaption").all_inner_texts()
    assert [caption.split()[0] for caption in captions] == ["input", "auto", "tnn", "pcp"]
    assert sort_by_column("method") == ["auto", "lsd", "pcp", "tnn"]
    assert page.locator("td.best").all_inner_texts() == ["inf", "0.500"]
    assert page.locator("td.bad").inner_text() == f"Failed: {MARKUP_NAME}"


def test_file_name_is_escaped(open_page, run_command, tmp_path):
    Image.linear_gradient("L").resize((24, 24)).save(tmp_path / MARKUP_NAME)
    run_command("compare", tmp_path / MARKUP_NAME, "-o", tmp_path / "out", "--method", "auto")
    page = open_page(tmp_path / "out/report.html")
    assert page.locator("h1, h2").all_inner_texts() == [MARKUP_NAME] * 2
    assert MARKUP_NAME in page.locator(".notes").inner_text()
