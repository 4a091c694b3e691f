import numpy as np
import pandas as pd
import pytest
import xarray as xr

from morrow._core.calendar.inference import infer_calendar
from morrow._core.calendar.periods import Periods


def kept(times, freq, how="sum"):
    """The first and the last time that stay, and the notes."""
    calendar = infer_calendar(times, freq=freq)[0]
    periods = Periods.of(calendar, how, np.unique(calendar.clock.read(times)))
    notes = [periods.note(np.array(periods.unfinished))] if periods.unfinished else []
    finished = times[~np.isin(calendar.floor(times), periods.unfinished)]
    return str(finished[0]).removesuffix(" 00:00:00"), str(finished[-1]).removesuffix(" 00:00:00"), notes


def receipts(last, seed=0):
    """Simulated: about 100 a day, from 09:00 to 17:00."""
    rng = np.random.default_rng(seed)
    seconds = 86_400 * rng.integers(0, 64, 6400) + rng.integers(9 * 3600, 17 * 3600, 6400)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.unique(seconds), "s")
    return times[times <= last]


@pytest.mark.parametrize(
    ("span", "step", "freq", "whole"),
    [
        (("2023-01-01", "2024-03-04"), "D", "MS", ("2023-01-01", "2024-02-29")),
        (("2023-01-02", "2024-03-30"), "D", "ME", ("2023-02-01", "2024-02-29")),
        (("2023-02-01", "2024-03-04"), "D", "QS", ("2023-04-01", "2023-12-31")),
        (("2020-03-01", "2024-03-01"), "MS", "YE-JUN", ("2020-07-01", "2023-06-01")),
        (("2024-01-01", "2024-03-07"), "D", "W-MON", ("2024-01-02", "2024-03-04")),
        (("2024-01-02", "2024-03-07"), "B", "W", ("2024-01-08", "2024-03-01")),
        (("2024-01-01 06:00", "2024-01-09 22:00"), "h", "D", ("2024-01-02", "2024-01-08 23:00:00")),
        (("2024-01-01", "2024-01-01 05:30"), "15min", "h", ("2024-01-01", "2024-01-01 04:45:00")),
        (("2024-01-07", "2024-06-16"), "W", "MS", ("2024-01-07", "2024-05-26")),
    ],
)
def test_unfinished_periods_are_found(span, step, freq, whole):
    *edges, notes = kept(pd.date_range(*span, freq=step), freq)
    assert tuple(edges) == whole
    assert [note.option for note in notes] == ["aggregate"]


@pytest.mark.parametrize(
    ("times", "freq"),
    [
        (pd.date_range("2023-01-01", "2024-02-29"), "MS"),
        (pd.bdate_range("2023-04-03", "2024-06-28"), "QE"),
        (pd.bdate_range("2024-01-01", "2024-03-08"), "W"),
        (pd.bdate_range("2024-01-01", "2024-03-28").drop(["2024-01-01", "2024-01-15", "2024-02-19"]), "MS"),
        (pd.date_range("2024-01-01 09:00", "2024-01-31 16:00", freq="bh"), "D"),
        (pd.date_range("2024-03-01", "2024-03-31 23:00", freq="h", tz="Europe/Berlin"), "D"),
        (pd.date_range("2024-01-01", periods=9, freq="MS"), "MS"),
        (pd.Index(np.arange(100)), "10"),
        (xr.date_range("2000-01-01", periods=90, calendar="360_day", use_cftime=True), "MS"),
        (receipts("2024-03-04 23:00"), "D"),
        (receipts("2024-02-29 23:00"), "MS"),
    ],
)
def test_closed_hours_weekends_and_a_holiday_leave_a_period_whole(times, freq):
    assert kept(times, freq)[2] == []


@pytest.mark.parametrize(("freq", "last"), [("D", "2024-03-03"), ("MS", "2024-02-29")])
def test_events_that_stop_early_leave_a_period_unfinished(freq, last):
    assert kept(receipts("2024-03-04 13:00"), freq)[1].startswith(last)


@pytest.mark.parametrize(
    ("how", "whole"),
    [
        ("mean", ("2024-02-01", "2024-02-29")),
        ("first", ("2024-02-01", "2024-03-04")),
        ("last", ("2024-01-20", "2024-02-29")),
    ],
)
def test_first_and_last_need_only_their_own_end_of_a_period(how, whole):
    assert kept(pd.date_range("2024-01-20", "2024-03-04"), "MS", how)[:2] == whole
