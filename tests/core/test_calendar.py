import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from morrow._core.calendar import FIELDS, Calendar
from morrow._core.calendar.inference import infer_calendar
from morrow._core.messages import MorrowError

BERLIN = "Europe/Berlin"


def calendar_of(freq, start="2021-01-04", periods=60, tz=None):
    return infer_calendar(pd.date_range(start, periods=periods, freq=freq, tz=tz))[0]


@pytest.mark.parametrize(
    ("freq", "seasons", "per_day"),
    [
        ("s", (60, 3600), 86400),
        ("min", (60, 1440), 1440),
        ("30min", (48, 336), 48),
        ("h", (24, 168), 24),
        ("bh", (8, 40), 8),
        ("D", (7, 365), 1),
        ("B", (5, 261), 1),
        ("W", (52,), 1),
        ("MS", (12,), 1),
        ("QE", (4,), 1),
        ("YS", (), 1),
    ],
)
def test_seasons_count_open_steps(freq, seasons, per_day):
    calendar = calendar_of(freq, periods=200)
    assert (calendar.seasons, calendar.steps_per_day) == (seasons, per_day)


@pytest.mark.parametrize("freq", ["15min", "2h", "D", "B", "W-MON", "2W-FRI", "MS", "ME", "BME", "QS", "YE"])
def test_the_label_is_the_one_pandas_takes(freq):
    assert calendar_of(freq).freq == freq


@pytest.mark.parametrize(
    ("freq", "duration", "steps"),
    [
        ("h", "2d", 48),
        ("15min", "3h", 12),
        ("30min", "1.5 hours", 3),
        ("D", "1w", 7),
        ("B", "2 weeks", 10),
        ("bh", "2d", 16),
        ("W", "1y", 52),
        ("W", "30d", 5),
        ("MS", "6 months", 6),
        ("MS", "90d", 3),
        ("QS", "2y", 8),
    ],
)
def test_durations_become_steps(freq, duration, steps):
    assert calendar_of(freq).steps_in(duration) == steps


@pytest.mark.parametrize("duration", ["3h", "5m", "soon", "0d", "-2d", ""])
def test_unclear_or_short_durations_are_refused(duration):
    with pytest.raises(MorrowError, match="Give"):
        calendar_of("D").steps_in(duration)


@pytest.mark.parametrize(("freq", "tz"), [("1001min", None), ("h", BERLIN), ("3h", BERLIN), ("ME", None)])
def test_fields_agree_with_pandas(freq, tz):
    times = pd.date_range("1965-12-20", periods=3000, freq=freq, tz=tz, unit="us")
    calendar, _ = infer_calendar(times)
    expected = [getattr(times, name.replace("weekday", "day_of_week")) for name in FIELDS[:-1]] + [
        times.isocalendar().week
    ]
    np.testing.assert_array_equal(calendar.fields(calendar.ticks(times)[0]), np.array(expected, int).T)


def test_fields_reach_far_before_the_data():
    fields = calendar_of("YS").fields(np.array([[-20_000, 0]]))
    assert fields.dtype == np.int32
    assert fields[..., :3].tolist() == [[[-18030, 1, 1], [1970, 1, 1]]]


def test_ticks_do_not_depend_on_the_first_row():
    assert calendar_of("W-MON", "2020-01-06") == calendar_of("W-MON", "1950-05-01")


@pytest.mark.parametrize("freq", ["h", "15min"])
@pytest.mark.parametrize("last", ["2023-10-28 23:00", "2023-03-25 23:00", "2023-03-26 01:00"])
def test_rows_ahead_are_real_instants_at_their_clock_time(freq, last):
    times = pd.date_range(end=last, periods=500, freq=freq, tz=BERLIN)
    calendar, _ = infer_calendar(times)
    first = calendar.ticks(times)[0][-1:] + 1
    steps, ahead = calendar.ahead(first, 48)
    assert list(ahead) == list(pd.date_range(times[-1], periods=49, freq=freq)[1:])
    assert steps.max() < 48 + calendar.slack
    np.testing.assert_array_equal(calendar.fields(first + steps[0])[:, FIELDS.index("hour")], ahead.hour)


def test_only_fine_steps_in_zones_with_summer_time_need_slack():
    cases = [
        ("h", BERLIN),
        ("15min", BERLIN),
        ("D", BERLIN),
        ("h", "Asia/Tokyo"),
        ("h", "UTC"),
        ("s", BERLIN),
    ]
    assert [calendar_of(freq, tz=zone).slack for freq, zone in cases] == [1, 4, 0, 0, 0, 0]


@pytest.mark.parametrize("freq", ["W", "W-WED", "MS", "ME", "QE", "QS", "YE", "6h", "D"])
@pytest.mark.parametrize("tz", [None, "Asia/Kolkata"])
def test_floor_gives_the_periods_of_pandas(freq, tz):
    seconds = np.sort(np.random.default_rng(0).integers(0, 10**8, 500))
    times = pd.to_datetime(seconds, unit="s").tz_localize(tz)
    calendar, _ = infer_calendar(times, freq=freq)
    counts = pd.Series(1, times).resample(freq).sum()
    assert list(calendar.times(calendar.floor(times))) == list(counts.index.repeat(counts))


def test_a_calendar_survives_json():
    desert = xr.date_range("2000-01-16", periods=9, freq="30D", calendar="360_day", use_cftime=True)
    calendars = [calendar_of("bh", tz=BERLIN), calendar_of("BME"), calendar_of("h", tz="+05:30")]
    calendars += [infer_calendar(desert)[0], infer_calendar(pd.Index([3, 8, 13]))[0]]
    assert [Calendar.from_json(json.loads(json.dumps(each.to_json()))) for each in calendars] == calendars
    assert len(set(calendars)) == 5


@pytest.mark.parametrize(
    "damage",
    [
        {"zone": "Mars/Olympus"},
        {"zone": "../../etc/passwd"},
        {"system": "lunar"},
        {"fixed": None},
        {"fixed": {"step": 0, "phase": 0, "runs": []}},
        {"fixed": {"step": 10**6, "phase": 0, "runs": [[0, 10**12]]}},
    ],
)
def test_a_damaged_calendar_is_refused(damage):
    with pytest.raises(MorrowError, match="damaged"):
        Calendar.from_json(calendar_of("h").to_json() | damage)


def test_times_of_another_kind_are_refused():
    with pytest.raises(MorrowError, match=r"no time zone.*Europe/Berlin"):
        calendar_of("h", tz=BERLIN).ticks(pd.date_range("2021", periods=3))
