import numpy as np
import pandas as pd
import pytest

import morrow
from morrow import MorrowError, MorrowWarning

PLAIN = {"model": "seasonal-naive", "progress": False}


@pytest.fixture(scope="module")
def sales():
    return morrow.example("sales")


def daily(values, start="2024-01-01"):
    return pd.DataFrame({"day": pd.date_range(start, periods=len(values)), "y": np.asarray(values, float)})


def test_the_table_has_the_callers_names_and_the_next_dates(sales):
    result = morrow.forecast(sales, "1w", target="sales", **PLAIN)
    assert list(result) == ["store", "date", "variable", "mean", *(f"0.{k}" for k in range(1, 10))]
    assert result["date"].tolist() == [*pd.date_range("2026-01-01", periods=7)] * 3
    np.testing.assert_array_equal(result["mean"], sales.groupby("store").tail(7)["sales"])


def test_a_polars_frame_comes_back_as_one(sales):
    polars = pytest.importorskip("polars")
    result = morrow.forecast(polars.from_pandas(sales), 3, target="sales", **PLAIN)
    assert isinstance(result, polars.DataFrame)
    assert result.shape == (9, 13)


def test_quantiles_are_named_as_people_write_them():
    result = morrow.forecast(daily(range(50)), 2, quantiles=[np.float32(0.1), 1 - 0.9, 0.975], **PLAIN)
    assert list(result)[-3:] == ["mean", "0.1", "0.975"]


def test_newer_history_and_unseen_ids_need_no_training(sales):
    model = morrow.fit(sales[sales["date"] < "2025-06-01"], 7, target="sales", **PLAIN)
    newer = sales.replace({"store": {"Market": "New"}})
    result = model.forecast(newer)
    assert result["date"].min() == pd.Timestamp("2026-01-01")
    np.testing.assert_array_equal(
        result.query("store == 'New'")["mean"], newer.query("store == 'New'")["sales"][-7:]
    )


def test_trailing_rows_serve_as_the_future(sales):
    plan, options = morrow.example("plan"), {"model": "linear", "known": "promo", "progress": False}
    pd.testing.assert_frame_equal(
        morrow.forecast(pd.concat([sales, plan]), 28, **options),
        morrow.forecast(sales, 28, future=plan, **options),
    )


def test_a_short_future_is_refused_before_fitting(sales, monkeypatch):
    monkeypatch.setattr("morrow._engine.fit", None)
    with pytest.raises(MorrowError, match=r"Station.*2026-01-28"):
        morrow.forecast(sales, 28, known="promo", future=morrow.example("plan")[:-1], progress=False)


@pytest.mark.parametrize("model", ["seasonal-naive", "linear", "auto"])
@pytest.mark.parametrize(("end", "day", "rows"), [("2023-10-28 23:00", 29, 25), ("2023-03-25 23:00", 26, 23)])
def test_a_peak_keeps_its_local_hour_when_the_clocks_change(model, end, day, rows):
    times = pd.date_range(end=end, periods=24 * 20, freq="h", tz="Europe/Berlin")
    data = pd.DataFrame({"at": times, "load": 1 + 9.0 * (times.hour == 8)})
    result = morrow.forecast(data, 48, model=model, steps=5, progress=False)
    assert str(result["at"].dt.tz) == "Europe/Berlin"
    assert (len(result), (result["at"].dt.day == day).sum()) == (48, rows)
    assert result.nlargest(2, "0.5")["at"].dt.hour.tolist() == [8, 8]


@pytest.mark.parametrize("model", ["seasonal-naive", "linear", "theta"])
def test_absent_rows_do_not_shift_the_weekdays(model):
    data = daily(10 + 10 * (np.arange(100) % 7 == 5)).drop(index=range(40, 50))
    result = morrow.forecast(data, 7, model=model, progress=False)
    assert result.loc[result["0.5"].idxmax(), "day"].day_name() == "Saturday"


def test_a_series_that_went_silent_is_forecast_from_its_last_value(tmp_path):
    data = daily(np.arange(900)).assign(old=[3.0, 4, 5, 6] * 25 + [np.nan] * 800)
    morrow.fit(data, 3, **PLAIN).save(tmp_path / "m")
    with pytest.warns(MorrowWarning, match="too few recent values.*old"):
        assert morrow.load(tmp_path / "m").forecast().query("variable == 'old'")["mean"].tolist() == [6, 6, 6]


def test_totals_over_blocks(sales):
    model = morrow.fit(sales, 14, target="sales", **PLAIN)
    steps, totals = model.forecast(), model.forecast(total=7)
    assert totals["date"].dt.day.tolist() == [1, 8] * 3
    np.testing.assert_allclose(totals["mean"], steps["mean"].to_numpy().reshape(6, 7).sum(axis=1))


def test_a_monthly_total_counts_the_days_already_seen():
    model = morrow.fit(daily(np.full(70, 2)), 60, **PLAIN)  # which ends on 10 March
    with pytest.warns(MorrowWarning, match="last 9 steps"):
        result = model.forecast(total="MS")
    assert result["day"].tolist() == [pd.Timestamp("2024-03-01"), pd.Timestamp("2024-04-01")]
    assert result["mean"].tolist() == [62, 60]


def test_a_grid_forecast_keeps_its_coordinates_and_its_empty_cells():
    city = morrow.example("city").isel(lat=slice(None, None, -1))
    city["trips"][:, 0, 0] = np.nan
    result = morrow.forecast(city, 5, model="linear", progress=False)
    assert dict(result["trips"].sizes) == {"time": 5, "lat": 8, "lon": 6, "quantile": 9}
    np.testing.assert_array_equal(result["lat"], city["lat"])
    assert int(result["trips_mean"].isnull().sum()) == 5 == int(result["trips_mean"][:, 0, 0].isnull().sum())


def test_an_update_starts_from_the_earlier_model(sales):
    first = morrow.fit(sales, 7, target="sales", model="lagnet", steps=100, progress=False)
    again = morrow.fit(sales, 7, init=first, steps=2, progress=False)
    fresh = morrow.fit(sales, 7, target="sales", model="lagnet", steps=2, progress=False)
    score = [m.leaderboard.set_index("model").loc["lagnet", "score"] for m in (again, fresh)]
    assert score[0] < 0.97 * score[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"horizon": 10**9}, "at most 20,000"),
        ({"model": "patchst"}, "Did you mean 'patchtst'"),
        ({"targt": "sales"}, "Did you mean 'target'"),
        ({"target": "revenue"}, "revenue"),
        ({"target": "store"}, "store"),
        ({"quantiles": [0, 50]}, "between 0 and 1"),
        ({"time_limit": -1}, "positive"),
        ({"device": "tpu"}, "no device"),
        ({"freeze": "head"}, "needs init"),
        ({"holidays": "Atlantis"}, "no country"),
        ({"total": 9}, "completes no total"),
    ],
)
def test_bad_arguments_name_the_cause(sales, arguments, message):
    with pytest.raises(MorrowError, match=message):
        morrow.forecast(sales, **{"horizon": 3, **PLAIN, **arguments})


def test_a_bad_option_of_a_model_is_refused():
    with pytest.raises(MorrowError, match="width must be at least 4"):
        morrow.models.LagNet(width=0)


def test_everything_exported_exists():
    assert all(callable(getattr(morrow, name)) for name in morrow.__all__)
