"""Finding placeholder and mistyped dates, which lie years from all the others."""

import numpy as np
import pandas as pd

from morrow._core.messages import MorrowError, Note
from morrow._tables.words import listed

_YEAR = 366
_FEW = 3


def find_stray_times(times: pd.Index, notes: list[Note]) -> np.ndarray:
    """[rows]: whether each time is to be left out. Too many such times to be accidents are refused."""
    strays = np.zeros(len(times), bool)
    if not isinstance(times, pd.DatetimeIndex) or times.empty:
        return strays
    day = np.timedelta64(1, "D") // np.timedelta64(1, times.unit)
    instants = times.asi8
    if int(instants.max()) - int(instants.min()) <= _YEAR * day:
        return strays
    halves = instants // (_YEAR // 2 * day)
    if np.bincount(halves - halves.min()).all():  # every half year has a row, as is usual
        return strays
    distinct = np.sort(pd.unique(instants))
    first, last = _find_main_run(distinct / day)
    strays = (instants < distinct[first]) | (instants > distinct[last])
    if not strays.any():
        return strays
    dates = listed([str(time).removesuffix(" 00:00:00") for time in times[strays].unique().sort_values()])
    text = f"{strays.sum():,} row(s) are dated years from all the others ({dates})"
    # Rows that crowd onto one placeholder are missing from the other times' sums.
    share = (first + len(distinct) - 1 - last) / len(distinct)
    if strays.sum() > max(_FEW, max(0.05, 2 * share) * len(times)) or len(distinct) - 1 - last > _FEW:
        raise MorrowError(f"{text}. Correct those dates, or remove the rows on one side of the gap.")
    notes.append(Note(f"{text}, and are left out.", warning=True))
    return strays


def _find_main_run(days: np.ndarray) -> tuple[int, int]:
    """The first and last position in sorted, distinct `days` that no wide gap cuts off near an end."""
    count = len(days)
    if count < 2 * _FEW:
        return 0, count - 1
    gaps = np.diff(days)
    outer = max(count // 10, min(_FEW, count // 5))
    span = days[-1 - outer] - days[outer]
    cut_off = np.minimum(np.arange(1, count), np.arange(count - 1, 0, -1))
    least = np.where(cut_off <= _FEW, np.clip(2 * span, _YEAR, 8 * _YEAR), 20 * _YEAR)
    wide = np.flatnonzero((gaps > np.maximum(least, 20 * np.median(gaps))) & (cut_off <= outer))
    return int(wide[wide < outer].max(initial=-1)) + 1, int(wide[wide >= outer].min(initial=count - 1))
