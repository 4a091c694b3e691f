"""Public holidays as one more known covariate."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from morrow._core.calendar import FIELDS, Calendar
from morrow._core.errors import MorrowError, unknown
from morrow._core.panel import Panel
from morrow._io.layout import free_name
from morrow._io.scratch import missing_array

_ROWS_PER_PASS = 1 << 20


def with_holidays(panel: Panel, region: str | None) -> Panel:
    """`panel` with a last known covariate that is 1 on the steps that hold a holiday of `region`."""
    if region is None:
        return panel
    schema, (rows, sites, count) = panel.schema, panel.known.shape
    known = missing_array((rows, sites, count + 1), panel.known.dtype)
    for start in range(0, rows, _ROWS_PER_PASS):
        block = slice(start, min(start + _ROWS_PER_PASS, rows))
        row = np.arange(block.start, block.stop)
        item = np.searchsorted(panel.offsets, row, side="right") - 1
        known[block, :, :count] = panel.known[block]
        ticks = panel.starts[item] + row - panel.offsets[item]
        known[block, :, count] = holiday_flags(panel.calendar, ticks, region)[:, None]
    name = free_name("holiday", (schema.time, *schema.ids, *schema.targets, *schema.covariates))
    return replace(panel, known=known, schema=replace(schema, known=(*schema.known, name), holidays=region))


def holiday_flags(calendar: Calendar, ticks: np.ndarray, region: str) -> np.ndarray:
    """Whether each of `ticks` falls on a holiday or, for steps longer than a day, holds one."""
    if calendar.clock.system != "datetime":
        raise MorrowError(
            f"Holidays need real dates, but the data come {calendar.describe()}. Leave them out."
        )
    codes, distinct = pd.factorize(ticks.ravel())
    year, month, day = calendar.fields(distinct)[:, : FIELDS.index("day") + 1].T.astype(np.int64)
    years = range(max(int(year.min()) - 1, 1800), min(int(year.max()) + 2, 2200))
    dates = _dates(str(region), years)
    if (calendar.step_seconds or 0) <= 86_400:
        flags = np.isin(
            year * 10_000 + month * 100 + day, dates.year * 10_000 + dates.month * 100 + dates.day
        )
    else:
        lead = 6 if calendar.freq == "W-MON" else 0  # a Monday names the week that it begins
        noons = dates + pd.Timedelta(days=-lead, hours=12)
        flags = np.isin(distinct, calendar.floor(noons.tz_localize(calendar.clock.zone)))
    return flags[codes].reshape(ticks.shape)


@lru_cache(maxsize=32)
def _dates(region: str, years: range) -> pd.DatetimeIndex:
    import holidays

    country, _, part = region.partition("-")
    country = country.upper()
    try:
        parts = {name.upper(): name for name in holidays.country_holidays(country).subdivisions}
    except (NotImplementedError, TypeError):
        raise unknown("country code", country, holidays.list_supported_countries(False)) from None
    if part and part.upper() not in parts:
        raise unknown(f"region of {country}", part, parts.values())
    days = holidays.country_holidays(country, subdiv=parts.get(part.upper()), years=years)
    return pd.DatetimeIndex(np.array(sorted(days), "datetime64[s]"))
