"""The rows of data in a text file or a sheet, without footers, totals and comments."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.tables import words
from morrow._io.tables.cells import JUDGED_COLUMNS, Kind, Row, filled, fits, is_comment, kind, kinds
from morrow._io.tables.formats.header import Layout
from morrow._io.tables.limits import check_cell_length, check_columns

_FOOTER_ROWS = 500
_ANY_PADDING = 5_000_000


def pad(rows: Sequence[Row]) -> pa.Table:
    width = max(map(len, rows), default=0)
    check_columns(width)
    if width * len(rows) > max(_ANY_PADDING, 10 * sum(map(len, rows))):
        raise MorrowError(f"One row has {width:,} cells, far more than the others. Correct or remove it.")
    columns = {str(at): [row[at] if at < len(row) else "" for row in rows] for at in range(width)}
    return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})


def cut_body(cells: pa.Table, layout: Layout, notes: list[Note]) -> pd.DataFrame:
    """The rows from `layout.start` on as a frame of text, without those that hold no data."""
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        cells = pa.table(list(threads.map(_trimmed, cells.columns)), cells.column_names)
    cells = _without_asides(cells.slice(0, _end(cells, layout, notes)), layout, notes)
    used = [pc.any(pc.not_equal(column, "")).as_py() for column in cells.columns]
    names = [*layout.header, *[""] * len(used)][: len(used)]
    if layout.header and any(used[len(layout.header) :]) and not _are_remarks(cells, len(layout.header)):
        extra = used.index(True, len(layout.header))
        row = _rows(cells.filter(pc.not_equal(cells.column(extra), "")).slice(0, 1))[0]
        raise MorrowError(
            f"The row {' | '.join(row)[:100]!r} has more cells than the header has names. Put quotes around "
            "values that hold the separator, or give separator or header (--separator, --header)."
        )
    kept = [at for at, name in enumerate(names) if name or used[at]]
    frame = cells.select(kept).to_pandas()
    return frame.set_axis([names[at] or f"column_{at + 1}" for at in kept], axis=1)


def _are_remarks(cells: pa.Table, width: int) -> bool:
    """Whether the cells past `width` are words after a column of numbers, so that nothing has slipped."""
    last, *extra = cells.columns[width - 1 :]
    strays = [pc.match_substring_regex(last, r"\pL"), *(pc.match_substring_regex(x, r"\d") for x in extra)]
    return not any(pc.any(found).as_py() for found in strays)


def _trimmed(column: pa.ChunkedArray) -> pa.Array:
    """In one piece, since pandas would join the pieces anew each time that it picks rows."""
    check_cell_length(pc.max(pc.binary_length(column)).as_py() or 0)
    return pc.utf8_trim_whitespace(column).cast(pa.large_string()).combine_chunks()


def _rows(cells: pa.Table) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in cells.columns[:JUDGED_COLUMNS]), strict=True))


def _is_total(row: Row) -> bool:
    label = next((cell for cell in row if cell), "")
    return kind(label) is Kind.TEXT and words.mentions(label, words.TOTAL)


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
    keys = cells.column(layout.key)
    if pc.all(pc.and_(pc.greater_equal(keys, "0"), pc.less(keys, ":"))).as_py():  # each starts with a digit
        return cells
    odd = np.flatnonzero(np.asarray(pc.match_substring_regex(keys, r"(?i)^(\D*|#.*|.*(total|sum).*)$")))
    dropped, asides = [], 0
    for at, row in zip(odd, _rows(cells.take(odd)), strict=True):
        repeat = bool(layout.header) and row[layout.key] == [*layout.header, *row][layout.key] != ""
        if repeat and not all(cell in name for cell, name in zip(row, layout.header, strict=False)):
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
