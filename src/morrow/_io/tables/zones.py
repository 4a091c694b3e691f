"""Time zones, and the hours that a clock change doubles or skips."""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd

from morrow._core.errors import MorrowError
from morrow._core.notes import Note

OFFSET_HOURS = {
    name: hours
    for hours, names in {
        0: "z utc gmt wet", 1: "bst west cet mez", 2: "cest mesz eet", 3: "eest", 10: "aest", 11: "aedt",
        12: "nzst", 13: "nzdt", -4: "edt", -5: "est cdt", -6: "cst mdt", -7: "mst pdt", -8: "pst",
    }.items()
    for name in names.split()
}  # fmt: skip
# One zone for each widespread rule of daylight saving.
_SEASONAL_ZONES = [
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "America/Anchorage", "America/Halifax", "America/St_Johns"),
    *("America/Mexico_City", "America/Santiago", "America/Sao_Paulo", "Australia/Sydney"),
    *("Australia/Adelaide", "Pacific/Auckland", "Asia/Jerusalem", "Africa/Cairo"),
]
_SECOND, _HOUR = np.timedelta64(1, "s"), np.timedelta64(1, "h")


def with_offsets(
    clock: pd.DatetimeIndex, minutes: np.ndarray, zone: str | None, notes: list[Note]
) -> pd.DatetimeIndex:
    """Clock times and their offsets as zoned times. Offsets that change need a zone to continue them."""
    instants = (clock - minutes.astype("timedelta64[m]")).tz_localize("UTC")
    if zone:
        return instants.tz_convert(zone)
    if np.ptp(minutes) == 0:
        return instants.tz_convert(timezone(timedelta(minutes=int(minutes[0]))))
    for name in _SEASONAL_ZONES:
        if (instants.tz_convert(name).tz_localize(None) == clock).all():
            notes.append(Note(f"The offsets from UTC change as those of {name} do.", "timezone"))
            return instants.tz_convert(name)
    notes.append(Note("The offsets from UTC fit no usual zone, so times are in UTC.", "timezone", True))
    return instants


def in_zone(times: pd.Series, series: np.ndarray, zone: str) -> pd.Series:
    """`times` in `zone`. Of two rows of a series with one clock time, the earlier is in summer time."""
    if times.dt.tz is not None:
        return times.dt.tz_convert(zone)
    forward = np.sign(np.diff(times.to_numpy()).astype(np.int64)).sum() >= 0
    summer = ~pd.DataFrame({"series": series, "time": times}).duplicated(keep="first" if forward else "last")
    if (times == times.dt.normalize()).all():  # some zones skip midnight
        return times.dt.tz_localize(zone, ambiguous=summer.to_numpy(), nonexistent="shift_forward")
    starting, ending = (
        (times - lag).dt.tz_localize(zone, ambiguous=summer.to_numpy(), nonexistent="NaT") + lag
        for lag in (0 * _SECOND, _SECOND)  # a stamp that ends its hour keeps that hour's offset
    )
    fitting = [zoned for zoned in (starting, ending) if zoned.notna().all()]
    if not fitting:
        raise MorrowError(
            f"The clocks of {zone} skipped {times[starting.isna()].iloc[0]}, so the times are in another "
            "zone. Give that one as timezone (--timezone), or leave it out."
        )
    return max(fitting, key=pd.Series.nunique)


def doubled_by_clock_change(times: pd.DatetimeIndex) -> bool:
    """Whether all of these clock times came twice in one zone."""
    return any(
        (times - lag).tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna().all()
        for zone in _SEASONAL_ZONES
        for lag in (0 * _SECOND, _SECOND)
    )


def skipped_by_clock_change(times: np.ndarray) -> pd.Timestamp | None:
    """The first absent time of an hour that sorted clock `times` lack and that some zone skipped."""
    gaps = np.diff(times)
    step = np.sort(gaps[:99])[len(gaps[:99]) // 2] if len(gaps) else 2 * _HOUR
    absent = pd.DatetimeIndex(times[:-1][gaps == step + _HOUR] + step)
    if step > _HOUR or absent.empty:
        return None
    for zone in _SEASONAL_ZONES:
        for lag in (0 * _SECOND, _SECOND):
            zoned = (absent - lag).tz_localize(zone, ambiguous=np.ones(len(absent), bool), nonexistent="NaT")
            if zoned.hasnans:
                return absent[zoned.isna()][0]
    return None
