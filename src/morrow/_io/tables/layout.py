"""Where the table lies among the titles, units, notes and totals of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.tables import words
from morrow._io.tables.limits import check_cell_length, check_columns
from morrow._io.tables.numbers import is_missing, is_quantity
from morrow._io.tables.stamps import is_stamp, time_of_day

Row = Sequence[str]
HEAD_ROWS = 500  # the header is among these
_JUDGED_COLUMNS = 40
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%€$].*|.*/[a-z]\d?|(?i:y{2,4}\W.*|.*\Wy{2,4}|utc|units?)|\d+[sdn]|k?[mg]m?|[kMG]Wh?"
)


class Kind(Enum):
    EMPTY, TEXT, NUMBER, DATE = range(4)


@lru_cache(maxsize=1 << 14)
def kind(cell: str) -> Kind:
    if is_missing(cell):
        return Kind.EMPTY
    if len(cell) < 40 and (is_quantity(cell) or (":" in cell and time_of_day(cell) is not None)):
        return Kind.NUMBER
    return Kind.DATE if is_stamp(cell) else Kind.TEXT


def _kinds(row: Row) -> list[Kind]:
    return [] if _is_comment(row) else [kind(cell) for cell in row[:_JUDGED_COLUMNS]]


def _filled(row: Row) -> int:
    return sum(map(bool, row[:_JUDGED_COLUMNS]))


def _is_comment(row: Row) -> bool:
    return bool(row) and (row[0].startswith(("# ", "##", "//")) or (row[0][:1] == "#" and len(row) == 1))


@dataclass(frozen=True)
class Layout:
    """`start` is the first row of data. Each such row has a cell of the kind `anchor` in column `key`."""

    header: Row
    start: int
    key: int
    anchor: Kind


def find_layout(rows: Sequence[Row], header: int | None, notes: list[Note]) -> Layout:
    """From the first rows of a file. `header` counts from 1, and 0 says that there is none."""
    check_columns(max(map(len, rows), default=0))
    if header is not None and header > len(rows):
        raise MorrowError(f"header is {header}, but it must be among the first {len(rows)} lines.")
    if header is None and (across := _times_across(rows)) is not None:
        header = across + 1
    below = rows[header or 0 :]
    key, anchor = _anchor(below)
    start = (header or 0) + _first_data_row(below, key, anchor)
    above = _header_rows(rows[:start]) if header is None else list(range(max(header - 1, 0), header))
    if not above:
        notes.append(Note("No line names the columns, so they are column_1, column_2 and so on.", "header"))
        return Layout([], start, key, anchor)
    typical = max(map(_filled, rows[start : start + 20]), default=0)
    line = max(above, key=lambda at: (*_merit(rows[at], typical), at))
    if header is None and _filled(rows[line]) == 1 and (typical > 2 or len(rows[line]) < typical):
        notes.append(Note("No line names the columns, so they are column_1, column_2 and so on.", "header"))
        return Layout([], start, key, anchor)
    while start - 1 > line and _is_damaged_data(rows[start - 1], key):
        start -= 1
    if line > 0 or start > line + 1:
        notes.append(
            Note(f"Line {line + 1} names the columns, and the data starts on {start + 1}.", "header")
        )
    others = [rows[at] for at in above if at != line and at < start and abs(at - line) <= 2]
    return Layout(_completed(rows[line], others, key), start, key, anchor)


def _times_across(rows: Sequence[Row]) -> int | None:
    """The row that has dates or years where the rows below it have values."""

    def is_timeline(row: Row) -> bool:
        cells = [cell for cell in row[:_JUDGED_COLUMNS] if kind(cell) in (Kind.NUMBER, Kind.DATE)]
        years = [int(cell[:4]) for cell in cells if re.fullmatch(r"(1[6-9]|2[01])\d\d( .*)?", cell)]
        if len(years) == len(cells) > 2 and set(np.diff(years)) in ({1}, {-1}, {5}, {10}):
            return True
        return len(cells) > 2 and all(kind(cell) is Kind.DATE for cell in cells)

    first = next((at for at, row in enumerate(rows[:50]) if is_timeline(row)), None)
    if first is None or any(is_timeline(row) for row in rows[first + 1 : first + 4]):
        return None
    earlier = sum(_kinds(row).count(Kind.NUMBER) > 2 for row in rows[:first])
    return None if earlier else first


def _anchor(rows: Sequence[Row]) -> tuple[int, Kind]:
    """The column that most often holds a date or, failing that, a number."""
    rows = [row for row in rows if _filled(row) > 1] or rows
    rows = rows[:: max(1, len(rows) // 60)]
    counts = Counter(place for row in rows for place in enumerate(_kinds(row)))
    dates, numbers = (
        max(((count, -at) for (at, seen), count in counts.items() if seen is wanted), default=(0, 0))
        for wanted in (Kind.DATE, Kind.NUMBER)
    )
    return (-dates[1], Kind.DATE) if 2 * dates[0] > numbers[0] else (-numbers[1], Kind.NUMBER)


def _fits(row: Row, key: int, anchor: Kind) -> bool:
    return key < len(row) and kind(row[key]) is anchor and not _is_comment(row)


def _first_data_row(rows: Sequence[Row], key: int, anchor: Kind) -> int:
    fitting = [at for at, row in enumerate(rows) if _fits(row, key, anchor)]
    if not fitting:
        raise MorrowError(
            "No rows of dates and numbers were found. If the file is such a table, say how it is written: "
            "separator, encoding, header or sheet (--separator, --encoding, --header, --sheet)."
        )
    width = Counter(_filled(rows[at]) for at in fitting).most_common(1)[0][0]
    start = fitting[0]
    for count, at in enumerate(fitting[1 : min(12, len(fitting) // 2 + 1)], start=1):
        between = rows[fitting[count - 1] + 1 : at]  # "Exported, 2024-05-01" fits, but the header follows it
        if any(_is_names(row, width) and row not in rows[:start] for row in between):
            start = at
    return start


def _is_names(row: Row, width: int) -> bool:
    kinds = _kinds(row)
    return kinds.count(Kind.TEXT) >= max(2, width - 1) and Kind.NUMBER not in kinds


def _header_rows(above: Sequence[Row]) -> list[int]:
    """The unbroken block of rows that is nearest above the data. A paragraph of prose ends the search."""
    block: list[int] = []
    for at in reversed(range(len(above))):
        if sum(len(above[row]) == 1 for row in block) > 2 or (
            block and _is_comment(above[block[-1]]) and _is_comment(above[at])
        ):
            break
        if any(re.search(r"\w", cell) for cell in above[at]):
            block.append(at)
        elif any(_filled(above[row]) > 1 for row in block):
            break
    return block


def _merit(row: Row, width: int) -> tuple[bool, bool, bool, bool, int]:
    """How much a row looks like the names of `width` columns."""
    cells = [cell for cell in row[:_JUDGED_COLUMNS] if cell]
    wide = 2 * len(cells) > width or (len(cells) == 1 and len(row) == width == 2)
    timed = any(words.is_called(cell, words.TIME - {"t", "ts"}) for cell in cells)
    units = 2 * sum(_UNIT.fullmatch(cell) is not None for cell in cells) >= len(cells)
    valued = any(kind(cell) is Kind.DATE for cell in cells)
    names = {cell for cell in cells if kind(cell) is Kind.TEXT}
    return wide, timed, not valued, not units, min(len(names), width)


def _is_damaged_data(row: Row, key: int) -> bool:
    """A row of values whose key is empty or misspelt. It must be refused, and not skipped."""
    label = row[key] if key < len(row) else ""
    return Kind.NUMBER in _kinds(row) and (is_missing(label) or any(map(str.isdigit, label)))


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


def pad(rows: Sequence[Row]) -> pa.Table:
    width = max(map(len, rows), default=0)
    check_columns(width)
    columns = {str(at): [row[at] if at < len(row) else "" for row in rows] for at in range(width)}
    return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})


def cut_body(cells: pa.Table, layout: Layout, notes: list[Note]) -> pd.DataFrame:
    """The rows from `layout.start` on as a frame of text, without those that hold no data."""
    for column in cells.columns:
        check_cell_length(pc.max(pc.binary_length(column)).as_py() or 0)
    cells = pa.table([pc.utf8_trim_whitespace(column) for column in cells.columns], cells.column_names)
    cells = _without_asides(cells.slice(0, _end(cells, layout, notes)), layout, notes)
    used = [pc.any(pc.not_equal(column, "")).as_py() for column in cells.columns]
    names = [*layout.header, *[""] * len(used)][: len(used)]
    if layout.header and any(used[len(layout.header) :]):
        extra = used.index(True, len(layout.header))
        row = _rows(cells.filter(pc.not_equal(cells.column(extra), "")).slice(0, 1))[0]
        raise MorrowError(
            f"The row {' | '.join(row)[:100]!r} has more cells than the header has names. Put quotes around "
            "values that hold the separator, or give separator or header (--separator, --header)."
        )
    kept = [at for at, name in enumerate(names) if name or used[at]]
    frame = cells.select(kept).to_pandas()
    return frame.set_axis([names[at] or f"column_{at + 1}" for at in kept], axis=1)


def _rows(cells: pa.Table) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in cells.columns[:_JUDGED_COLUMNS]), strict=True))


def _is_total(row: Row) -> bool:
    label = next((cell for cell in row if cell), "")
    return kind(label) is Kind.TEXT and words.mentions(label, words.TOTAL)


def _end(cells: pa.Table, layout: Layout, notes: list[Note]) -> int:
    """Where the footer starts: after the last row of values and the dated rows that follow straight on."""
    first = max(0, len(cells) - HEAD_ROWS)
    rows, end = _rows(cells.slice(first)), 0

    def is_data(row: Row) -> bool:
        if _fits(row, layout.key, layout.anchor):
            return _filled(row) > 1
        return Kind.NUMBER in _kinds(row) and not _is_total(row) and (layout.key > 0 or row[0][:1].isdigit())

    end = next((at + 1 for at in reversed(range(len(rows))) if is_data(rows[at])), 0)
    while end < len(rows) and _fits(rows[end], layout.key, layout.anchor):
        end += 1
    if first and not end:
        return len(cells)
    if footer := [row for row in rows[end:] if any(row)]:
        start = " ".join(footer[0]).strip()[:40]
        notes.append(Note(f"{len(footer)} line(s) below the table are left out, from {start!r} on."))
    return first + end


def _without_asides(cells: pa.Table, layout: Layout, notes: list[Note]) -> pa.Table:
    """Drop empty rows, comments, subtotals and repeats of the header. Other odd rows are refused later."""
    keys = cells.column(layout.key)
    if all(str(edge.as_py())[:1].isdigit() for edge in pc.min_max(keys).values()):
        return cells
    odd = np.flatnonzero(np.asarray(pc.match_substring_regex(keys, r"^(\D*|#.*)$")))
    dropped, asides = [], 0
    for at, row in zip(odd, _rows(cells.take(odd)), strict=True):
        repeat = bool(layout.header) and row[layout.key] == [*layout.header, *row][layout.key] != ""
        titled = _filled(row) == 1 and Kind.NUMBER not in _kinds(row) and layout.anchor is Kind.DATE
        total = _is_total(row) and (layout.key == 0 or layout.anchor is Kind.DATE)
        if not any(row) or repeat or titled or total or _is_comment(row):
            dropped.append(at)
            asides += any(row)
    if asides:
        notes.append(Note(f"{asides} line(s) of comments, headings or totals within the table are left out."))
    return cells.filter(np.isin(np.arange(len(cells)), dropped, invert=True)) if dropped else cells
