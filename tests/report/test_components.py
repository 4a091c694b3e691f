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


def test_every_series_has_components_that_add_up(shops, report, held):
    model = morrow.fit(with_offer(shops(list("abcdefgh")), "<b>"), 7, known="<b>", model="linear")
    for shop, rows in model.forecast(report=report).groupby("shop"):
        parts = dict(held()[1][shop]["components"]["parts"])
        assert {"level", "weekly", "<b>"} <= set(parts)
        np.testing.assert_allclose(np.sum(list(parts.values()), axis=0), rows["mean"], rtol=1e-3)


def test_the_report_explains_only_the_series_and_steps_that_were_asked_for(shops, report, held):
    model = morrow.fit(shops(list("abc"), 60), 14, model="seasonal-naive")
    mean = model.forecast(gap=10, horizon=3, report=report).query("shop == 'c'")["mean"]
    np.testing.assert_allclose(
        sum(np.array(x) for _, x in held()[1]["c"]["components"]["parts"]), mean, rtol=1e-3
    )
    model.explain(ids="a", report=report)
    assert held()[0]["names"] == ["a"]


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


def test_the_report_shows_an_override_in_a_hierarchy(shops, report, held):
    model = morrow.fit(shops(days=60), 7, hierarchy="shop", model="seasonal-naive")
    plan = pd.DataFrame({"shop": ["a"], "date": ["2024-03-03"], "sales": [2000]})
    model.forecast(override=plan, report=report)
    for record in (held()[1][name] for name in ("a", "Total")):
        assert record["forecast"]["imposed"] == [2]
        assert np.flatnonzero(dict(record["components"]["parts"])["override"]).tolist() == [2]
    assert len(morrow.plot(model.explain(back=3)).axes) == 3
