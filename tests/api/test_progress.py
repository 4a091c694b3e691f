"""`progress=False` silences a whole call, even on a terminal."""

import sys

import pytest

import morrow

pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")

SALES = morrow.example().query("date >= '2025-07-01'").drop(columns="promo")
WILD = SALES.assign(sales=SALES["sales"].mask(SALES["date"] == "2025-12-20", 50_000))
GAPPY = SALES[SALES["date"] != "2025-12-01"]


@pytest.fixture(scope="module")
def model():
    return morrow.fit(SALES[SALES["date"] < "2025-12-01"], 7, model="ets", progress=False)


CALLS = {
    "forecast": lambda model, **quiet: morrow.forecast(WILD, 7, model="ets", report="r.html", **quiet),
    "backtest": lambda model, **quiet: morrow.backtest(WILD, 7, model="ets", windows=2, **quiet),
    "explain": lambda model, **quiet: morrow.explain(WILD, 7, model="ets", **quiet),
    "sample": lambda model, **quiet: morrow.sample(WILD, 7, model="ets", paths=2, **quiet),
    "anomalies": lambda model, **quiet: morrow.anomalies(WILD, model="ets", **quiet),
    "impute": lambda model, **quiet: morrow.impute(GAPPY, steps=1, **quiet),
    "model.forecast": lambda model, **quiet: model.forecast(WILD, **quiet),
    "model.total": lambda model, **quiet: model.forecast(WILD, total=7, **quiet),
    "model.sample": lambda model, **quiet: model.sample(WILD, paths=2, **quiet),
    "model.explain": lambda model, **quiet: model.explain(WILD, **quiet),
    "model.anomalies": lambda model, **quiet: model.anomalies(WILD, **quiet),
    "model.update": lambda model, **quiet: model.update(WILD, **quiet),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_without_progress_prints_nothing(name, model, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    CALLS[name](model, progress=False)
    assert capsys.readouterr() == ("", "")


def test_the_next_call_speaks_again_even_after_an_error(model, capsys):
    with pytest.raises(morrow.MorrowError):
        model.forecast(horizon=99, progress=False)
    model.forecast(WILD)
    assert "2025-12-20" in capsys.readouterr().err
