"""The adapter, with the real library on simulated local files."""

import numpy as np
import pandas as pd
import pytest

import morrow

fev = pytest.importorskip("fev")
pytestmark = pytest.mark.filterwarnings("ignore::morrow.MorrowWarning")


@pytest.fixture
def task_of(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)

    def task(table, **options):
        table.to_parquet(path := tmp_path / "data.parquet")
        made = fev.Task(dataset_path=str(path), **{"horizon": 5, "num_windows": 2} | options)
        made.load_full_dataset(num_proc=1)
        return made

    return task


def adapter(*model, **options):
    from morrow.adapters.fev import MorrowModel

    return MorrowModel(*model, **options)


def shops(freq="D", length=120):
    """Each id has a level of its own, and a promotion doubles it. The names are ones that Morrow uses too."""
    rng, frames = np.random.default_rng(0), []
    for key, level in {"b": 1, "007": 100, "7": 10, "NA": 1000}.items():
        promo = rng.random(length) < 0.3
        target = level * (1 + promo + rng.normal(0, 0.02, length))
        frames.append(
            pd.DataFrame({"id": key, "timestamp": pd.date_range("1900-01-01", periods=length, freq=freq)})
            .assign(target=target, mean=3 * target, variable=np.where(promo, "on", "off"))
            .assign(time=rng.normal(size=length), kind=key[0])
        )
    return pd.concat(frames, ignore_index=True)


def error(task, model):
    return task.evaluation_summary(model.fit_predict(task), model_name="morrow")["test_error"]


def test_covariates_of_every_role_reach_the_model_for_several_targets(task_of):
    scoring = {"target": ["target", "mean"], "eval_metric": "SQL", "quantile_levels": [0.025, 1 - 0.9, 0.9]}
    roles = {"known_dynamic_columns": ["variable"], "past_dynamic_columns": ["time"]}
    told = task_of(shops(), **scoring, **roles, static_columns=["kind"])
    assert error(told, model := adapter("arx")) < 0.3 * error(task_of(shops(), **scoring), model)
    assert model.training_time > 0 < model.inference_time


@pytest.mark.parametrize("freq", ["15min", "h", "B", "W-WED", "ME", "MS", "QE", "QS-NOV", "YE"])
def test_every_series_and_window_gets_its_own_forecast(task_of, freq):
    table = shops(freq, 40).drop(index=[38, 39])  # one series ends early
    task = task_of(table)
    for window, predictions in zip(task.iter_windows(), adapter("naive").fit_predict(task), strict=True):
        last = [series[-1] for series in window.get_input_data()[0]["target"]]
        np.testing.assert_allclose(predictions["target"]["predictions"][:], np.tile(last, (5, 1)).T, 1e-6)


@pytest.mark.parametrize("known", [[], ["variable"]])
def test_gaps_before_a_cutoff_and_empty_series_are_forecast(task_of, known):
    table = shops()
    table.loc[[107, 108, 109, 114, *range(120, 236)], "target"] = np.nan
    task = task_of(table, known_dynamic_columns=known)
    for predictions in adapter("theta").fit_predict(task):
        levels = np.mean(predictions["target"]["predictions"][:], axis=1)
        np.testing.assert_allclose(levels, [0, 14, 1400, 1.4], rtol=0.5)


@pytest.mark.parametrize(("metric", "column", "refit"), [("MASE", "0.5", False), ("RMSE", "mean", True)])
def test_the_point_forecast_suits_the_metric_and_is_the_librarys(task_of, metric, column, refit):
    table = shops().query("id == 'b'")[["id", "timestamp", "target"]]
    task = task_of(table, eval_metric=metric)
    fitted = morrow.fit(table[: -5 if refit else -10], 5, model="linear", progress=False)
    found = adapter("linear", refit=refit).fit_predict(task)[1]["target"]["predictions"][0]
    np.testing.assert_allclose(found, fitted.forecast(table[:-5])[column], rtol=1e-5)
