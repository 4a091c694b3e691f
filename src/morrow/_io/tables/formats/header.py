"""Where the table starts among the titles, notes and units of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables import words
from morrow._io.tables.cells import JUDGED_COLUMNS, Kind, Row, filled, fits, is_comment, kind, kinds
from morrow._io.tables.limits import check_columns
from morrow._io.tables.numbers import is_missing
from morrow._io.tables.sentinels import declared_sentinels

HEAD_ROWS = 500  # the header is among these
_LEAST_SERIES = 5  # fewer dated rows than this may be facts about the file
_YEAR = re.compile(r"(1[6-9]|2[01])\d\d( .*)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%€$].*|.*/[a-z]\d?|(?i:y{2,4}\W.*|.*\Wy{2,4}|utc|units?)|\d+[sdn]|deg.*|k?[mg]m?|[kMG]Wh?"
)


@dataclass(frozen=True)
class Layout:
    """`start` is the first row of data. Such rows have a cell of the kind `anchor` in column `key`.

    Where rows are `undated`, their position is their time, so an empty one counts. `sentinels` are the
    numbers that the lines above the data declare to mean "missing".
    """

    header: Row
    start: int
    key: int
    anchor: Kind
    undated: bool
    sentinels: tuple[float, ...]


def find_layout(rows: Sequence[Row], options: ReadOptions, notes: list[Note]) -> Layout:
    """From the first rows of a file."""
    check_columns(max(map(len, rows), default=0))
    if options.header is not None and options.header > len(rows):
        raise MorrowError(f"header is {options.header}, but it must be among the first {len(rows)} lines.")
    rows = rows[: _end_of_dated_rows(rows)] if options.header is None else rows
    skipped = _times_across(rows) if options.header is None else options.header
    key, anchor = _anchor(rows[skipped:])
    start = (skipped or 0) + _first_data_row(rows[skipped:], key, anchor)
    above = _header_rows(rows[:start]) if skipped is None else [skipped - 1] if skipped else []
    width = max(map(filled, rows[start : start + 20]))
    span = max(map(len, rows[start : start + 20]))
    line = max(above, key=lambda at: (*_merit(rows[at], width, span), at), default=None)
    undated = options.start is not None
    sentinels = declared_sentinels(" ".join(row) for row in rows[:start])
    if line is None or (skipped is None and _is_title(rows[line], width)):
        notes.append(Note("No line names the columns, so they are column_1, column_2 and so on.", "header"))
        return Layout([], start, key, anchor, undated, sentinels)
    start = next(
        (at for at in range(line + 1, start) if _is_gappy_data(rows[at], key, anchor, undated)), start
    )
    if line > 0 or start > line + 1:
        notes.append(
            Note(f"Line {line + 1} names the columns; the data start on line {start + 1}.", "header")
        )
    others = [rows[at] for at in above if at != line and at < start and abs(at - line) <= 2]
    return Layout(_completed(rows[line], others, key), start, key, anchor, undated, sentinels)


def _is_title(row: Row, width: int) -> bool:
    return (filled(row) == 1 and (len(row) < width or (width > 2 and not row[-1]))) or (
        is_comment(row) and len(row) != width
    )


def _end_of_dated_rows(rows: Sequence[Row]) -> int | None:
    """The empty row after the first block that is plainly a series, so that a table below has no say."""

    def leading_date(row: Row) -> str | None:
        label = next(filter(None, row), "")
        return label if kind(label) is Kind.DATE and Kind.NUMBER in kinds(row[:8]) else None

    end = 0
    for used, lines in groupby(rows, any):
        block = list(lines)
        end += len(block)
        if used and end < len(rows) and len(set(map(leading_date, block[-12:])) - {None}) >= _LEAST_SERIES:
            return end
    return None


def is_timeline(row: Row) -> bool:
    """Whether a row names periods: years in order, or dates with perhaps the years' totals among them."""
    cells = [cell for cell in row[:JUDGED_COLUMNS] if kind(cell) in (Kind.NUMBER, Kind.DATE)]
    years = [int(cell[:4]) for cell in cells if _YEAR.fullmatch(cell)]
    if len(years) == len(cells) > 2 and set(np.diff(years)) in ({1}, {-1}, {5}, {10}):
        return True
    numbers = [cell for cell in cells if kind(cell) is Kind.NUMBER]
    return len(cells) - len(numbers) > max(2, 2 * len(numbers)) and all(map(_YEAR.fullmatch, numbers))


def _times_across(rows: Sequence[Row]) -> int | None:
    """The number, from 1, of the row that has dates or years where the rows below it have values."""
    first = next((at for at, row in enumerate(rows[:50]) if is_timeline(row)), None)
    if first is None or any(is_timeline(row) for row in rows[first + 1 : first + 4]):
        return None
    earlier = sum(kinds(row).count(Kind.NUMBER) > 2 for row in rows[:first])
    return None if earlier else first + 1


