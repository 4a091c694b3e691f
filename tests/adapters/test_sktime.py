import numpy as np
import pandas as pd
import pytest

import morrow

pytest.importorskip("sktime")
pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning", "ignore:::sktime")


@pytest.fixture
def forecaster():
    from morrow.adapters.sktime import MorrowForecaster

    return MorrowForecaster


def test_it_passes_the_checks_of_sktime(forecaster):
    from sktime.utils.estimator_checks import check_estimator

    results = check_estimator(forecaster, raise_exceptions=False, verbose=False)
    assert len(results) > 100
    assert {name: result for name, result in results.items() if result != "PASSED"} == {}


def test_a_panel_with_covariates_gets_the_forecast_that_morrow_gives(forecaster):
    sales, plan = morrow.example("sales"), morrow.example("plan")
    roles = {"id": "store", "target": "sales", "known": "promo"}
    expected = morrow.forecast(
        sales,
        28,
        model="linear",
        future=plan,
        quantiles=[0.05, 0.95],
        time_limit=None,
        progress=False,
        **roles,
    ).set_index(["store", "date"])
    past, future = (
        frame.assign(date=frame["date"].dt.to_period("D")).set_index(["store", "date"])
        for frame in (sales, plan)
    )
    fitted = forecaster("linear", time_limit=None).fit(past[["sales"]], past[["promo"]], fh=np.arange(1, 29))
    point, interval = fitted.predict(X=future), fitted.predict_interval(X=future, coverage=0.9)
    assert point.index.equals(future.index)
    np.testing.assert_allclose(point["sales"], expected["mean"])
    np.testing.assert_allclose(interval, expected[["0.05", "0.95"]], rtol=0.03)


def test_an_update_moves_the_history_without_a_new_fit(forecaster):
    y = pd.Series(np.arange(30.0), pd.period_range("2020-01", periods=30, freq="M"))
    fitted = forecaster("naive").fit(y[:20], fh=[1, 3])
    model, found = fitted.model_, fitted.update(y[20:], update_params=False).predict()
    assert fitted.model_ is model
    assert found.to_dict() == {pd.Period("2022-07"): 29.0, pd.Period("2022-09"): 29.0}


def counted(index):
    """A weekly pattern with promotions, and the promotions of three more rows."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"promo": rng.integers(2, size=len(index))}, index)
    y = 50 + np.arange(len(index)) % 7 + 9 * X["promo"] + rng.normal(size=len(index))
    return y.iloc[:-3], X.iloc[:-3], X.iloc[-3:]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(60000, 60103),
        pd.RangeIndex(0, 515, 5),
        pd.RangeIndex(1900, 2003),
        pd.RangeIndex(-200, -97),
        pd.RangeIndex(20200101, 20200204),
        pd.Index(1_700_000_000 + 3600 * np.arange(103)),
        pd.Index(1_700_000_000_000_000_000 + 10**9 * np.arange(103)),
    ],
    ids=lambda index: f"{index[0]}-{index[1]}",
)
def test_an_integer_index_only_counts_rows(forecaster, index):
    def intervals(index):
        y, X, future = counted(index)
        fitted = forecaster("linear", time_limit=None).fit(y, X, fh=[1, 3])
        return fitted.predict_interval(X=future)

    found = intervals(index)
    np.testing.assert_allclose(found, intervals(pd.RangeIndex(103)), equal_nan=False)
    assert found.index.tolist() == [index[99] + 1, index[99] + 3]


def test_a_horizon_may_name_the_next_labels_of_a_strided_index(forecaster):
    from sktime.forecasting.base import ForecastingHorizon

    y, X, future = counted(pd.RangeIndex(2000, 2515, 5))
    by_steps, by_labels = (
        forecaster("linear", time_limit=None).fit(y, X, fh=fh).predict(X=future)
        for fh in ([1, 2, 3], ForecastingHorizon(future.index, is_relative=False))
    )
    np.testing.assert_allclose(by_labels, by_steps, equal_nan=False)
    assert by_labels.index.equals(future.index)


@pytest.mark.parametrize("times", [range(45000, 45020), range(0, 100, 5), [*range(1990, 2009), 2015]])
def test_a_hierarchy_on_integers_is_forecast_and_updated(forecaster, times):
    index = pd.MultiIndex.from_product([["01", "1", "NA"], [20200101, 7], times]).sort_values()
    y = pd.DataFrame({"y": np.arange(120.0)}, index)
    early = index.get_level_values(-1) < times[15]
    fitted = forecaster("naive").fit(y[early], fh=[1, 2])
    assert fitted.predict()["y"].tolist() == np.repeat(np.arange(14, 120, 20), 2).tolist()
    fitted.update(y[~early], update_params=False)
    assert fitted.predict()["y"].tolist() == np.repeat(np.arange(19, 120, 20), 2).tolist()


def test_an_update_between_the_steps_of_the_index_needs_a_new_fit(forecaster):
    fitted = forecaster("naive").fit(pd.Series(1.0, range(0, 100, 5)), fh=1)
    with pytest.raises(morrow.MorrowError, match="97 lies between"):
        fitted.update(pd.Series([2.0], [97]), update_params=False).predict()
    assert fitted.update(pd.Series([3.0], [98])).predict().tolist() == [3.0]
