"""Where times and values fall on an axis, and which round ones to label."""

import math

import numpy as np
import pandas as pd

_DAY = 86_400
_SECONDS = {"s": 1, "m": 60, "h": 3600, "D": _DAY, "M": 30.44 * _DAY, "Y": 365.25 * _DAY}
_STRIDES = {
    "s": (1, 5, 15, 30),
    "m": (1, 2, 5, 15, 30),
    "h": (1, 2, 3, 6, 12),
    "D": (1, 2, 3, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 200, 500, 2000),
}
_PHASES = {"D": 4, "Y": 30}  # from 1970 to a Monday, and to a round year
_MOST_TIMES = 6.2

Ticks = list[tuple[float, str]]


def is_dated(times: pd.Index) -> bool:
    return hasattr(times[0], "strftime")


def positions(times: pd.Index) -> np.ndarray:
    """Days since 1970 on the wall clock, as matplotlib counts them. A count of steps stays as it is."""
    if not len(times) or not is_dated(times):
        return np.asarray(times, float)
    if not hasattr(times[0], "calendar"):
        stamps = pd.DatetimeIndex(times).tz_localize(None).to_numpy("datetime64[us]")
        return stamps.astype(np.int64) / (1e6 * _DAY)
    # A climate model's month, which may hold 30 February, is stretched over the real one.
    months = np.array([12 * (time.year - 1970) + time.month - 1 for time in times], "datetime64[M]")
    first, following = (month.astype("datetime64[D]").astype(float) for month in (months, months + 1))
    days = [(t.day - 1 + (3600 * t.hour + 60 * t.minute + t.second) / _DAY) / t.daysinmonth for t in times]
    return first + np.array(days) * (following - first)


def value_ticks(low: float, high: float, whole: bool = False) -> Ticks:
    """A few round numbers from `low` to `high`, with just the digits that tell them apart."""
    rough = max((high - low) / 6, float(whole))
    power = math.floor(math.log10(rough))
    step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= rough)
    power = math.floor(math.log10(step) + 1e-9)

    def label(value: float) -> str:
        if not -6 <= power <= 12:
            return f"{value:.6g}"
        return f"{value / 1e6:,.0f}M" if power >= 6 and value else f"{value:,.{max(-power, 0)}f}"

    return [(k * step, label(k * step)) for k in range(math.ceil(low / step), math.floor(high / step) + 1)]


def time_ticks(low: float, high: float) -> Ticks:
    """A few round times between two `positions`."""
    unit, stride = next(
        (unit, stride)
        for unit, strides in _STRIDES.items()
        for stride in strides
        if (high - low) * _DAY <= _MOST_TIMES * stride * _SECONDS[unit]
    )
    kind = f"datetime64[{unit}]"
    first, last = (np.array([low, high]) * _DAY).astype("datetime64[s]").astype(kind).astype(np.int64)
    counts = np.arange(first + (_PHASES.get(unit, 0) - first) % stride, last + 1, stride)
    stamps = counts.astype(kind).astype("datetime64[s]")
    ticks = zip(stamps.astype(np.int64) / _DAY, pd.DatetimeIndex(stamps), strict=True)
    return [(at, _time_label(time, unit)) for at, time in ticks if at >= low]


def _time_label(time: pd.Timestamp, unit: str) -> str:
    if unit in "YM":
        return str(time.year) if time.month == 1 else time.month_name()[:3]
    if time == time.normalize():
        return f"{time.day} {time.month_name()[:3]}"
    return f"{time.hour:02}:{time.minute:02}" + f":{time.second:02}" * (unit == "s")
