"""Which column holds the time, and what its numbers mean if it holds numbers."""

import re
from contextlib import suppress

import pandas as pd

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables import words
from morrow._io.tables.cells import JUDGED_COLUMNS
from morrow._io.tables.numbers import is_quantity, sample
from morrow._io.tables.times import stamps
from morrow._io.tables.times.parts import Found, from_parts, is_clock, with_time_of_day
from morrow._io.tables.words import is_called, mentions

# Under these names, a large number is a date without its dashes, and no count of steps.
_NO_COUNT = words.WEEK | words.QUARTER | words.MONTH | words.DAY_DATE


def find_times(frame: pd.DataFrame, options: ReadOptions, notes: list[Note]) -> Found:
    """The times as datetime64 or as numbers that count steps, with a gap where a cell is empty."""
    taken = {*(options.id or ()), *(options.target or ()), *(options.static or ())}
    free = [name for name in frame.columns.tolist() if name not in taken]
    name = options.time if options.time and not is_clock(frame[options.time]) else _dated_column(frame, free)
    if name and name != options.time and len(frame) > 1 and _is_constant(frame[name]):
        with suppress(MorrowError):  # one date throughout is more likely when the file was made
            return find_times(frame.drop(columns=name), options, notes)
    in_parts = name is None or (is_called(name, words.YEAR) and frame[name].dtype.kind != "M")
    if not (found := from_parts(frame, free, options, notes) if in_parts else None):
        name = name or _numbered_column(frame, free, options)
        found = read_times(frame[name], options, notes), [name]
    free = [name for name in free if name not in found[1]]
    return with_time_of_day(frame, found, free, notes) if free else found


def read_times(column: pd.Series, options: ReadOptions, notes: list[Note]) -> pd.Series:
    if column.dtype.kind == "M":
        return column
    numbers = None if _is_month_dot_year(column) else stamps.bare_numbers(column)
    if numbers is None:
        return stamps.read_stamps(column, options, notes)
    if (times := _dates_in(numbers, options, notes)) is not None:
        return times
    if numbers.isna().all() or (numbers.dropna() % 1 != 0).any() or numbers.abs().max() > 2**53:
        raise MorrowError(
            f"The column {column.name!r} holds neither dates nor whole numbers. Give another time (--time)."
        )
    if mentions(str(column.name), _NO_COUNT) and 1e5 < numbers.max() < 1e8:
        return stamps.packed_dates(numbers, options, notes)
    return numbers


def _dates_in(numbers: pd.Series, options: ReadOptions, notes: list[Note]) -> pd.Series | None:
    """The same numbers may be years, a spreadsheet's days or a count of steps. The column's name decides."""
    name = str(numbers.name)
    if is_called(name, words.COUNTER):
        return None
    if (times := stamps.dates_in_numbers(numbers, options, notes)) is not None:
        return times
    if mentions(name, _NO_COUNT) and stamps.are_quarters(numbers):
        return stamps.packed_dates(numbers, options, notes)
    may_count = is_called(name, frozenset({"ds", "time", "period"})) and not (numbers % 1).any()
    if not may_count and (mentions(name, words.YEAR) or 1600 < numbers.min() <= numbers.max() < 2200):
        return stamps.year_dates(numbers)
    if mentions(name, words.DATE | words.MONTH | words.WEEK | words.DAY) and (
        not may_count or numbers.min() > 30_000
    ):
        return stamps.serial_dates(numbers, notes)
    return None


def _is_constant(column: pd.Series) -> bool:
    return len(sample(column)) == 1 and column.nunique() == 1


def _is_month_dot_year(column: pd.Series) -> bool:
    cells = sample(column) if column.dtype.kind == "O" else []
    return bool(cells) and all(re.fullmatch(r"[01]\d\.(19|20)\d\d", cell) for cell in cells)


def _dated_column(frame: pd.DataFrame, free: list[str]) -> str | None:
    """Of the columns of dates, the first that is as fine as any, preferring one with a plain name."""
    dated = [name for name in free if _is_dated(frame[name])]
    dated = [name for name in dated if words.plain(name) != "cutoff"] or dated
    if len(dated) > 1:
        counts = {name: frame[name].nunique() for name in dated}
        dated = [name for name in dated if 2 * counts[name] > max(counts.values())]
    return max(dated, key=lambda name: is_called(name, words.TIME), default=None)


def _is_dated(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind == "M"
    called = is_called(str(column.name), words.TIME - {"t", "data"})
    if not called and all(is_quantity(str(column.array[at])) for at in (0, -1)):
        return False
    cells = sample(column, 20)[:20]
    dates = sum(not is_quantity(cell) and stamps.is_stamp(cell) for cell in cells)
    return 2 * dates > len(cells) or (called and (dates > 0 or _is_month_dot_year(column)))


def _numbered_column(frame: pd.DataFrame, free: list[str], options: ReadOptions) -> str:
    """A column of numbers that is called time, or else one that behaves like dates."""
    for vocabulary in (words.DATE - {"data"}, words.YEAR, words.TIME - {"t", "data", "q"}, {"t", "data"}):
        for name in free:
            numbers = stamps.bare_numbers(frame[name]) if is_called(name, frozenset(vocabulary)) else None
            if numbers is not None and numbers.notna().any() and _is_time(numbers, options):
                return name
    for name in free[:JUDGED_COLUMNS]:
        if (numbers := stamps.bare_numbers(frame[name])) is None:
            continue
        leads = name == free[0] and (numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing)
        # Four or five digits are as often a measurement as a year or a spreadsheet's day.
        likely = leads or mentions(name, words.TIME) or numbers.min() > 1e5
        if likely and (times := _dates_in(numbers, options, [])) is not None and _is_steady(times):
            return name
    for name in free:  # reading it will show which cell is no date
        if is_called(name, words.DATE | words.MONTH | words.WEEK | words.QUARTER) and _is_spelt(frame[name]):
            return name
    raise MorrowError(
        f"There is no time column among {words.listed(frame.columns)}. Name it with time (--time); or, if "
        "the rows are evenly spaced and undated, give start and freq (--start 2024-01-01 --freq D)."
    )


def _is_spelt(column: pd.Series) -> bool:
    cells = sample(column) if column.dtype.kind == "O" else []
    return bool(cells) and all(re.search(r"\d", cell) and not is_quantity(cell) for cell in cells)


def _is_time(numbers: pd.Series, options: ReadOptions) -> bool:
    return not (numbers % 1).any() or _dates_in(numbers, options, []) is not None


def _is_steady(times: pd.Series) -> bool:
    steps = times.drop_duplicates().sort_values().diff().dropna()
    return len(steps) > 1 and (steps / steps.quantile(0.5, "lower")).between(0.85, 1.15).mean() > 0.6
