"""The app in Chromium, as someone without a terminal would use it."""

import numpy as np
import pandas as pd
import pytest

import morrow

pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")


def give(page, name, content, where="#file"):
    page.set_input_files(where, {"name": name, "mimeType": "text/plain", "buffer": content})


def forecast(page):
    """The table that the page offers once it is done."""
    if page.get_by_text("More", exact=True).is_visible():
        page.get_by_text("More", exact=True).click()
        page.get_by_label("One method alone").select_option("theta")
    page.get_by_role("button", name="Forecast", exact=True).click()
    return pd.read_csv(download(page, "CSV table"))


def download(page, words):
    with page.expect_download() as caught:
        page.get_by_role("link", name=words).click()
    return caught.value.path()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "dark"), (380, "light")])
def test_a_planner_gets_the_librarys_forecast(app, visit, barriers, width, scheme):
    events = pd.DataFrame({"name": ["Fair"], "start": ["2025-03-01"], "end": ["2025-03-03"]})
    override = pd.DataFrame({"store": ["Market"], "date": ["2026-01-05"], "sales": [500]})
    expected = morrow.forecast(
        morrow.example(), 10, known="promo", future=morrow.example("plan"), holidays="DE-BY", events=events,
        override=override, hierarchy="store", model="theta", progress=False,
    )  # fmt: skip
    with visit(app.address, width, color_scheme=scheme) as page:
        page.get_by_role("button", name="shop sales").click()
        page.get_by_label("How far ahead?").fill("10")
        page.get_by_label("Country").select_option("DE")
        page.get_by_label("Region").select_option("DE-BY")
        for summary in ("Events, periods", "Totals", "Correct this"):
            page.locator("summary", has_text=summary).click()
        for name, frame in {"events": events, "override": override}.items():
            page.locator(f"#{name}").get_by_text("Add a row").click()
            for column, value in frame.iloc[0].items():
                page.locator(f"#{name} [name={column}]").fill(str(value))
        page.locator("#hierarchy").get_by_label("store").check()
        np.testing.assert_allclose(forecast(page)["mean"], expected["mean"])
        assert barriers(page) == []

        page.reload()
        report = page.frame_locator("iframe")
        report.locator("#series h3:not(:empty)").wait_for()
        report.locator("#forecast-chart summary").press("Enter")
        last = report.locator("#forecast-chart tbody tr").last
        last.wait_for()
        headings = report.locator("#forecast-chart th").all_text_contents()
        shown = last.locator("td").nth(headings.index("Forecast (mean)")).text_content()
        assert float(shown.replace(",", "")) == pytest.approx(expected["mean"].iloc[-1], abs=0.051)
        assert "--" not in report.locator("main").inner_text()
        assert page.locator("#override [name=sales]").input_value() == "500"


def test_each_question_is_a_control_and_names_stay_text(app, visit, barriers):
    days = [f"0{1 + k // 9}/0{1 + k % 9}/2024" for k in range(9)]
    text = "<b>day\t<img src=x>\n" + "".join(f"{day}\t1,{k}25\n" for k, day in enumerate(days))
    with visit(app.address, 380) as page:
        give(page, "<i>&amp;.csv", text.encode())
        question = page.locator("#question")
        for label, answer in (("What day is 01/02/2024?", "1 February"), ("one and a half", "1,5")):
            question.get_by_label(label).select_option(label=answer)
            assert "--" not in question.inner_text() and barriers(page) == []
            question.get_by_text("Try again").click()
        page.locator("#understood").get_by_text("2024-01-01 to 2024-09-01").wait_for()
        assert "1.125" in page.locator("#understood").inner_text()
        assert list(forecast(page).columns[:2]) == ["<b>day", "variable"]
        assert page.locator("img, b, i").count() == 0


def test_a_guess_is_corrected_and_the_future_is_asked_for(app, visit):
    sales = morrow.example().assign(price=lambda rows: 2.5 - rows["promo"] / 3).drop(columns="promo")
    plan = morrow.example("plan").assign(price=2.5).drop(columns="promo")
    with visit(app.address) as page:
        give(page, "sales.csv", sales.to_csv(index=False).encode())
        page.locator("dd", has_text="sales, price").wait_for()
        page.locator("#known").get_by_label("price").check()
        page.locator("dt", has_text="Known in advance").wait_for()
        page.get_by_role("button", name="Forecast", exact=True).click()
        page.locator("#question #future").wait_for()
        give(page, "plan.csv", plan.to_csv(index=False).encode(), "#question #future input")
        page.locator("#question").get_by_text("plan.csv").wait_for()
        page.get_by_text("Try again").click()
        page.get_by_text("Learning from your data").wait_for()
        page.get_by_role("button", name="Stop").click()
        assert set(forecast(page)["variable"]) == {"sales"}


def test_nothing_is_forecast_or_offered_that_the_page_does_not_show(app, visit):
    sales = morrow.example().drop(columns="promo").rename(columns={"store": "store/depot"})
    with visit(app.address) as page:
        give(page, "sales.csv", sales.to_csv(index=False).encode())
        for summary in ("Totals", "Correct this"):
            page.locator("summary", has_text=summary).click()
        page.locator("#hierarchy").get_by_label("store/depot").check()
        page.get_by_label("If several rows").select_option("sum")
        page.get_by_label("How far ahead?").fill("9")
        assert len(forecast(page)) == 4 * 9
        assert page.locator("#outdated").is_hidden()
        page.get_by_label("How often").fill("W")
        page.get_by_role("button", name="Forecast", exact=True).click()
        page.locator("#question #horizon").get_by_text("weeks").wait_for()
        page.reload()
        page.locator("#outdated").wait_for()
        assert page.get_by_label("How far ahead?").input_value() == "9"


def test_a_grids_model_is_opened_again_with_newer_data(app, visit, tmp_path):
    city = morrow.example("city", output=tmp_path / "new.nc")
    city.isel(time=slice(-48)).to_netcdf(tmp_path / "old.nc")
    with visit(app.address) as page:
        page.set_input_files("#file", tmp_path / "old.nc")
        page.get_by_label("How far ahead?").fill("6")
        forecast(page)
        page.frame_locator("iframe").locator("#map canvas").first.wait_for()
        model = download(page, "Model")
        expected = morrow.load(model).forecast(city)
        give(page, "city.morrow", model.read_bytes())
        page.locator("#newer").wait_for()
        page.set_input_files("#newer input", tmp_path / "new.nc")
        page.locator("dd", has_text="to 2025-06-29 23:00").wait_for()
        assert forecast(page)["mean"].sum() == pytest.approx(expected["trips_mean"].sum().item(), rel=1e-4)
