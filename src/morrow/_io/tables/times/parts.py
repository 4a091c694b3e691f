"""Times that are spread over several columns: a year, a month and a day, or a date and a time of day."""

import numpy as np
import pandas as pd

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables import words
from morrow._io.tables.cells import JUDGED_COLUMNS
from morrow._io.tables.numbers import is_missing, sample
from morrow._io.tables.times.dates import full_year, is_date
from morrow._io.tables.times.stamps import bare_numbers, read_stamps, time_of_day
from morrow._io.tables.words import is_called

Found = tuple[pd.Series, list[str]]  # the times, and the columns that they came from
_PARTS = {
    "year": words.YEAR,
    "month": words.MONTH | {"period", "fiscalperiod"},
    "day": words.DAY,
    "yearday": words.DAY_OF_YEAR,
    "week": words.WEEK,
    "quarter": words.QUARTER,
}
_SPELLINGS = {
    ("year", "month", "day"): "{}-{}-{}",
    ("year", "yearday"): "{}-{:0>3}",
    ("year", "week"): "{} w{}",
    ("year", "month"): "{}-{}",
    ("year", "quarter"): "{} q{}",
}


def from_parts(frame: pd.DataFrame, free: list[str], options: ReadOptions, notes: list[Note]) -> Found | None:
    """Dates from a column of years and others of months and days, or of weeks or quarters."""
    names = {part: name for name in free[::-1] for part, called in _PARTS.items() if is_called(name, called)}
    names = _unnamed_parts(frame, free) | names
    for parts, spelling in _SPELLINGS.items():
        if not set(parts) <= set(names):
            continue
        used = [names[part] for part in parts]
        cells = frame[used].astype("string").replace("", pd.NA)
        cells[used[0]] = cells[used[0]].ffill()  # spreadsheets show a year only beside its first month
        codes, distinct = pd.MultiIndex.from_frame(cells.fillna("")).factorize()
        texts = [_joined(spelling, *(cell.removesuffix(".0") for cell in row)) for row in distinct]
        if 2 * sum(map(is_date, texts)) > len(texts):  # and not Day as in Monday, or Q as in discharge
            dates = read_stamps(pd.Series(texts, name=", ".join(used)), options, notes)
            return dates.iloc[codes].reset_index(drop=True), used
    return None


def _unnamed_parts(frame: pd.DataFrame, free: list[str]) -> dict[str, str]:
    """Years, months and days that lead a table and have no names, known by their values."""
    values = {
        "year": {str(year) for year in range(1600, 2200)},
        "month": {*map(str, range(1, 13)), *words.MONTH_NUMBERS},
        "day": set(map(str, range(1, 32))),
    }
    names = {}
    for (part, allowed), name, least in zip(values.items(), free, (1, 4, 28), strict=False):
        if not (name.startswith("column_") or is_called(name, _PARTS[part])):
            break
        cells = {words.plain(str(cell)).lstrip("0") for cell in frame[name].unique()[:600]}
        if len(cells) < least or not cells <= allowed:
            break
        names[part] = name
    return names


def _joined(spelling: str, year: str, *parts: str) -> str:
    if not (year and all(parts)):
        return ""
    year = str(full_year(year)) if year.isdecimal() else year
    # A part may bring its own letter, as Q1 and M01 do.
    return spelling.format(year, *parts) if parts[0].isdigit() else " ".join([year, *parts])


def is_clock(column: pd.Series) -> bool:
    cells = sample(column)[:20] if column.dtype.kind == "O" else []
    return bool(cells) and all(time_of_day(cell) is not None for cell in cells)


