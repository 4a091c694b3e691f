"""A grid's time axis: decoded, sorted, without repeats, and on a calendar."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from morrow._core.calendar import Calendar
from morrow._core.calendar_inference import check_span, infer_calendar
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables.timing import first_time
from morrow._io.tables.zones import in_zone


def with_times(dataset: xr.Dataset, time: str, options: ReadOptions) -> xr.Dataset:
    """`dataset` with dates or whole numbers as the index of the dimension `time`, in order."""
    if time not in dataset.dims:
        dataset = dataset.swap_dims({dataset[time].dims[0]: time})
    if not dataset.sizes[time]:
        raise MorrowError(f"The grid has no frames along {time!r}. Check that it is the one you meant.")
    attrs = dict(dataset[time].attrs)
    if options.start is not None:
        times = _counted(dataset.sizes[time], options)
    elif time not in dataset.variables:
        raise MorrowError(
            f"The axis {time!r} holds no times. Give the first with --start and the step with --freq, "
            "such as --start 2024-01-01 --freq 30min."
        )
    else:
        dataset = _decoded(dataset, time)
        times, attrs = _plain(dataset.indexes[time], time), dict(dataset[time].attrs)
    if options.timezone and isinstance(times, pd.DatetimeIndex):
        times = _in_zone(times, options.timezone)
    if times.dtype.kind != "i":
        attrs = {key: value for key, value in attrs.items() if key not in ("units", "calendar")}
    dataset = dataset.assign_coords({time: times.rename(time)})
    dataset[time].attrs = attrs
    return (
        dataset if times.is_monotonic_increasing else dataset.isel({time: np.argsort(times, kind="stable")})
    )


def regular(
    dataset: xr.Dataset, time: str, options: ReadOptions, calendar: Calendar | None, notes: list[Note]
) -> tuple[xr.Dataset, Calendar]:
    """One frame for each step that has any, and the calendar of those steps."""
    times = dataset.indexes[time]
    if calendar is None:
        calendar, decided = infer_calendar(times, freq=options.freq)
        notes += decided
    if options.aggregate:
        ticks, timed = calendar.floor(times), [name for name in dataset if time in dataset[name].dims]
        numbers = dataset[[name for name in timed if dataset[name].dtype.kind in "biuf"]]
        groups = numbers.groupby(xr.DataArray(ticks, dims=time, name="tick"))
        extra = {"min_count": 1} if options.aggregate == "sum" else {}
        merged = getattr(groups, options.aggregate)(keep_attrs=True, **extra).rename(tick=time)
        merged[time] = calendar.times(merged[time].values).rename(time)
        merged[time].attrs = {key: value for key, value in dataset[time].attrs.items() if key != "bounds"}
        dataset = dataset.drop_dims(time).merge(merged, combine_attrs="override")
    elif times.has_duplicates:
        raise MorrowError(
            f"The grid has several frames for {times[times.duplicated()][0]}. Keep one, or say how to "
            "combine them with --aggregate."
        )
    if options.missing == "zero":
        times = dataset.indexes[time]
        ticks = calendar.floor(times)
        check_span(calendar, ticks[:1], ticks[-1:], len(ticks))
        absent = calendar.times(np.setdiff1d(np.arange(ticks[0], ticks[-1]), ticks))
        zeros = {name: 0 for name in options.target or dataset if dataset[name].dtype.kind in "iuf"}
        dataset = dataset.reindex({time: times.union(absent).rename(time)}, fill_value=zeros)
    return dataset, calendar


def _counted(count: int, options: ReadOptions) -> pd.Index:
    start = first_time(options)
    if options.timezone:
        start = _in_zone(start, options.timezone)
    calendar, _ = infer_calendar(start, freq=options.freq)
    first, on_calendar = calendar.ticks(start)
    if not on_calendar.all():
        raise MorrowError(
            f"--start {options.start} is not a step of --freq {options.freq}. Change one of them."
        )
    return calendar.ahead(first, count)[1]


def _decoded(dataset: xr.Dataset, time: str) -> xr.Dataset:
    variable = dataset[time].variable
    unit, since, origin = str(variable.attrs.get("units", "")).partition(" since ")
    if not since:
        return dataset
    try:
        if unit.lower() in ("months", "years") and variable.attrs.get("calendar") != "360_day":
            # CF defines no such unit, but those who write it mean calendar months.
            months = np.floor(variable.values * (12 if unit.lower() == "years" else 1)).astype(int)
            times = (np.datetime64(pd.Timestamp(origin), "M") + months).astype("datetime64[s]")
            return dataset.assign_coords({time: (time, times, variable.attrs)})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            return xr.decode_cf(dataset, mask_and_scale=False, decode_timedelta=False)
    except (OverflowError, TypeError, ValueError) as error:
        raise MorrowError(
            f"Cannot read the times in {time!r}, whose units are {variable.attrs['units']!r}. "
            "Give the first with --start and the step with --freq."
        ) from error


def _plain(times: pd.Index, name: str) -> pd.Index:
    if times.hasnans:
        raise MorrowError(f"Some times in {name!r} are empty. Drop those frames, or give --start and --freq.")
    if isinstance(times, pd.DatetimeIndex | xr.CFTimeIndex):
        if len(times) < 2 or abs(times[-1] - times[-2]) < pd.Timedelta(minutes=1):
            return times
        if getattr(times, "tz", None) is None:  # fractions of a day do not survive as floats
            return times.round("s")
        return times
    if times.dtype.kind in "iuf" and (times.to_numpy() % 1 == 0).all():
        return times.astype(np.int64)
    try:
        if times.dtype.kind not in "fm":
            return pd.to_datetime(times.astype(str), format="ISO8601")
    except ValueError:
        pass
    raise MorrowError(
        f"{name!r} holds no regular calendar: it has values such as {times[-1]}. "
        "Give the first time with --start and the step with --freq."
    )


def _in_zone(times: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(in_zone(pd.Series(times), np.zeros(len(times), int), zone))
