"""Our scores, and our Nixtla-style columns, as scoringrules and utilsforecast see them."""

from functools import partial

import numpy as np
import pytest

import morrow
from morrow._core.forecast import DECILES
from morrow._scoring import quantile_loss

HORIZON = 14


@pytest.fixture(scope="module")
def sales():
    names = {"store": "unique_id", "date": "ds", "sales": "y"}
    return morrow.example("sales").rename(columns=names).drop(columns="promo")


@pytest.fixture(scope="module")
def train(sales):
    return sales.groupby("unique_id").head(-HORIZON)


@pytest.fixture(scope="module")
def backtest(sales):
    return morrow.backtest(sales, HORIZON, models=["seasonal-naive"], windows=1, progress=False)


def test_the_quantile_loss_is_the_crps_of_scoringrules():
    scoringrules = pytest.importorskip("scoringrules")
    rng, levels = np.random.default_rng(0), (0.025, 0.3, 0.5, 0.9)
    actual, quantiles = rng.normal(size=50), np.sort(rng.normal(size=(50, len(levels))))
    expected = scoringrules.crps_quantile(actual, quantiles, np.array(levels), backend="numpy")
    np.testing.assert_allclose(quantile_loss(actual, quantiles, levels), expected)


def test_backtest_scores_are_those_of_utilsforecast(backtest, train):
    losses = pytest.importorskip("utilsforecast.losses")
    table = backtest.forecasts.drop(columns="cutoff").rename(columns={"actual": "y"})
    table = table.assign(**{"m-lo-80": table["0.1"], "m-hi-80": table["0.9"]})
    deciles = {"m": [str(level) for level in DECILES]}
    expected = {
        "mae": losses.mae(table, ["0.5"])["0.5"],
        "rmse": losses.rmse(table, ["mean"])["mean"],
        "bias": losses.bias(table, ["mean"])["mean"],
        "mase": losses.mase(table, ["0.5"], 7, train)["0.5"],
        "sql": 2 * losses.scaled_mqloss(table, deciles, np.array(DECILES), 7, train)["m"],
        "coverage": losses.coverage(table, ["m"], 80)["m"],
    }
    for name, scores in expected.items():
        np.testing.assert_allclose(backtest.scores_by("series")[name], scores, err_msg=name)


def test_utilsforecast_scores_the_level_columns_as_they_are(backtest, sales, train):
    losses, evaluation = (pytest.importorskip(f"utilsforecast.{name}") for name in ("losses", "evaluation"))
    forecast = morrow.fit(train, HORIZON, model="seasonal-naive", progress=False).forecast(level=[80])
    metrics = [losses.rmse, losses.coverage, losses.mqloss, partial(losses.mase, seasonality=7)]
    scores = evaluation.evaluate(forecast.merge(sales), metrics, train_df=train, level=[80])
    scores = scores.pivot(index="unique_id", columns="metric", values="morrow")
    ours = backtest.scores_by("series")
    np.testing.assert_allclose(scores[["rmse", "coverage_level80"]], ours[["rmse", "coverage"]])
    assert (scores[["mqloss", "mase"]] > 0).all(axis=None)
