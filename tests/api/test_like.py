import io

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow import MorrowError
from morrow._cli import main

QUICK = {"model": "linear", "progress": False}
LIKE = {"New": "Market"}
pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")


@pytest.fixture(scope="module")
def sales():
    sales = morrow.example("sales")
    return sales[sales["date"] >= "2025-06-01"].reset_index(drop=True)


@pytest.fixture(scope="module")
def model(sales):
    return morrow.fit(sales, 7, known="promo", **QUICK)


def means(forecast, store):
    return forecast.loc[forecast["store"] == store, "mean"].to_numpy()


def test_with_no_history_it_is_the_old_series_and_the_others_stay(model, capsys):
    plan = morrow.example("plan")
    forecast = model.forecast(future=plan, like=LIKE)
    pd.testing.assert_frame_equal(forecast[:21], model.forecast(future=plan))
    np.testing.assert_allclose(means(forecast, "New"), means(forecast, "Market"))
    assert "store 'New' borrows the history of store 'Market'" in capsys.readouterr().err
    assert list(model.forecast(future=plan, like=LIKE, ids="New", total=7)["store"]) == ["New"]


def test_its_own_rows_of_the_future_count(model):
    plan = morrow.example("plan").assign(promo=0)
    plan = pd.concat([plan, plan[plan["store"] == "Market"].assign(store="New", promo=1)])
    forecast = model.forecast(future=plan, like=LIKE)
    assert means(forecast, "New").sum() / means(forecast, "Market").sum() == pytest.approx(1.35, abs=0.15)


@pytest.mark.parametrize("padded", [False, True])
def test_a_few_values_set_the_level(sales, model, padded):
    new = sales[sales["store"] == "Market"].assign(store="New", sales=lambda x: x["sales"] / 4)
    new = new.assign(sales=new["sales"].where(new["date"] > "2025-12-28", 0)) if padded else new[-3:]
    forecast = model.forecast(pd.concat([sales, new]), future=morrow.example("plan"), like=LIKE)
    np.testing.assert_allclose(means(forecast, "New"), means(forecast, "Market") / 4, rtol=0.02)


def test_a_product_is_lent_in_every_store(sales):
    table = pd.concat([sales.assign(product=7), sales.assign(product=8, sales=2 * sales["sales"])])
    options = {"id": ["store", "product"], "target": "sales", "model": "naive", "progress": False}
    forecast = morrow.forecast(table, 2, like={9: 8, "Pier/7": "Market/7"}, **options)
    table = forecast.pivot_table("mean", "store", "product")
    assert table[9].dropna().tolist() == table[8].dropna().tolist()
    assert table.loc["Pier"].dropna().to_dict() == {7: table.loc["Market", 7]}


def test_a_column_of_a_wide_table_borrows_and_a_signed_one_is_shifted():
    old = 5 * np.sin(2 * np.pi * np.arange(60) / 7)
    table = pd.DataFrame({"date": pd.date_range("2025-01-01", periods=60), "old": old, "new": old + 20})
    table.loc[:56, "new"] = np.nan
    forecast = morrow.forecast(table, 7, like={"new": "old"}, model="seasonal-naive", progress=False)
    wide = forecast.pivot_table("mean", "date", "variable")
    np.testing.assert_allclose(wide["new"], wide["old"] + 20)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"New": "Markt"}, "no series 'Markt'. Did you mean 'Market'"),
        ({"Market": "Market"}, "store 'Market' twice"),
        ("New=Market", "maps new series to old ones"),
    ],
)
def test_refusals(model, like, message):
    with pytest.raises(MorrowError, match=message):
        model.forecast(future=morrow.example("plan"), like=like)


def test_the_flag_with_a_report(sales, tmp_path, capsys):
    sales.to_csv(file := tmp_path / "sales.csv", index=False)
    command = ["forecast", str(file), "--horizon=7", "--target=sales", "--model=naive", "--like"]
    with pytest.raises(SystemExit):
        main([*command, "New=Market", "--report", str(tmp_path / "r.html")])
    forecast = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(means(forecast, "New")) == list(means(forecast, "Market"))
    assert "borrows the history" in (tmp_path / "r.html").read_text(encoding="utf-8")
    with pytest.raises(SystemExit):
        main([*command, "New"])
    assert "--like takes NEW=OLD" in capsys.readouterr().err
