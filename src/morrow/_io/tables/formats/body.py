"""The rows of data in a text file or a sheet, without footers, totals and comments."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.tables import words
from morrow._io.tables.cells import JUDGED_COLUMNS, Kind, Row, filled, fits, is_comment, kind, kinds
from morrow._io.tables.formats.header import Layout, is_timeline
from morrow._io.tables.limits import check_cell_length, check_columns

_FOOTER_ROWS = 500
_ANY_PADDING = 5_000_000


@dataclass(frozen=True)
class RawTable:
    """A table as its format gives it, before anything is read from its cells.

    Attributes:
        typed: False where every cell came as text.
        ids: the id columns, where the format declares them.
        sentinels: the numbers that the file declares to mean "missing".
        sheet: the sheet that was chosen among several.
    """

    frame: pd.DataFrame
    typed: bool = True
    separator: str | None = None
    ids: tuple[str, ...] | None = None
    sentinels: tuple[float, ...] = ()
    sheet: str | None = None


def pad(rows: Sequence[Row]) -> pa.Table:
    width = max(map(len, rows), default=0)
    check_columns(width)
    if width * len(rows) > max(_ANY_PADDING, 10 * sum(map(len, rows))):
        raise MorrowError(f"One row has {width:,} cells, far more than the others. Correct or remove it.")
    columns = {str(at): [row[at] if at < len(row) else "" for row in rows] for at in range(width)}
    return pa.table({name: pa.array(cells, pa.large_string()) for name, cells in columns.items()})


def cut_body(cells: pa.Table, layout: Layout, notes: list[Note]) -> RawTable:
    """The rows from `layout.start` on as a frame of text, without those that hold no data."""
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        cells = pa.table(list(threads.map(_trimmed, cells.columns)), cells.column_names)
    cells = cells.slice(0, _second_table(cells, layout, notes))
    cells = _without_asides(cells.slice(0, _end(cells, layout, notes)), layout, notes)
    names = [*layout.header, *[""] * cells.num_columns][: cells.num_columns]
    used = [
        bool(name) or pc.any(pc.not_equal(column, "")).as_py()
        for name, column in zip(names, cells.columns, strict=True)
    ]
    if layout.header and any(used[len(layout.header) :]) and not _are_remarks(cells, len(layout.header)):
        extra = used.index(True, len(layout.header))
        row = _rows(cells.filter(pc.not_equal(cells.column(extra), "")).slice(0, 1))[0]
        raise MorrowError(
            f"The row {' | '.join(row)[:100]!r} has more cells than the header has names. Put quotes around "
            "values that hold the separator, or give separator or header (--separator, --header)."
        )
    kept = [at for at, is_used in enumerate(used) if is_used]
    frame = cells.select(kept).to_pandas()
    # pandas finds a column much sooner among objects than among Arrow's strings.
    frame.columns = pd.Index([names[at] or f"column_{at + 1}" for at in kept], dtype=object)
    return RawTable(frame, typed=False, sentinels=layout.sentinels)


def _are_remarks(cells: pa.Table, width: int) -> bool:
    """Whether the cells past `width` are words after a column of numbers, so that nothing has slipped."""
    last, *extra = cells.columns[width - 1 :]
    strays = [pc.match_substring_regex(last, r"\pL"), *(pc.match_substring_regex(x, r"\d") for x in extra)]
    return not any(pc.any(found).as_py() for found in strays)


def _trimmed(column: pa.ChunkedArray) -> pa.Array:
    """In one piece, since pandas would join the pieces anew each time that it picks rows."""
    check_cell_length(pc.max(pc.binary_length(column)).as_py() or 0)
    return pc.utf8_trim_whitespace(column).combine_chunks()


def _rows(cells: pa.Table) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in cells.columns[:JUDGED_COLUMNS]), strict=True))


def _is_total(row: Row) -> bool:
    label = next((cell for cell in row if cell), "")
    return kind(label) is not Kind.DATE and words.mentions(label, words.TOTAL)


def _odd_rows(cells: pa.Table, layout: Layout) -> np.ndarray:
    """The few rows that need a closer look, since their key is unlike a date or a number."""
    keys = cells.column(layout.key)
    starts_with_digit = pc.and_(pc.greater_equal(keys, "0"), pc.less(keys, ":"))
    if pc.all(pc.and_not(starts_with_digit, pc.ends_with(keys, "otal"))).as_py():  # far quicker than a regex
        return np.array([], int)
    return np.flatnonzero(np.asarray(pc.match_substring_regex(keys, r"(?i)^(\D*|#.*|.*(total|sum).*)$")))


def _second_table(cells: pa.Table, layout: Layout, notes: list[Note]) -> int | None:
    """The row of names that begins another table, set off from the first by an empty row or a title."""
    if not len(odd := _odd_rows(cells, layout)):
        return None
    near = np.unique(np.clip(odd[:, None] + np.arange(-1, 4), 0, len(cells) - 1))
    rows = dict(zip(near.tolist(), _rows(cells.take(near)), strict=True))
    for at in np.union1d(odd, odd + 1).tolist():
        above, below = rows.get(at - 1), [rows.get(at + step, ()) for step in (1, 2)]
        values = next((row for row in below if Kind.NUMBER in kinds(row)), None)
        if (
            above
            and values
            and filled(above) < 2
            and _begins_table(rows[at], any(above), values, cells, layout)
        ):
            names = " | ".join(filter(None, rows[at]))[:60]
            notes.append(Note(f"A second table begins at {names!r}, and is left out.", warning=True))
            return at
    return None


def _begins_table(names: Row, titled: bool, values: Row, cells: pa.Table, layout: Layout) -> bool:
    """Whether `names`, with the row `values` below, is more than a remark or the header of a new page."""
    seen = set(kinds(names)) - {Kind.EMPTY}
    if filled(names) < 2 or not (seen == {Kind.TEXT} or is_timeline(names)) or not layout.header:
        return False
    if _repeats_header(names, layout):
        return titled and _labels(values) == _labels(_rows(cells.slice(0, 1))[0])
    goes_on = fits(values, layout.key, layout.anchor)
    return (
        not goes_on
        or names[0] == layout.header[0] != ""
        or is_timeline(names)
        or any(words.mentions(name, words.TIME) for name in names[: layout.key + 1])
    )


def _repeats_header(row: Row, layout: Layout) -> bool:
    return all(cell in name for cell, name in zip(row, layout.header, strict=False))


def _labels(row: Row) -> list[str]:
    """What tells a row from the others of its table."""
    return [cell for at, cell in enumerate(row) if at == 0 or kind(cell) in (Kind.TEXT, Kind.DATE)]


def _end(cells: pa.Table, layout: Layout, notes: list[Note]) -> int:
    """Where the footer starts: after the last row of values and the dated rows that follow straight on."""
    first = max(0, len(cells) - _FOOTER_ROWS)
    rows = _rows(cells.slice(first))

    def is_data(row: Row) -> bool:
        if fits(row, layout.key, layout.anchor):
            return filled(row) > 1 or len(row) == 1
        return Kind.NUMBER in kinds(row) and not _is_total(row) and (layout.key > 0 or row[0][:1].isdigit())

    end = next((at + 1 for at in reversed(range(len(rows))) if is_data(rows[at])), 0)
    while end < len(rows) and fits(rows[end], layout.key, layout.anchor):
        end += 1
    if first and not end:
        return len(cells)
    if footer := [row for row in rows[end:] if any(row)]:
        start = " ".join(footer[0]).strip()[:40]
        valued = Kind.NUMBER in kinds(footer[0]) and not _is_total(footer[0])
        notes.append(
            Note(f"{len(footer)} line(s) below the table are left out, from {start!r} on.", warning=valued)
        )
    return first + end


def _without_asides(cells: pa.Table, layout: Layout, notes: list[Note]) -> pa.Table:
    """Drop empty rows, comments, subtotals and repeats of the header. Other odd rows are refused later."""
    odd = _odd_rows(cells, layout)
    if not len(odd):
        return cells
    dropped, asides = [], 0
    for at, row in zip(odd, _rows(cells.take(odd)), strict=True):
        repeat = bool(layout.header) and row[layout.key] == [*layout.header, *row][layout.key] != ""
        if repeat and not _repeats_header(row, layout):
            raise MorrowError(
                f"A second table begins at {' | '.join(row)[:100]!r}. Save each table as a file of its own."
            )
        titled = filled(row) == 1 and Kind.NUMBER not in kinds(row) and layout.anchor is Kind.DATE
        total = _is_total(row) and (layout.key == 0 or layout.anchor is Kind.DATE)
        if not (any(row) or layout.undated) or repeat or titled or total or is_comment(row):
            dropped.append(at)
            asides += any(row)
    if asides:
        notes.append(Note(f"{asides} line(s) of comments, headings or totals within the table are left out."))
    return cells.filter(np.isin(np.arange(len(cells)), dropped, invert=True)) if dropped else cells