def with_time_of_day(frame: pd.DataFrame, found: Found, free: list[str], notes: list[Note]) -> Found:
    """Add columns of clock times, of hours and minutes, or of AM and PM, to dates that they tell apart."""
    dates, used = found
    if dates.dtype.kind != "M" or dates.dt.tz is not None:
        return found
    halves = [name for name in free[:JUDGED_COLUMNS] if _is_half_day(frame[name])][:1]
    after = frame.columns.get_loc(used[-1]) + 1
    beside = [name for name in frame.columns[after : after + 1] if name in free and is_clock(frame[name])]
    clocks = [name for name in free if is_called(name, words.CLOCK)] + beside
    if not (clocks or halves):
        return found
    if (dates > dates.dt.normalize()).any():
        return (_in_half_day(dates, frame[halves[0]]), used + halves) if halves else found
    for name in clocks:
        if (seconds := _seconds(frame[name])) is None:
            continue
        minutes = [] if is_clock(frame[name]) else _minute_column(frame, free, name)
        seconds = seconds + sum(60 * frame[other].astype(float) for other in minutes)
        times = dates.ffill() + (1e6 * seconds).round().to_numpy(float).astype("timedelta64[us]")
        times = _in_half_day(times, frame[halves[0]]) if halves else times
        if times.nunique() > dates.nunique() or len(dates) <= 2:
            if seconds.max() == 86_400:
                notes.append(Note(f"In {name!r}, hour 24 is the midnight that ends the day.", "time"))
            return times, [*used, name, *minutes, *halves]
    if halves and (times := _in_half_day(dates, frame[halves[0]])).nunique() > 1.5 * dates.nunique():
        return times, used + halves
    return found


def _is_half_day(column: pd.Series) -> bool:
    """Whether a column holds AM and PM. One of them alone may be Armenia, or a pollutant."""
    if column.dtype.kind != "O" or words.plain(str(column.iloc[0])) not in words.AFTERNOON:
        return False
    cells = sample(column.drop_duplicates())
    return {words.AFTERNOON.get(words.plain(cell)) for cell in cells} == {False, True}


def _in_half_day(times: pd.Series, halves: pd.Series) -> pd.Series:
    """Times of a 12-hour clock, or of a 24-hour one that is labelled all the same, with their AM or PM."""
    if (times.dt.hour > 12).any():
        return times
    afternoon = halves.map(lambda cell: words.AFTERNOON.get(words.plain(str(cell)))).astype(float)
    return times + (12 * (afternoon - (times.dt.hour == 12))).to_numpy().astype("timedelta64[h]")


def _minute_column(frame: pd.DataFrame, free: list[str], hour: str) -> list[str]:
    # Elsewhere than after the hours, "min" and "mm" are a minimum and rainfall.
    after = frame.columns.get_loc(hour) + 1
    short = [
        name
        for name in frame.columns[after : after + 1]
        if name.lower() in ("min", {"hh": "mm"}.get(hour.lower()))
    ]
    names = [name for name in free if is_called(name, words.MINUTE) or name in short]
    return [name for name in names if frame[name].astype(str).str.fullmatch(r"[0-5]?\d(\.0)?").all()][:1]


def _seconds(column: pd.Series) -> pd.Series | None:
    """Since midnight, from 13:30, 13 or 1330."""
    if is_clock(column):
        codes, distinct = pd.factorize(column)
        cells = [str(cell).strip() for cell in distinct.tolist()]
        if stray := next(
            (cell for cell in cells if time_of_day(cell) is None and not is_missing(cell)), None
        ):
            raise MorrowError(
                f"In the column {column.name!r}, {stray!r} is not a time of day. Write it as 13:30."
            )
        return pd.Series(np.array([*map(time_of_day, cells), None], dtype=float)[codes])
    numbers = bare_numbers(column)
    if numbers is None or (numbers % 1).any() or not 0 <= numbers.min() <= numbers.max() <= 2400:
        return None
    if numbers.max() <= 24:
        return 3600.0 * numbers
    hours, minutes = numbers // 100, numbers % 100
    return 3600.0 * hours + 60 * minutes if hours.max() > 0 and minutes.max() < 60 else None
