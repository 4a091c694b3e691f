"""Columns of text or numbers to columns of times."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables.numbers import as_text, is_missing, sample
from morrow._io.tables.times.dates import is_date, read_dates
from morrow._io.tables.zones import OFFSET_HOURS, with_offsets

_LONGEST = 100
_DATE = r"\d{1,4}[-./]\d\d?[-./]\d{1,4}"
_RESPELLINGS = [  # the ways to write a time of day without a colon
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=[時分])(?=\d[分秒])", "0"),
        (r"(\d\d?)時(\d\d)分(\d\d)秒", r" \1:\2:\3"),
        (r"(\d\d?)時(\d\d)分", r" \1:\2"),
        (r"(\d\d?)時", r" \1:00"),
        (r"(?:^|(?<= ))(\d\d?) ?uhr$", r"\1:00"),
        (r"^(\d{4})(\d\d)(\d\d)(?:$|[t :_]|(?=\d\d))", r"\1-\2-\3 "),
        (rf"^({_DATE}[ t_]+|)(\d\d?)[.-](\d\d)[.-](\d\d)$(?<=.{{11}})", r"\1\2:\3:\4"),
        (rf"^({_DATE}[ t_]+)(\d\d)(\d\d)(\d\d)(?!\d)", r"\1\2:\3:\4"),
        (rf"^({_DATE}[ t_]+)(\d\d?)\.?(\d\d)(?![\d:])", r"\1\2:\3"),
        (rf"^({_DATE}[ t_]+)(\d\d?)(?=h?$|z$|\+)h?", r"\1\2:00"),
        (r"(?<![\d:])(\d\d?)\s?([ap]\.?m\b)", r"\1:00 \2"),
    ]
]
_CLOCK = re.compile(
    r"t?(?<![\d+])(?P<hour>\d\d?)[:h](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?(?!\d)"
    r"\s*(?:(?P<half>[ap])\.?\s?m\b\.?)?\s*(?:\(?(?P<zone>(?!to\b|bis\b)[a-z]{1,4})\b\)?)?"
    r"\s?(?:(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?(?![\d./-]))?"
)
_AFTER_CLOCK = re.compile(r"(?:[-–—/]|to\b|bis\b|[(\[]).*|[a-z_/]*")


class Stamp(NamedTuple):
    date: str
    seconds: float | None = None
    offset: int | None = None  # minutes east of UTC


@lru_cache(maxsize=4096)
def split_stamp(text: str) -> Stamp:
    """Part a time into its date, time of day and offset. Of "from – to", the start counts."""
    text = unicodedata.normalize("NFKC", text).lower().strip()
    text = re.sub(r"午([前後]) ?(.*)", lambda at: f" {at[2]} {'am' if at[1] == '前' else 'pm'}", text)
    for pattern, replacement in [] if re.search(r"[ t]\d\d?:\d\d", text) else _RESPELLINGS:
        text = pattern.sub(replacement, text)
    if not (clock := _CLOCK.search(text)):
        return Stamp(text.strip())
    before, after = text[: clock.start()].strip(), text[clock.end() :].strip()
    hour = int(clock["hour"])
    if hour > (12 if clock["half"] else 24):
        return Stamp(text)
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    seconds = 3600 * hour + 60 * int(clock["minute"]) + float((clock["second"] or "0").replace(",", "."))
    offset = 60 * OFFSET_HOURS[clock["zone"]] if clock["zone"] in OFFSET_HOURS else None
    if clock["sign"]:
        offset = int(clock["sign"] + "1") * (60 * int(clock["hours"]) + int(clock["minutes"] or 0))
    return Stamp(before if _AFTER_CLOCK.fullmatch(after) else f"{before} {after}", seconds, offset)


def is_stamp(text: str) -> bool:
    return len(text) < _LONGEST and any(map(str.isdigit, text)) and is_date(split_stamp(text).date)


def time_of_day(text: str) -> float | None:
    """The seconds since midnight, if `text` is a time of day and no more."""
    text = re.sub(r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3", text[:_LONGEST])
    stamp = split_stamp(re.sub(r"^(\d\d?) ?h$", r"\1:00", text))
    return None if stamp.date else stamp.seconds


def read_stamps(column: pd.Series, options: ReadOptions, notes: list[Note]) -> pd.Series:
    """The times in a column of text; NaT where a cell is missing."""
    if iso := re.fullmatch(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+(Z|[-+]\d\d:\d\d)?)?", str(column.iloc[0])):
        with suppress(pa.ArrowInvalid):
            return _read_iso(as_text(column), iso[1], options, notes)
    codes, distinct = pd.factorize(column)
    texts = [str(text).strip() for text in distinct.tolist()]
    present = np.flatnonzero([not is_missing(text) for text in texts])
    if not len(present):
        raise MorrowError(f"The column {column.name!r} is empty. Name another column as time (--time).")
    times = _read_distinct([texts[at] for at in present], str(column.name), options, notes)
    return pd.Series(times, index=present).reindex(codes).reset_index(drop=True)


def _read_iso(text: pa.Array, offset: str | None, options: ReadOptions, notes: list[Note]) -> pd.Series:
    """The usual case, which Arrow reads a hundred times as fast."""
    times = text.cast(pa.timestamp("us", "UTC" if offset else None))
    if offset in (None, "Z"):
        return times.to_pandas()
    clock = np.asarray(pc.utf8_slice_codeunits(text, 0, -6).cast(pa.timestamp("us")))
    minutes = (clock - np.asarray(times)) // np.timedelta64(1, "m")
    if _are_interval_ends(clock.view(np.int64) // 60_000_000, minutes):
        return pd.Series(clock)
    return pd.Series(with_offsets(pd.DatetimeIndex(clock), minutes, options.timezone, notes))


def _are_interval_ends(minutes: np.ndarray, offsets: np.ndarray) -> bool:
    """In 08:00-09:00, what looks like an offset is the end, and keeps one distance from the start."""
    return bool(np.ptp(offsets) > 0 and np.ptp((minutes + offsets) % 1440) == 0)


def _read_distinct(texts: list[str], name: str, options: ReadOptions, notes: list[Note]) -> pd.DatetimeIndex:
    stamps = [split_stamp(text[:_LONGEST]) for text in texts]
    codes, dates = pd.factorize(np.array([stamp.date for stamp in stamps], dtype=object))
    if "" in dates:
        raise MorrowError(f"In the column {name!r}, a time of day has no date. Add the dates to the table.")
    days = read_dates(list(dates), name, options.dayfirst, notes)[codes]
    micros = np.round([1e6 * (stamp.seconds or 0) for stamp in stamps]).astype("timedelta64[us]")
    clock = pd.DatetimeIndex(days + micros)
    offsets = np.array([stamp.offset for stamp in stamps], dtype=float)
    given = ~np.isnan(offsets)
    if not given.any() or _are_interval_ends(micros[given].view(np.int64) // 60_000_000, offsets[given]):
        return clock
    if not given.all():
        bare = texts[given.argmin()]
        raise MorrowError(
            f"In the column {name!r}, some times have an offset from UTC and {bare!r} has none. "
            "Write all of them one way."
        )
    return with_offsets(clock, offsets, options.timezone, notes)


def bare_numbers(column: pd.Series) -> pd.Series | None:
    """The column as numbers, if it has no units and no separators of thousands."""
    if column.dtype.kind != "O":
        return column if column.dtype.kind in "iuf" else None
    if not all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in sample(column)):
        return None
    codes, distinct = pd.factorize(column)
    cells = [str(cell).strip().replace(",", ".") for cell in distinct.tolist()]
    try:
        numbers = np.array([*("nan" if is_missing(cell) else cell for cell in cells), "nan"], dtype=float)
    except ValueError:
        return None
    return pd.Series(numbers[codes], name=column.name)


def dates_in_numbers(column: pd.Series, options: ReadOptions, notes: list[Note]) -> pd.Series | None:
    """The times in a column of numbers such as 20241231 or 1735603200; None if they are no such thing."""
    low, high = float(column.min()), float(column.max())
    if (column.dropna() % 1 == 0).all():
        for digits in (6, 8, 10, 12, 14):
            if 1800 <= low // 10 ** (digits - 4) <= high // 10 ** (digits - 4) <= 2200:
                text = column.astype("Int64").astype("string")
                text = text.str[:4] + "-" + text.str[4:] if digits == 6 else text
                with suppress(MorrowError):
                    return read_stamps(text.rename(column.name), options, notes)
    for power, unit in enumerate(["seconds", "milliseconds", "microseconds", "nanoseconds"]):
        if 1e8 <= low / 1000**power <= high / 1000**power < 5e9:
            notes.append(Note(f"{column.name!r} is read as Unix time in {unit}, in UTC.", "timezone"))
            times = _after("1970-01-01", (column * 1000.0 ** (1 - power)).round())
            return times.dt.tz_localize("UTC") if options.timezone else times
    return None


def packed_dates(column: pd.Series, options: ReadOptions, notes: list[Note]) -> pd.Series:
    """The dates in whole numbers that are known to be dates: 20244, 311224, 2024366 or 31122024."""
    text = column.astype("Int64").astype("string").rename(column.name)
    low, high = column.min(), column.max()
    if are_quarters(column):
        text = text.str[:4] + "-q" + text.str[4:]
    elif 1_800_000 < low <= high < 2_200_000 or 201_300 < low <= high < 210_000:  # only a year can lead these
        text = text.str[:4] + "-" + text.str[4:]
    else:
        text = text.str.zfill(6 if high < 1e6 else 8)
        text = text.str[:2] + "-" + text.str[2:4] + "-" + text.str[4:]
    return read_stamps(text, options, notes)


def are_quarters(column: pd.Series) -> bool:
    """Whether numbers run as 20233, 20234, 20241 do."""
    in_range = column.min() > 18_000 and column.max() < 22_000 and column.nunique() > 4
    return bool(in_range and set(column.dropna() % 10) == {1, 2, 3, 4})


def serial_dates(column: pd.Series, notes: list[Note]) -> pd.Series | None:
    """The times in a column of a spreadsheet's day numbers, from 1927 to 2119."""
    if not 10_000 <= column.min() <= column.max() < 80_000:
        return None
    notes.append(Note(f"{column.name!r} is read as Excel's day numbers.", "time"))
    seconds = column * 86_400.0
    minutes = (seconds / 60).round() * 60  # a serial that is cut to five decimals is 0.4 s off
    return _after("1899-12-30", 1000 * (minutes if (seconds - minutes).abs().max() < 5 else seconds.round()))


def year_dates(column: pd.Series) -> pd.Series | None:
    """The times in a column of years: 1990, quarters as 1990.4, months as 1990.12 or as 1990.958."""
    if not 1000 <= column.min() <= column.max() < 3000:
        return None
    years, fractions = column // 1, column % 1
    hundredths, twelfths = (100 * fractions).dropna().round(6), 12 * fractions + 0.1
    if set(hundredths) == {10, 20, 30, 40}:
        months = 3 * (10 * fractions).round() - 3
    elif hundredths.isin(range(1, 13)).all():
        months = (100 * fractions).round() - 1
    elif np.ptp(twelfths.dropna() % 1) < 0.2:
        months = twelfths // 1
    else:
        return None
    counts = 12 * (years - 1970) + months
    if counts.nunique() < column.nunique():
        return None
    return pd.Series((np.datetime64("1970-01") + counts.to_numpy(float).astype("m8[M]")).astype("M8[us]"))


def _after(origin: str, milliseconds: pd.Series) -> pd.Series:
    return pd.Series(np.datetime64(origin, "us") + milliseconds.to_numpy(float).astype("timedelta64[ms]"))