def _anchor(rows: Sequence[Row]) -> tuple[int, Kind]:
    """The column that most often holds a date or, failing that, a number."""
    rows = [row for row in rows if filled(row) > 1 and _has_value(row)] or rows
    rows = rows[:: max(1, len(rows) // 60)]
    counts = Counter(place for row in rows for place in enumerate(kinds(row)))
    dates, numbers = (
        max(((count, -at) for (at, seen), count in counts.items() if seen is wanted), default=(0, 0))
        for wanted in (Kind.DATE, Kind.NUMBER)
    )
    return (-dates[1], Kind.DATE) if 2 * dates[0] > numbers[0] else (-numbers[1], Kind.NUMBER)


def _has_value(row: Row) -> bool:
    return not is_comment(row) and any(
        kind(cell) in (Kind.DATE, Kind.NUMBER) for cell in row[:JUDGED_COLUMNS]
    )


def _first_data_row(rows: Sequence[Row], key: int, anchor: Kind) -> int:
    fitting = [at for at, row in enumerate(rows) if fits(row, key, anchor)]
    if not fitting:
        raise MorrowError(
            "No rows of dates and numbers were found. If the file is such a table, say how it is written: "
            "separator, encoding, header or sheet (--separator, --encoding, --header, --sheet)."
        )
    width = Counter(filled(rows[at]) for at in fitting).most_common(1)[0][0]
    start = fitting[0]
    for before, at in pairwise(fitting[: min(12, len(fitting) // 2 + 1)]):
        between = rows[before + 1 : at]  # "Exported, 2024-05-01" fits, but the header follows it
        if any(_is_names(row, width) and row not in rows[:start] for row in between):
            start = at
    return start


def _is_names(row: Row, width: int) -> bool:
    return kinds(row).count(Kind.TEXT) >= max(2, width - 1) and Kind.NUMBER not in kinds(row)


def _header_rows(above: Sequence[Row]) -> list[int]:
    """The unbroken block of rows that is nearest above the data. A paragraph of prose ends the search."""
    block: list[int] = []
    for at in reversed(range(len(above))):
        commented = bool(block) and is_comment(above[block[-1]]) and is_comment(above[at])
        if commented or sum(len(above[row]) == 1 for row in block) > 2:
            break
        if any(re.search(r"\w", cell) for cell in above[at]):
            block.append(at)
        elif any(filled(above[row]) > 1 for row in block):
            break
    return block


def _merit(row: Row, width: int, span: int) -> tuple[int, ...]:
    """How much a row looks like the names of `span` columns, of which `width` hold something."""
    cells = [cell for cell in row[:JUDGED_COLUMNS] if cell]
    wide = 2 * len(cells) > width or (len(cells) == 1 and len(row) == width == 2)
    timed = any(words.is_called(cell, words.TIME - {"t", "ts", "data"}) for cell in cells)
    units = sum(_UNIT.fullmatch(cell) is not None for cell in cells)
    valued = any(kind(cell) is Kind.DATE for cell in cells)
    names = {cell for cell in cells if kind(cell) is Kind.TEXT}
    prose = any(cell in words.SENTENCE for cell in cells)
    fitting = len(cells) <= span
    return wide, not prose, timed, not valued, 2 * units < len(cells), fitting, min(len(names), width), -units


def _is_gappy_data(row: Row, key: int, anchor: Kind, undated: bool) -> bool:
    """A row of data whose key is empty or misspelt, which must not be skipped as if it gave units."""
    label = row[key] if key < len(row) else ""
    if Kind.NUMBER in kinds(row) and not _UNIT.fullmatch(label):
        return is_missing(label) or any(map(str.isdigit, label))
    return anchor is Kind.NUMBER and is_missing(label) and (undated or (key > 0 and any(row)))


def _completed(names: Row, others: Sequence[Row], key: int) -> list[str]:
    """Names that are blank or repeated borrow from the header's other rows."""
    names = [re.sub(r"^#\s+", "", name) if at == 0 else name for at, name in enumerate(names)]
    for other in others:
        cells = [*other, *[""] * len(names)][: len(names)]
        if (
            key < len(names)
            and words.is_called(cells[key], words.DATE)
            and not words.mentions(names[key], words.TIME)
        ):
            names[key] = cells[key]
        if len(other) < len(names) or not any(cells[1:]):  # a title
            continue
        counts, group = Counter(names), ""
        for at, cell in enumerate(cells):
            group = cell or group  # a merged cell spans the empty ones to its right
            if not names[at]:
                names[at] = cell
            elif counts[names[at]] > 1:
                names[at] = f"{group} {names[at]}".strip()
    return names
