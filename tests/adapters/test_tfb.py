import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from morrow import MorrowError, benchmark
from morrow.adapters import tfb

VALUES = np.random.default_rng(0).normal(size=(500, 2)).cumsum(0)
SERIES = pd.DataFrame(VALUES, pd.date_range("2020", periods=500, freq="15min", name="date"), ["a", "b"])


class BatchMaker:
    """Hands out windows as TFB's rolling strategy does."""

    def __init__(self, origins, times=SERIES.index):
        self.origins, self.times = origins, times

    def make_batch(self, size, length):
        rows, self.origins = self.origins[:size, None] + np.arange(-length, 0), self.origins[size:]
        assert rows.min() >= 0
        return {"input": VALUES[rows], "time_stamps": self.times.to_numpy()[rows], "covariates": {}}


@pytest.mark.parametrize("name", ["Naive", "Linear", "Informer"])
def test_tfbs_rolling_loop_scores_as_our_benchmark_does(name):
    kind = getattr(tfb, name)
    assert kind.required_hyper_params() == {"horizon": "output_chunk_length"}
    model = kind(horizon=6, steps=3, seed=0).forecast_fit(
        SERIES[:400], covariates={"exog": None}, train_ratio_in_tv=0.875
    )
    origins = np.arange(400, 495)
    maker, forecasts = BatchMaker(origins), []
    while len(maker.origins):
        forecasts.extend(model.batch_forecast(6, maker))
    ours = benchmark(SERIES, 6, model=name, protocol="tfb", steps=3)
    assert ((VALUES[origins[:, None] + np.arange(6)] - forecasts) ** 2).mean() == pytest.approx(
        ours.metrics["mse"]
    )
    np.testing.assert_allclose(model.forecast(4, SERIES[:410]), forecasts[10][:4], rtol=1e-5)
    assert name.lower() in model.model_name


def test_a_fit_with_no_validation_part_sees_every_row():
    model = pickle.loads(pickle.dumps(tfb.Naive(horizon=3))).forecast_fit(SERIES[:20])
    np.testing.assert_array_equal(model.forecast(3, SERIES[:20]), VALUES[[19, 19, 19]])
    with pytest.raises(MorrowError, match='"horizon": 5'):
        model.forecast(5, SERIES[:20])


def test_unknown_models_and_options_are_refused():
    assert not hasattr(tfb, "Prophet")
    with pytest.raises(MorrowError, match="n_headers"):
        tfb.PatchTST(horizon=3, n_headers=2)


def test_the_seed_is_tfbs_unless_one_is_given():
    def forecast(seed_torch, **options):
        with torch.random.fork_rng([]):
            seed_torch()
            return tfb.LagNet(horizon=3, steps=3, **options).forecast_fit(SERIES).forecast(3, SERIES).tolist()

    first = forecast(lambda: torch.manual_seed(1))
    assert first != forecast(lambda: torch.manual_seed(2))
    assert first == forecast(lambda: torch.manual_seed(2), seed=1)
    assert forecast(torch.seed) == forecast(torch.seed, seed=0)


UNEVEN = pd.Timestamp("2020") + pd.to_timedelta(np.random.default_rng(0).integers(9, 9999, 500).cumsum(), "s")


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(np.arange(1, 501)),
        pd.to_datetime(np.arange(1500, 2000)),
        pd.to_datetime(1_700_000_000 + 3600 * np.arange(500)),
        pd.to_datetime(pd.date_range("2020", periods=500).strftime("%Y%m%d").astype(int)),
        pd.Index(np.arange(500) ** 2),
        UNEVEN,
    ],
    ids=["from-one", "years", "unix-seconds", "packed-dates", "squares", "uneven"],
)
@pytest.mark.parametrize("name", ["Linear", "LagNet"])
def test_times_that_keep_no_calendar_are_row_numbers(name, times):
    def forecasts(times):
        series = SERIES.set_axis(times.rename("date"))
        model = getattr(tfb, name)(horizon=6, steps=3, seed=0).forecast_fit(series[:400])
        return [*model.batch_forecast(6, BatchMaker(np.arange(400, 420), times)), model.forecast(6, series)]

    np.testing.assert_allclose(forecasts(times), forecasts(pd.RangeIndex(500)), equal_nan=False)


def test_our_benchmark_scores_uneven_times_by_row_too():
    uneven, even = (
        benchmark(SERIES.set_axis(times.rename("date")), 6, model="naive", protocol="tfb").metrics["mse"]
        for times in (UNEVEN, SERIES.index)
    )
    assert uneven == even
