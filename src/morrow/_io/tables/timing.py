"""Giving every row of a source its time."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from morrow._core.calendar_inference import infer_calendar
from morrow._core.errors import MorrowError, unknown
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables import words
from morrow._io.tables.dates import read_stamps
from morrow._io.tables.reshape import lengthen
from morrow._io.tables.roles import respelt
from morrow._io.tables.time_columns import Found, find_times
from morrow._io.tables.words import listed


@dataclass(frozen=True)
class Timed:
    """`columns` are all but those that `times` came from. `options` spell names as the table does."""

    columns: dict[str, pd.Series]
    times: pd.Series
    time: str
    options: ReadOptions


def timed(frame: pd.DataFrame, options: ReadOptions, notes: list[Note], counted: bool = False) -> Timed:
    """With `counted`, whole numbers are steps even where they could be dates."""
    options = respelt(options, frame.columns.tolist())
    if long := lengthen(frame, options):
        frame, options = long[0], replace(options, time="date" if long[1] == "dates" else None)
        notes.append(
            Note(f"The {long[1]} across the header become rows, with their cells in 'value'.", "target")
        )
    if options.time is not None and options.time not in frame:
        raise unknown("column", options.time, frame.columns)
    times, used = row_times(frame, options, notes, counted)
    kept = len(used) == 1 or (used and used[0] == options.time and not words.is_called(used[0], words.YEAR))
    name = used[0] if kept and not long else "time"
    if used and not long and used != [options.time]:
        notes.append(Note(f"Time is read from {listed(used)}.", "time"))
    others = [label for label in frame.columns.tolist() if label not in used]
    while name in others:
        name += "_"
    if times.hasnans:
        frame, times = _without_untimed(frame[others], times, used, notes)
    times = times if times.dtype.kind == "M" else times.astype(np.int64)
    columns = {label: frame[label] for label in others}
    return Timed(columns, times, name, replace(options, time=None) if long else options)


def row_times(frame: pd.DataFrame, options: ReadOptions, notes: list[Note], counted: bool) -> Found:
    """Each row's time, with a gap where it has none, and the columns that it came from."""
    if counted and options.time and frame[options.time].dtype.kind == "i":
        return frame[options.time], [options.time]
    if options.start is not None and options.time is None:
        return _from_start(frame, options)
    return find_times(frame, options, notes)


def report_untimed(count: int, rows: int, used: list[str], notes: list[Note]) -> None:
    """Say that `count` rows with no time are left out, or refuse if they are too many to be accidents."""
    if count > max(1, 0.05 * rows) or count == rows:
        raise MorrowError(f"{count} row(s) have no time in {listed(used)}. Fill it in, or drop those rows.")
    if count:
        notes.append(Note(f"{count} row(s) have no time, and are left out.", warning=True))


def first_time(options: ReadOptions) -> pd.DatetimeIndex:
    """`options.start`, for data that hold no times."""
    if options.freq is None:
        raise MorrowError("start needs freq, the step between rows, such as freq='D' (--freq D).")
    return pd.DatetimeIndex(read_stamps(pd.Series([options.start], name="--start"), options, []))


def _from_start(frame: pd.DataFrame, options: ReadOptions) -> Found:
    first = first_time(options)
    calendar, _ = infer_calendar(first, None, options.freq)
    ids = [name for name in options.id or () if name in frame]
    steps = (
        frame.groupby(ids, dropna=False, observed=True).cumcount().to_numpy()
        if ids
        else np.arange(len(frame))
    )
    return pd.Series(calendar.times(calendar.floor(first) + steps)), []


def _without_untimed(
    frame: pd.DataFrame, times: pd.Series, used: list[str], notes: list[Note]
) -> tuple[pd.DataFrame, pd.Series]:
    present = times.notna().to_numpy()
    lost = frame[~present]
    count = int((lost.notna() & (lost.astype("string") != "")).any(axis=1).sum())
    report_untimed(count if present.any() else len(frame), len(frame), used, notes)
    return frame[present].reset_index(drop=True), times[present].reset_index(drop=True)
