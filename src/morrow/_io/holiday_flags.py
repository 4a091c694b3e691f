"""Public holidays as one more known covariate."""

import warnings
from dataclasses import replace
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow._core.calendar import FIELDS, Calendar
from morrow._core.errors import MorrowError, unknown
from morrow._core.notes import Note
from morrow._io.layout import Source, free_name
from morrow._io.options import ReadOptions
from morrow._io.scratch import missing_array

_ROWS_PER_PASS = 1 << 20
_YEARS = range(1800, 2200)


def with_holidays(source: Source, region: str | None, options: ReadOptions) -> Source:
    """`source` with a last known covariate that is 1 on the steps that hold a holiday of `region`."""
    if region is None:
        return source
    panel, merged = source.panel, merges_into_named_weeks(options)
    schema, (rows, sites, count) = panel.schema, panel.known.shape
    known = missing_array((rows, sites, count + 1), panel.known.dtype)
    for start in range(0, rows, _ROWS_PER_PASS):
        block = slice(start, min(start + _ROWS_PER_PASS, rows))
        row = np.arange(block.start, block.stop)
        item = np.searchsorted(panel.offsets, row, side="right") - 1
        known[block, :, :count] = panel.known[block]
        ticks = panel.starts[item] + row - panel.offsets[item]
        known[block, :, count] = holiday_flags(panel.calendar, ticks, region, merged)[:, None]
    name = free_name("holiday", (schema.time, *schema.ids, *schema.targets, *schema.covariates))
    panel = replace(panel, known=known, schema=replace(schema, known=(*schema.known, name), holidays=region))
    notes = uncovered_years(panel.calendar, panel.starts.min(), panel.ends.max() - 1, region)
    return Source(panel, source.layout, [*source.notes, *notes])


def merges_into_named_weeks(options: ReadOptions | None) -> bool:
    """Whether rows are merged into steps such as W-MON, which then end on the day that names them."""
    return bool(options and options.aggregate and options.freq and "-" in options.freq)


def holiday_flags(calendar: Calendar, ticks: np.ndarray, region: str, merged: bool) -> np.ndarray:
    """Whether each of `ticks` falls on a holiday or, for steps longer than a day, holds one."""
    if calendar.clock.system != "datetime":
        raise MorrowError(
            f"Holidays need real dates, but the data come {calendar.describe()}. Leave them out."
        )
    codes, distinct = pd.factorize(ticks.ravel())
    year, month, day = calendar.fields(distinct)[:, : FIELDS.index("day") + 1].T.astype(np.int64)
    years = range(max(int(year.min()) - 1, _YEARS.start), min(int(year.max()) + 2, _YEARS.stop))
    _place(str(region))  # an unknown one is refused, whatever the years
    days = [day for one in years for day in _holidays(str(region), one).days]
    dates = pd.DatetimeIndex(np.array(days, "datetime64[s]"))
    if (calendar.step_seconds or 0) <= 86_400:
        flags = np.isin(
            year * 10_000 + month * 100 + day, dates.year * 10_000 + dates.month * 100 + dates.day
        )
    else:
        # In data that come by the week, a Monday names the week that it begins.
        lead = 6 if calendar.freq == "W-MON" and not merged else 0
        noons = dates + pd.Timedelta(days=-lead, hours=12)
        flags = np.isin(distinct, calendar.floor(noons.tz_localize(calendar.clock.zone)))
    return flags[codes].reshape(ticks.shape)


def uncovered_years(calendar: Calendar, first: int, last: int, region: str) -> list[Note]:
    """A warning, if not all holidays are known from the tick `first` to `last`."""
    start, end = calendar.fields(np.array([first, last]))[:, FIELDS.index("year")].tolist()
    years = np.array(
        [
            year
            for year in range(start, end + 1)
            if not (year in _YEARS and _holidays(str(region), year).complete)
        ]
    )
    if not len(years):
        return []
    runs = np.split(years, np.flatnonzero(np.diff(years) > 1) + 1)
    spans = " and ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    text = (
        f"The holidays of {region} are not all known for {spans}, and the unknown ones count as ordinary "
        "days. To mark them, add a known covariate."
    )
    return [Note(text, "holidays", warning=True)]


class _Year(NamedTuple):
    days: list[date]
    complete: bool


@lru_cache(maxsize=4096)
def _holidays(region: str, year: int) -> _Year:
    import holidays

    country, part = _place(region)
    # The package warns of a year for which it lacks some dates, such as India's lunar ones.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        days = sorted(holidays.country_holidays(country, subdiv=part, years=year))
    return _Year(days, bool(days) and not any(warning.category is UserWarning for warning in caught))


@lru_cache(maxsize=32)
def _place(region: str) -> tuple[str, str | None]:
    """The country and its part, as the package spells them."""
    import holidays

    country, _, part = region.partition("-")
    country = country.upper()
    try:
        parts = {name.upper(): name for name in holidays.country_holidays(country).subdivisions}
    except (NotImplementedError, TypeError):
        raise unknown("country code", country, holidays.list_supported_countries(False)) from None
    if part and part.upper() not in parts:
        raise unknown(f"region of {country}", part, parts.values())
    return country, parts.get(part.upper())
