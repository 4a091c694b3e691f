import json

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow import MorrowError
from morrow._api import delivery, fitting
from morrow._cli import main
from morrow._core.options import FitOptions

pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")
QUICK = {"model": "naive", "progress": False}
DAYS = pd.date_range("2024-06-01", "2024-10-01")
EVENTS = pd.DataFrame({"name": "fair", "start": ["2024-07-10", "2024-10-02"], "shop": [None, "b"]})


@pytest.fixture
def shops():
    parts = [
        pd.DataFrame({"shop": shop, "land": land, "date": DAYS, "y": 50.0 + np.arange(len(DAYS)) % 7})
        for shop, land in (("a", "US"), ("b", "DE"))
    ]
    return pd.concat(parts, ignore_index=True)


@pytest.fixture
def seen(monkeypatch):
    """The panel of each forecast, and the request of each fit."""
    calls, predict, fit = [], delivery.predict, fitting.engine.fit
    monkeypatch.setattr(delivery, "predict", lambda *args: calls.append(args[1].panel) or predict(*args))
    monkeypatch.setattr(fitting.engine, "fit", lambda *args: calls.append(args[1]) or fit(*args))
    return calls


@pytest.fixture
def folder(shops, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shops.to_csv("shops.csv", index=False)
    EVENTS.to_csv("events.csv", index=False)
    (tmp_path / "closed.csv").write_text("start,end\n2024-08-01,2024-08-03\n")
    return tmp_path


def ahead(panel, name):
    column = panel.known[:, 0, panel.schema.known.index(name)]
    return [
        (column[start : start + 3] > 0).astype(int).tolist() for start in panel.offsets[:-1] + panel.lengths
    ]


def status_of(command):
    with pytest.raises(SystemExit) as ended:
        main(command.split())
    return ended.value.code


@pytest.mark.parametrize("history", [True, False])
def test_a_saved_model_keeps_what_it_was_told(shops, seen, tmp_path, history):
    model = morrow.fit(shops, 3, holidays="land", events=EVENTS, ignore="2024-09-29/2024-10-01", **QUICK)
    model.save(tmp_path / "m.morrow", history=history)
    result = morrow.load(tmp_path / "m.morrow").forecast(None if history else shops)
    pd.testing.assert_frame_equal(result, model.forecast())
    assert result["date"].min() == pd.Timestamp("2024-10-02")
    panel = seen[-2]
    assert (ahead(panel, "fair"), ahead(panel, "holiday")) == ([[0, 0, 0], [1, 0, 0]], [[0, 0, 0], [0, 1, 0]])
    assert np.isnan(panel.targets[panel.lengths[0] - 4 : panel.lengths[0], 0, 0]).tolist() == [0, 1, 1, 1]


def test_newer_data_need_the_column_of_codes(shops):
    with pytest.raises(MorrowError, match="Nor is 'land' a column"):
        morrow.fit(shops, 3, holidays="land", **QUICK).forecast(shops.drop(columns="land"))


def test_a_forecast_takes_further_rows_of_known_events(shops, seen):
    model = morrow.fit(shops, 3, events=EVENTS, **QUICK)
    for data in (None, shops):
        model.forecast(data, events=pd.DataFrame({"name": ["fair"], "start": ["2024-10-04"]}))
        assert ahead(seen[-1], "fair") == [[0, 0, 1], [1, 0, 1]]
    model.forecast()
    assert ahead(seen[-1], "fair") == [[0, 0, 0], [1, 0, 0]]
    with pytest.raises(MorrowError, match=r"no event 'fiar'\. Did you mean 'fair'"):
        model.forecast(events=EVENTS.assign(name="fiar"))


def test_a_model_learns_an_event_and_forecasts_it():
    rng, days = np.random.default_rng(0), pd.date_range("2023-06-01", "2024-10-01")
    dates = [*rng.choice(days, 25), pd.Timestamp("2024-10-03")]
    frame = pd.DataFrame({"date": days, "y": rng.normal(50, 1, len(days)) + 30 * days.isin(dates)})
    events = pd.DataFrame({"name": "fair", "start": dates})
    result = morrow.forecast(frame, 3, events=events, model="linear", progress=False)
    np.testing.assert_allclose(result["mean"], [50, 80, 50], atol=4)


@pytest.mark.filterwarnings("ignore:The history has no value to ignore")
def test_init_and_backtests_keep_what_a_model_was_told(shops):
    told = {"holidays": ["US", "de"], "events": EVENTS, "ignore": "2024-09-30"}
    model = morrow.fit(shops, 3, **told, **QUICK)
    for again in ({}, told):
        tuned = morrow.fit(shops[shops["shop"] == "a"], 3, init=model, **again, progress=False)
        assert all(morrow.inspect(tuned)[name] == morrow.inspect(model)[name] for name in told)
    assert len(morrow.inspect(morrow.fit(shops, 3, init=model, ignore="2024-07-01"))["ignore"]) == 2
    with pytest.raises(MorrowError, match="keeps the holidays"):
        morrow.fit(shops, 3, init=model, holidays="US")
    model = morrow.fit(shops[shops["date"] < "2024-09-25"], 3, **told, **QUICK)
    for given in ({"model": model}, {"model": model, "ignore": "2024-07-01"}, {"model": "naive", **told}):
        rows = morrow.backtest(shops, 3, windows=1, progress=False, **given).forecasts
        assert set(rows["date"][rows["actual"].isna()]) == {pd.Timestamp("2024-09-30")}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, None),
        ((None, None), (None, None)),
        ([0, np.inf], (0, None)),
        (np.array([-np.inf, 100]), (None, 100)),
        ("0,none", (0, None)),
        (",1e2", (None, 100)),
    ],
)
def test_bounds_and_outliers_reach_the_engine(shops, seen, given, expected):
    morrow.fit(shops, 3, bounds=given, outliers="keep", **QUICK)
    assert (seen[0].bounds, seen[0].outliers) == (expected, "keep")


