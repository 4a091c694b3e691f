import pandas as pd
import pytest

import morrow
from morrow import MorrowError

SALES = morrow.example("sales")
QUICK = {"target": "sales", "model": "naive", "progress": False}
EVENTS = pd.DataFrame(
    {"time": pd.date_range("2024-01-01", periods=9, freq="h"), "lat": 1.0, "lon": 2.0, "n": 1}
)


@pytest.fixture(scope="module")
def model():
    return morrow.fit(SALES[SALES["date"] < "2025-06-01"], 3, **QUICK)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("missing", lambda _: morrow.grid(EVENTS, missing="mask")),
        ("id", lambda _: morrow.grid(EVENTS, id="n")),
        ("aggregate", lambda _: morrow.grid(EVENTS, aggregate="mean")),
        ("known", lambda model: morrow.score(model.forecast(), SALES, known="promo")),
        ("sheet", lambda _: morrow.read(SALES, sheet=0)),
        ("axes", lambda _: morrow.inspect(SALES, axes="time,y,x")),
        ("start", lambda _: morrow.read(SALES, time="date", start="2020-01-01", freq="D")),
        ("separator", lambda _: morrow.forecast(morrow.example("city"), 1, separator=";")),
        ("history", lambda _: morrow.fit(SALES, 3, history=False, **QUICK)),
        ("quantiles", lambda _: morrow.sample(SALES, 3, quantiles=[0.5], **QUICK)),
        ("quantiles", lambda _: morrow.anomalies(SALES, quantiles=[0.5], **QUICK)),
        ("outliers", lambda _: morrow.pretrain(SALES, 3, outliers="discount")),
        ("refit", lambda model: morrow.backtest(SALES, 3, model=model, refit=True)),
        ("freq", lambda model: model.update(SALES, freq="W")),
        ("future", lambda model: model.forecast(future=morrow.example("plan"))),
    ],
)
def test_an_option_with_no_effect_is_refused(model, name, call):
    with pytest.raises(MorrowError, match=f"(?i)^{name} .*no effect|leave {name} out"):
        call(model)


def test_the_step_of_the_fit_may_be_repeated(model):
    pd.testing.assert_frame_equal(model.forecast(SALES, freq="daily"), model.forecast(SALES))
