import io
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

import morrow

playwright = pytest.importorskip("playwright.sync_api")
WIDTHS = (1280, 380)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@contextmanager
def opened(browser, report, width):
    """Whatever the test does, the page must fit, fetch nothing and log nothing."""
    page, fetched, logged = browser.new_page(viewport={"width": width, "height": 900}, offline=True), [], []
    page.on("request", lambda request: fetched.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda message: logged.append(message))
    page.goto(report.as_uri())
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [url for url in fetched if not url.startswith("data:")] == [report.as_uri()]
    assert logged == []
    page.close()


def test_users_text_stays_text(browser, shops, report):
    ids = ("<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "</svg>{{ 7 * 7 }}", "W" * 70)
    data = shops(ids).rename(columns={"sales": "</title><b>sales"})
    morrow.forecast(data, 7, model="linear", report=report)
    for width in WIDTHS:
        with opened(browser, report, width) as page:
            assert set(page.locator("#forecast figcaption").all_inner_texts()) == set(ids)
            assert page.title().startswith("</title><b>sales")
            assert page.locator("script, img, b").count() == 0
            assert page.locator("h1").bounding_box()["y"] < 200


@pytest.mark.parametrize(("width", "order"), [(1280, 1), (380, -1)])
def test_the_slider_moves_maps_that_are_north_up(browser, coast, report, width, order):
    morrow.forecast(coast.isel(lat=slice(None, None, order)), 7, model="seasonal-naive", report=report)
    with opened(browser, report, width) as page:
        figure = page.locator("#forecast .map")

        def lightness():
            """[rows, columns], at the middle of each cell of the mean's map."""
            shot = Image.open(io.BytesIO(figure.locator("svg").nth(1).screenshot())).convert("L")
            return np.asarray(shot.resize((5, 4), Image.Resampling.NEAREST), int)

        midnight = lightness()
        assert midnight.argmin() == 4
        assert midnight[3, 0] > 250 > midnight[3, 1]  # the empty cell is the colour of the page
        assert figure.locator("output").inner_text() == "6 Jan 2024, 00:00"
        figure.locator("input").press("End")
        assert figure.locator("output").inner_text() == "6 Jan 2024, 06:00"
        assert (lightness() < midnight).sum() == 19
