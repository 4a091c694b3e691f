"""Finding the time column, or assembling one from its parts."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables import words
from morrow._io.tables.numbers import is_missing, is_quantity, sample
from morrow._io.tables.stamps import (
    dates_in_numbers,
    is_stamp,
    read_stamps,
    serial_dates,
    time_of_day,
    year_dates,
)
from morrow._io.tables.words import is_called, mentions

Found = tuple[pd.Series, list[str]]  # the times, and the columns that they came from
_PARTS = {
    "year": words.YEAR,
    "month": words.MONTH | {"period"},
    "day": words.DAY,
    "yearday": words.DAY_OF_YEAR,
    "week": words.WEEK,
    "quarter": words.QUARTER,
}


def find_times(frame: pd.DataFrame, options: ReadOptions, notes: list[Note]) -> Found:
    """The times as datetime64 or as numbers that count steps, with a gap where a cell is empty."""
    taken = {*(options.id or ()), *(options.target or ()), *(options.static or ())}
    free = [name for name in frame.columns if name not in taken]
    named = None if options.time is None or _is_clock(frame[options.time]) else options.time
    in_parts = named and is_called(named, words.YEAR) and _numbers(frame[named]) is not None
    found = _from_parts(frame, free, options, notes) if in_parts else None
    found = found or _from_column(frame, named, free, options, notes)
    return _with_time_of_day(frame, found, [name for name in free if name not in found[1]], notes)


def _from_column(
    frame: pd.DataFrame, name: str | None, free: list[str], options: ReadOptions, notes: list[Note]
) -> Found:
    if name := name or _dated_column(frame, free):
        return read_times(frame[name], options, notes), [name]
    if found := _from_parts(frame, free, options, notes):
        return found
    for vocabulary in (words.DATE - {"data"}, words.TIME - {"t"}, words.TIME):
        for name in free:
            if is_called(name, vocabulary) and _counts(frame[name]):
                return read_times(frame[name], options, notes), [name]
    for name in free:
        if (name == free[0] or mentions(name, words.TIME)) and _advances(frame[name], options):
            return read_times(frame[name].rename("date"), options, notes), [name]
    shown = ", ".join(map(repr, frame.columns[:12]))
    raise MorrowError(
        f"There is no time column among {shown}. Name it with time (--time); or, if the rows are evenly "
        "spaced and undated, give start and freq (--start 2024-01-01 --freq D)."
    )


def read_times(column: pd.Series, options: ReadOptions, notes: list[Note]) -> pd.Series:
    if is_datetime64_any_dtype(column):
        return column
    numbers, name = _numbers(column), str(column.name)
    if numbers is None:
        return read_stamps(column, options, notes)
    counter = is_called(name, words.COUNTER | {"ds", "time", "period"}) and not (numbers % 1).any()
    times = None if is_called(name, words.COUNTER) else dates_in_numbers(numbers, options, notes)
    if times is None and not counter and mentions(name, words.TIME):
        times = year_dates(numbers) if numbers.min() > 1600 or mentions(name, words.YEAR) else None
    if (
        times is None
        and not is_called(name, words.COUNTER)
        and mentions(name, words.DATE | words.MONTH | words.DAY)
    ):
        times = serial_dates(numbers, notes) if not counter or numbers.min() > 30_000 else None
    if times is not None:
        return times
    if numbers.isna().all() or (numbers.dropna() % 1 != 0).any() or numbers.abs().max() > 2**53:
        raise MorrowError(
            f"The column {name!r} holds neither dates nor whole numbers. Name another as time (--time)."
        )
    return numbers


def _numbers(column: pd.Series) -> pd.Series | None:
    if is_numeric_dtype(column):
        return None if is_bool_dtype(column) else column
    if not all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in sample(column)):
        return None
    codes, distinct = pd.factorize(column)
    cells = [str(cell).strip().replace(",", ".") for cell in distinct.tolist()]
    try:
        numbers = np.array([*("nan" if is_missing(cell) else cell for cell in cells), "nan"], dtype=float)
    except ValueError:
        return None
    return pd.Series(numbers[codes], name=column.name)


def _dated_column(frame: pd.DataFrame, free: list[str]) -> str | None:
    """Of the columns of dates, the first that is as fine as any, preferring one with a plain name."""
    dated = [name for name in free if _is_dated(frame[name])]
    dated = [name for name in dated if name != "cutoff"] or dated
    if len(dated) > 1:
        counts = {name: frame[name].nunique() for name in dated}
        dated = [name for name in dated if 1.5 * counts[name] > max(counts.values())]
    return max(dated, key=lambda name: is_called(name, words.TIME), default=None)


def _is_dated(column: pd.Series) -> bool:
    if is_numeric_dtype(column) or is_datetime64_any_dtype(column):
        return not is_numeric_dtype(column)
    cells = sample(column)[:20]
    dates = sum(is_stamp(cell) and not is_quantity(cell) for cell in cells)
    return dates > 0 and (2 * dates > len(cells) or is_called(str(column.name), words.TIME))


def _counts(column: pd.Series) -> bool:
    numbers = _numbers(column)
    if numbers is None or numbers.isna().all():
        return False
    return not (numbers % 1).any() or (
        numbers.min() >= 1000 and mentions(str(column.name), words.TIME - {"t"})
    )


def _advances(column: pd.Series, options: ReadOptions) -> bool:
    """Whether numbers under any name are dates: they can be read so, and mostly keep one step."""
    numbers = _numbers(column)
    if numbers is None or numbers.nunique() < 3:
        return False
    steps = pd.Series(np.diff(np.unique(numbers.dropna())))
    if steps.value_counts().iloc[0] < max(2, len(steps) / 2):
        return False
    return dates_in_numbers(numbers, options, []) is not None or 1600 < numbers.min() < numbers.max() < 2200


def _from_parts(
    frame: pd.DataFrame, free: list[str], options: ReadOptions, notes: list[Note]
) -> Found | None:
    """Dates from a column of years and others of months and days, or of weeks or quarters."""
    names = {part: name for name in free[::-1] for part, called in _PARTS.items() if is_called(name, called)}
    if "year" not in names:
        return None
    cells = {part: _part(frame[name]) for part, name in names.items()}
    cells["year"] = cells["year"].ffill()  # spreadsheets show a year only beside its first month
    layouts = {
        "month day": "{}-{}-{}",
        "yearday": "{}-{:0>3}",
        "week": "{} w{}",
        "month": "{}-{}",
        "quarter": "{} q{}",
    }
    for layout, template in layouts.items():
        parts = ["year", *layout.split()]
        if all(part in cells for part in parts) and not (len(parts) == 3 and _is_weekday(cells["day"])):
            table = pd.DataFrame({part: cells[part] for part in parts})
            codes, distinct = pd.MultiIndex.from_frame(table.fillna("")).factorize()
            texts = [_joined(template, row) for row in distinct]
            used = [names[part] for part in parts]
            return read_stamps(pd.Series(texts, name=", ".join(used)), options, notes).iloc[
                codes
            ].reset_index(drop=True), used
    return None


def _part(column: pd.Series) -> pd.Series:
    return column.astype("string").str.replace(r"\.0*$", "", regex=True).replace("", pd.NA)


def _is_weekday(days: pd.Series) -> bool:
    return not days.str.contains(r"\d").any()


def _joined(template: str, parts: tuple[str, ...]) -> str:
    if not all(parts):
        return ""
    # A part may bring its own letter, as Q1 and M01 do.
    return template.format(*parts) if parts[1].isdigit() else " ".join(parts)


def _is_clock(column: pd.Series) -> bool:
    if is_numeric_dtype(column) or is_datetime64_any_dtype(column):
        return False
    cells = sample(column)[:20]
    return bool(cells) and all(time_of_day(cell) is not None for cell in cells)


def _with_time_of_day(frame: pd.DataFrame, found: Found, free: list[str], notes: list[Note]) -> Found:
    """Add a column of clock times, or of hours and minutes, to dates that it tells apart."""
    times, used = found
    if not is_datetime64_any_dtype(times) or times.dt.tz is not None:
        return found
    after = list(frame.columns).index(used[-1]) + 1
    beside = [name for name in frame.columns[after : after + 1] if name in free and _is_clock(frame[name])]
    clocks = [name for name in free if is_called(name, words.CLOCK)] + beside
    for name in clocks if clocks and (times.dt.normalize() == times)[times.notna()].all() else []:
        seconds = _seconds(frame[name])
        if seconds is None:
            continue
        minutes = [other for other in free if is_called(other, words.MINUTE) and not _is_clock(frame[name])]
        if minutes and (extra := _numbers(frame[minutes[0]])) is not None and extra.between(0, 59).all():
            seconds, name_parts = seconds + 60 * extra, [name, minutes[0]]
        else:
            name_parts = [name]
        joined = times.ffill() + (1e6 * seconds).round().to_numpy(float).astype("timedelta64[us]")
        if joined.nunique() > times.nunique() or len(times) <= 2:
            if seconds.max() == 86_400:
                notes.append(Note(f"In {name!r}, hour 24 is the midnight that ends the day.", "time"))
            return joined, used + name_parts
    return found


def _seconds(column: pd.Series) -> pd.Series | None:
    """Since midnight, from 13:30, 13 or 1330."""
    if _is_clock(column):
        codes, distinct = pd.factorize(column)
        cells = [str(cell).strip() for cell in distinct.tolist()]
        if stray := next(
            (cell for cell in cells if time_of_day(cell) is None and not is_missing(cell)), None
        ):
            raise MorrowError(
                f"In the column {column.name!r}, {stray!r} is not a time of day. Write it as 13:30."
            )
        return pd.Series(np.array([*map(time_of_day, cells), None], dtype=float)[codes])
    numbers = _numbers(column)
    if numbers is None or (numbers % 1).any() or not 0 <= numbers.min() <= numbers.max() <= 2400:
        return None
    if numbers.max() <= 24:
        return 3600.0 * numbers
    hours, minutes = numbers // 100, numbers % 100
    return 3600.0 * hours + 60 * minutes if hours.max() > 0 and minutes.max() < 60 else None
