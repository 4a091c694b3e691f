import re

import numpy as np
import pandas as pd
import pytest

import morrow

pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")


def with_offer(data, name):
    """An offer doubles the sales of every ninth day. The last week holds only the plan."""
    offer = np.arange(len(data)) % 9 == 8
    sales = (data["sales"] * (1 + offer)).where(data["date"] <= data["date"].max() - pd.Timedelta(days=7))
    return data.assign(sales=sales, **{name: 1 * offer})


def test_the_report_lists_components_that_add_up_and_keeps_names_as_text(shops, report, said):
    model = morrow.fit(with_offer(shops(), "<b>"), 7, known="<b>", model="linear")
    means = model.forecast(report=report).groupby("shop")["mean"].mean()
    assert "need not be causes" in said()
    assert "<b>" not in report.read_text(encoding="utf-8")
    assert re.search(r"Mean over the horizon a b level .* weekly .* <b> ", said())
    shown = re.search(r"The forecast ([\d.]+) ([\d.]+) Leaderboard", said()).groups()
    np.testing.assert_allclose(np.array(shown, float), means, atol=0.06)


def test_the_report_explains_only_the_series_and_steps_that_it_shows(shops, report, said):
    model = morrow.fit(shops(list("abcdefgh"), 60), 14, model="seasonal-naive")
    mean = model.forecast(gap=10, horizon=3, report=report).query("shop == 'c'")["mean"].mean()
    assert "Mean over the horizon c d e f g h level" in said()
    assert f"The forecast {mean:.1f} " in said()
    model.explain(ids="a", report=report)
    assert "Mean over the horizon a level" in said()


def test_a_plot_piles_up_the_components(shops, tmp_path):
    model = morrow.fit(with_offer(shops(), "_$x$"), 7, known="_$x$", model="linear")
    parts = model.explain(back=14, plot=tmp_path / "why.png")
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")
    figure = morrow.plot(parts, series="b")
    (axes,) = figure.axes
    assert axes.get_title(loc="left") == "b"
    assert {"weekly", "_$x$", "1 of 2 series"} <= {text.get_text() for text in figure.legends[0].get_texts()}
    sums = parts.query("shop == 'b'").groupby("date")["value"].sum()
    np.testing.assert_allclose(axes.lines[1].get_ydata(), sums)
    with pytest.raises(morrow.MorrowError, match="Leave out history"):
        morrow.plot(parts, shops())


def test_components_beyond_the_colours_share_one():
    names = ["level", *"abcdefghijkl"]
    parts = pd.DataFrame({"step": 1, "variable": "y", "component": names, "value": np.arange(13.0)})
    labels = [text.get_text() for text in morrow.plot(parts).legends[0].get_texts()]
    assert labels[2:] == [*"efghijkl", "all the rest"]


def test_the_report_shows_an_override_in_a_hierarchy(shops, report, said):
    model = morrow.fit(shops(days=60), 7, hierarchy="shop", model="seasonal-naive")
    plan = pd.DataFrame({"shop": ["a"], "date": ["2024-03-03"], "sales": [2000]})
    mean = model.forecast(override=plan, report=report).query("shop == 'a'")["mean"].mean()
    assert " override " in said()
    assert f"The forecast {mean:.1f} " in said()
    assert len(morrow.plot(model.explain(back=3)).axes) == 3
