import pickle

import numpy as np
import pandas as pd
import pytest

from morrow import MorrowError, benchmark
from morrow.adapters import tfb

VALUES = np.random.default_rng(0).normal(size=(500, 2)).cumsum(0)
SERIES = pd.DataFrame(VALUES, pd.date_range("2020", periods=500, freq="15min", name="date"), ["a", "b"])


class BatchMaker:
    """Hands out windows as TFB's rolling strategy does."""

    def __init__(self, origins):
        self.origins = origins

    def make_batch(self, size, length):
        rows, self.origins = self.origins[:size, None] + np.arange(-length, 0), self.origins[size:]
        assert rows.min() >= 0
        return {"input": VALUES[rows], "time_stamps": SERIES.index.to_numpy()[rows], "covariates": {}}


@pytest.mark.parametrize("name", ["Naive", "Linear", "Informer"])
def test_tfbs_rolling_loop_scores_as_our_benchmark_does(name):
    kind = getattr(tfb, name)
    assert kind.required_hyper_params() == {"horizon": "output_chunk_length"}
    model = kind(horizon=6, steps=3).forecast_fit(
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
