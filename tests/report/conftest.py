import shutil

import pytest
from playwright.sync_api import sync_playwright

from ranksplit.cli import main


@pytest.fixture(scope="module")
def browser():
    executables = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if not (path := next(executables, None)):
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser):
    """Open a file offline, and fail on any network request, script error or overflow."""
    context = browser.new_context(offline=True, viewport={"width": 360, "height": 740})
    page, page_errors = context.new_page(), []
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or page_errors.append(r.url))
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("console", lambda message: page_errors.append(message.text))

    def open_page(path):
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        return page

    yield open_page
    context.close()
    assert not page_errors


@pytest.fixture
def run_command(capsys):
    def run_command(*arguments, expected_status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        stderr = capsys.readouterr().err
        assert (exit_info.value.code or 0) == expected_status, stderr
        return stderr

    return run_command
