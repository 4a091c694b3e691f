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