@pytest.mark.parametrize(
    "bounds", [0, (0,), (0, 1, 2), (1, 1), (2, 1), (np.nan, 1), (np.inf, None), "a,b", (True, 2)]
)
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(MorrowError, match="bounds"):
        FitOptions(bounds=bounds)


def test_init_lends_its_bounds_and_its_way_with_outliers(shops, seen, tmp_path):
    path = tmp_path / "m.morrow"
    morrow.fit(shops, 3, model="linear", bounds=(0, 100), outliers="keep", output=path, progress=False)
    morrow.fit(shops, 3, init=path, progress=False)
    usual = morrow.fit(shops, 3, init=path, bounds=(None, None), outliers="discount", progress=False)
    morrow.fit(shops, 3, init=usual, progress=False)
    assert [(one.bounds, one.outliers) for one in seen[1:]] == [
        ((0, 100), "keep"),
        *[((None, None), "discount")] * 2,
    ]
    with pytest.raises(MorrowError, match="above 100"):
        morrow.fit(shops.assign(y=2 * shops["y"]), 3, init=path)


def test_an_unknown_way_with_outliers_is_refused():
    with pytest.raises(MorrowError, match="Choose from: discount, keep"):
        FitOptions(outliers="drop")


@pytest.mark.parametrize("verb", [morrow.fit, morrow.forecast, morrow.backtest])
def test_bounds_that_the_history_breaks_are_refused_before_the_fit(shops, seen, verb):
    shops.loc[(shops["shop"] == "b") & (shops["date"] == "2024-07-02"), "y"] = 100.5
    with pytest.raises(MorrowError, match=r"b is 100\.5 at 2024-07-02, which is above 100\."):
        verb(shops, 3, bounds=(0, 100), **QUICK)
    with pytest.raises(MorrowError, match=r"a is 50 at 2024-06-01, which is below 51\."):
        verb(shops, 3, bounds=(51, None), **QUICK)
    assert not seen
    verb(shops, 3, bounds=(50, 56), ignore="2024-07-02", **QUICK)


def test_flags_are_stored_and_shown(folder, seen, capsys):
    flags = (
        "--holidays US,de --holidays FR --events events.csv --ignore closed.csv"
        " --ignore 2024-07-01,2024-07-03 --bounds -5,none --outliers keep --season 7,14 --season 28"
    )
    assert status_of(f"fit shops.csv --horizon 3 --model naive -o m.morrow {flags}") == 0
    assert (seen[0].bounds, seen[0].outliers) == ((-5, None), "keep")
    capsys.readouterr()
    assert status_of("inspect m.morrow") == 0
    lines = capsys.readouterr().out.splitlines()
    assert {"seasons 7, 14, 28", "region  DE, FR, US, for holidays", "events  fair (2×)"} <= set(lines)
    assert "bounds  -5 to none" in lines
    assert "ignored 2024-07-01/2024-07-01, 2024-07-03/2024-07-03, 2024-08-01/2024-08-03" in lines
    assert status_of("inspect m.morrow --json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["events"][1] == {
        "name": "fair",
        "start": "2024-10-02",
        "end": "2024-10-02",
        "ids": {"shop": "b"},
    }
    assert found["known"] == []

    (folder / "more.csv").write_text("name,start\nfair,03/10/2024\n")
    assert status_of("forecast --from m.morrow --events more.csv --dayfirst") == 0
    assert ahead(seen[-1], "fair") == [[0, 1, 0], [1, 1, 0]]
    for flag in ("--bounds 0,1", "--outliers keep", "--ignore 2024-07-01", "--holidays DE"):
        assert status_of(f"forecast --from m.morrow {flag}") != 0
        assert f"Leave out {flag.split()[0]}" in capsys.readouterr().err


@pytest.mark.parametrize("verb", [morrow.fit, morrow.forecast, morrow.backtest, morrow.pretrain])
@pytest.mark.parametrize("told", [{"events": "events.csv"}, {"ignore": ["2024-07-01", "events.csv"]}])
def test_no_output_replaces_a_table_of_periods(folder, verb, told):
    with pytest.raises(MorrowError, match="Choose another name"):
        verb("shops.csv", 3, output="events.csv", **told, **QUICK)


def test_a_fitted_model_replaces_no_table_of_events(folder):
    model = morrow.fit("shops.csv", 3, events="events.csv", **QUICK)
    with pytest.raises(MorrowError, match="Choose another name"):
        model.save("events.csv")
    with pytest.raises(MorrowError, match="Choose another name"):
        model.forecast(events="closed.csv", output="closed.csv")


def test_a_benchmark_keeps_outliers(shops, monkeypatch):
    def stop(request, *args, **more):
        raise MorrowError(request.outliers)

    monkeypatch.setattr("morrow._api.benchmarking.benchmark_table", stop)
    with pytest.raises(MorrowError, match=r"^keep$"):
        morrow.benchmark(shops[shops["shop"] == "a"][["date", "y"]], 3, model="naive")
