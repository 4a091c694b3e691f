import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from morrow import MorrowError, benchmark
from morrow._core.sampling import Sampler
from morrow._core.windows import Frames
from morrow._evaluation.benchmark_data import read_samples
from morrow.models import Naive, SeasonalNaive, UniST

TIMES = pd.date_range("2015-03-04", periods=700, freq="30min")  # from a Wednesday
VALUES = np.random.default_rng(0).poisson(9, (700, 2, 3)).astype(float)
STARTS = {"train": range(100, 300, 10), "val": range(300, 400, 25), "test": range(400, 550, 30)}
STAMPS = {
    "text": lambda k: str(TIMES[k]),
    "counter": lambda k: k,
    "pair": lambda k: [TIMES[k].day_of_week, k % 48],
}


def grid():
    return xr.Dataset({"flow": (("time", "y", "x"), VALUES)}, {"time": TIMES})


def samples(folder, frames=12, stamps="pair", values=VALUES):
    content = {"timestamps": {}}
    for split, starts in STARTS.items():
        rows = np.array(starts)[:, None] + np.arange(frames)
        content[f"X_{split}"] = [values[rows].tolist(), values[rows[..., None] - [48, 96]].tolist()]
        content["timestamps"][split] = [[STAMPS[stamps](k) for k in sample] for sample in rows.tolist()]
    (folder / "city.json").write_text(json.dumps(content))
    return folder / "city.json"


@pytest.mark.parametrize("horizon", [6, 64])
def test_every_window_of_the_last_fifth_is_scored_in_raw_units(horizon, tmp_path):
    result = benchmark(grid(), horizon, model=Naive(), save=tmp_path)
    errors = np.stack([VALUES[k : k + horizon] - VALUES[k - 1] for k in range(560, 701 - horizon)])
    assert result.windows == len(errors)
    assert (result.rmse, result.mae) == pytest.approx((np.sqrt(np.mean(errors**2)), np.mean(abs(errors))))
    saved = np.load(tmp_path / "true.npy") - np.load(tmp_path / "pred.npy")
    np.testing.assert_allclose(saved, errors.reshape(saved.shape))


@pytest.mark.parametrize("stamps", STAMPS)
def test_samples_keep_their_weekday_and_time_of_day(stamps, tmp_path):
    panel, split, frames = read_samples(samples(tmp_path, stamps=stamps))
    first = panel.calendar.times(panel.ends - frames)
    expected = TIMES[[start for starts in STARTS.values() for start in starts]]
    assert list(first.strftime("%a %H:%M")) == list(expected.strftime("%a %H:%M"))
    assert np.bincount(split).tolist() == [20, 4, 5]


def test_training_draws_only_the_samples_as_they_were_cut(tmp_path):
    panel, *_ = read_samples(samples(tmp_path))
    assert set(Sampler(panel, 6, 6).windows(np.random.default_rng(0), 50).origin) == {96 + 6}


def test_period_frames_are_the_days_before(tmp_path):
    result = benchmark(samples(tmp_path), 6, model=SeasonalNaive())
    rows = np.array(STARTS["test"])[:, None] + np.arange(6, 12)
    assert result.mae == pytest.approx(abs(VALUES[rows] - VALUES[rows - 48]).mean())


def test_period_frames_from_inside_a_long_horizon_are_never_inputs(tmp_path):
    clock = np.broadcast_to(np.arange(700.0)[:, None, None], VALUES.shape)
    panel, *_ = read_samples(samples(tmp_path, frames=128, values=clock))
    history = Frames(panel, np.array([0]), panel.lengths[:1] - 64).history(160)
    assert history[0, :, 0, 0].tolist() == list(range(4, 164))


@pytest.mark.parametrize("horizon", [6, 64])
def test_unist_runs_on_both_kinds_of_file(horizon, tmp_path):
    for data in (grid(), samples(tmp_path, frames=2 * horizon)):
        result = benchmark(data, horizon, model=UniST(batch_size=4), steps=2, stride=20)
        assert result.context == horizon
        assert 2 < result.rmse < 5


@pytest.mark.parametrize("text", ["{", "[]", '{"X_train": [[1], [2]]}'])
def test_other_json_is_refused(text, tmp_path):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(MorrowError, match="X_train"):
        benchmark(tmp_path / "other.json", 6, model=Naive())


def test_a_horizon_that_does_not_fit_is_refused(tmp_path):
    for data, horizon in ((grid(), 200), (samples(tmp_path), 12)):
        with pytest.raises(MorrowError, match="shorter horizon"):
            benchmark(data, horizon, model=Naive())
