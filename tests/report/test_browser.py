"""The comparison page in a browser."""

import shutil

import pytest

from tests.report.conftest import MARKUP_NAME, MARKUP_TEXT, write_run

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # the quick tests collect this file without it

    chromium = shutil.which("chromium")
    assert chromium, "Install chromium, and put it on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, cli, markup_run):
    """The loaded page. It must request no other URL, and cause no dialog, error or warning."""
    for name, kl in (("run10", 9.0), ("run9", 10.0), ("run1", -2e-5)):
        write_run(name, kl=kl)
    url = cli("report").absolute().as_uri()
    shutil.rmtree(markup_run)
    events = []

    def record_dialog(dialog):
        events.append(dialog)
        dialog.dismiss()

    with browser.new_page(offline=True) as page:
        page.on("request", lambda request: events.append(request.url))
        page.on("dialog", record_dialog)
        for event_name in ("console", "pageerror"):  # these also report a request that the CSP blocks
            page.on(event_name, lambda event: events.append(event))
        page.goto(url, wait_until="networkidle")
        yield page
    assert events == [url]


def test_header_click_sorts_numerically_with_missing_values_last(page):
    def sort_by(header):
        page.locator("#metrics button").get_by_text(header, exact=True).click()
        return page.locator("#metrics tbody .name").all_inner_texts()

    assert sort_by("kl") == ["run1", "run10", "run9", MARKUP_NAME]
    assert sort_by("kl") == ["run9", "run10", "run1", MARKUP_NAME]
    assert sort_by("run") == [MARKUP_NAME, "run1", "run9", "run10"]


def test_markup_in_runs_is_displayed_as_text(page):
    for section_id in ("runs", "metrics", "curves", "options", "plots"):
        text = page.inner_text(f"#{section_id}")
        assert MARKUP_NAME in text
        assert section_id == "plots" or MARKUP_TEXT in text
    assert page.get_by_alt_text(f"{MARKUP_NAME} of {MARKUP_NAME}").count() == 1
    assert page.locator("script").count() == 1
    assert page.locator("[onerror]").count() == 0


def test_plots_decode_and_enlarge_on_click(page):
    script = "Promise.all([...document.images].map(image => image.decode().then(() => image.naturalWidth)))"
    assert page.evaluate(script) == [40] * 4
    page.locator("img").first.click()
    assert page.locator("img").first.bounding_box()["width"] > 1000


def test_legend_hover_dims_other_curves(page):
    chart = page.locator("#curves figure", has_text="run9")
    chart.get_by_text("run9").hover()
    assert chart.locator("[id^=curve-]").count() == 6
    assert chart.locator(".dimmed").count() == 4
