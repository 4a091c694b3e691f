"""A horizon in days ends where the day ends, whatever the clocks do."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import morrow

QUICK = {"model": "naive", "progress": False}
SPRING = "2024-03-31"
AUTUMN = "2024-10-27"


def history(until, step="h", name="a"):
    end = pd.Timestamp(until, tz="Europe/Berlin")
    times = pd.date_range(end=end, periods=201, freq=step)[:-1]
    return pd.DataFrame({"id": name, "t": times, "y": 10 + np.sin(np.arange(200))})


@pytest.mark.parametrize(("day", "hours"), [(SPRING, 23), (AUTUMN, 25), ("2024-06-01", 24)])
@pytest.mark.parametrize(("step", "per_hour"), [("h", 1), ("15min", 4), ("2min", 30)])
def test_a_day_has_its_own_number_of_hours(day, hours, step, per_hour):
    result = morrow.forecast(history(day, step), "1d", **QUICK)
    assert len(result) == hours * per_hour
    assert set(result["t"].dt.strftime("%Y-%m-%d")) == {day}


def test_a_saved_model_keeps_its_horizon_in_days(tmp_path):
    morrow.fit(history("2024-06-01"), timedelta(days=1), **QUICK).save(tmp_path / "m.morrow")
    model = morrow.load(tmp_path / "m.morrow")
    both = pd.concat([history(AUTUMN), history(SPRING, name="b")])
    assert model.horizon == len(model.forecast()) == 24
    assert len(model.forecast(history(AUTUMN), horizon="24h")) == 24
    assert model.sample(history(AUTUMN), paths=2)["t"].nunique() == 25
    assert model.explain(history(AUTUMN))["t"].nunique() == 25
    model = morrow.fit(both, "1d", id="id", **QUICK)
    assert model.forecast().groupby("id").size().to_dict() == {"a": 25, "b": 23}


@pytest.mark.parametrize(
    ("until", "gap", "day", "hours"),
    [
        ("2024-10-26 12:00", "12h", AUTUMN, 25),
        (AUTUMN, "1d", "2024-10-28", 24),
        (SPRING, "1d", "2024-04-01", 24),
    ],
)
def test_the_day_begins_after_the_gap(until, gap, day, hours):
    result = morrow.forecast(history(until), "1d", gap=gap, **QUICK)
    assert result["t"].dt.strftime("%Y-%m-%d").tolist() == [day] * hours
