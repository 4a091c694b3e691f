"""Excel and OpenDocument sheets to a frame of text cells."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from morrow._core.errors import MorrowError, unknown
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables.cells import Kind, Row, kinds
from morrow._io.tables.formats.body import RawTable, cut_body, pad
from morrow._io.tables.formats.header import HEAD_ROWS, find_layout, is_timeline
from morrow._io.tables.limits import MAX_SHEET_CELLS
from morrow._io.tables.words import plain

_FILLED_CELL = re.compile(rb'(<(?:\w+:)?c [^>]*?r=")([A-Z]{1,3})(\d{1,9})("[^>]*(?<!/)>)')
_NUMERIC_TIME = re.compile(r"(1[89]|20)\d\d([01]\d([0-3]\d)?)?|1\d{9}")  # 2024, 20241231, Unix time
_PLAINLY_DATA = 10
_WIDEST_GAP = 100
_ANY_SHEET_CELLS = 1_000_000


def read_workbook(content: bytes, options: ReadOptions, notes: list[Note]) -> RawTable:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(_without_wide_gaps(content)))
        name, rows = _sheet(book, options.sheet)
    except BaseException as error:  # a panic of the Rust library is not an Exception
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        raise MorrowError(f"The workbook is damaged or locked ({error}). Save it again.") from None
    chosen = name if options.sheet is None and len(book.sheet_names) > 1 else None
    if chosen:
        notes.append(Note(f"The sheet {name!r} is read, of {', '.join(book.sheet_names)}.", "sheet"))
    with naming_sheet(chosen):
        layout = find_layout(rows[:HEAD_ROWS], options, notes)
        return replace(cut_body(pad(rows[layout.start :]), layout, notes), sheet=chosen)


@contextmanager
def naming_sheet(chosen: str | None) -> Iterator[None]:
    """Whatever is wrong with a sheet that the user did not choose, the choice may be the cause."""
    try:
        yield
    except MorrowError as error:
        if chosen is None:
            raise
        raise MorrowError(f"{error} The sheet {chosen!r} was read; sheet (--sheet) picks another.") from error


def _without_wide_gaps(content: bytes) -> bytes:
    """A sheet is loaded as a full rectangle, so one value in its far corner would take all memory."""
    if not content.startswith(b"PK"):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        sheets = [name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/.*\.xml", name)]
        narrowed = {name: xml for name in sheets if (xml := _narrowed(archive.read(name)))}
        if not narrowed:
            return content
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, narrowed.get(name) or archive.read(name))
    return packed.getvalue()


def _narrowed(xml: bytes) -> bytes | None:
    """A mostly empty sheet with its far cells moved nearer; None for any other."""
    places = [cell.group(2, 3) for cell in _FILLED_CELL.finditer(xml)]
    columns = {name: xl_cell_to_rowcol(f"{name.decode()}1")[1] + 1 for name in {name for name, _ in places}}
    rows = {name: int(name) for name in {name for _, name in places}}
    sparse = _extent(columns, rows) > max(_ANY_SHEET_CELLS, 10 * len(places))
    if sparse:
        columns, rows = _closer(columns), _closer(rows)
    if (extent := _extent(columns, rows)) > MAX_SHEET_CELLS:
        raise MorrowError(
            f"A sheet spans {extent:,} cells; the limit is {MAX_SHEET_CELLS:,} cells. "
            "Delete stray cells far from the table, or save it as CSV."
        )

    def moved(cell: re.Match[bytes]) -> bytes:
        return cell[1] + xl_rowcol_to_cell(rows[cell[3]] - 1, columns[cell[2]] - 1).encode() + cell[4]

    return _FILLED_CELL.sub(moved, xml) if sparse else None


def _extent(columns: dict[bytes, int], rows: dict[bytes, int]) -> int:
    return max(columns.values(), default=0) * max(rows.values(), default=0)


def _closer(positions: dict[bytes, int]) -> dict[bytes, int]:
    names = sorted(positions, key=positions.__getitem__)
    gaps = np.diff([0, *map(positions.__getitem__, names)])
    return dict(zip(names, np.minimum(gaps, _WIDEST_GAP).cumsum().tolist(), strict=True))


def _sheet(book: CalamineWorkbook, wanted: str | int | None) -> tuple[str, list[Row]]:
    """The sheet that was asked for, or else the first that holds dated values rather than notes."""
    names = book.sheet_names
    if wanted is not None:
        choices = {str(at): name for at, name in enumerate(names)} | {plain(name): name for name in names}
        name = (
            names[wanted]
            if isinstance(wanted, int) and 0 <= wanted < len(names)
            else choices.get(plain(str(wanted)))
        )
        if name is None:
            raise unknown("sheet", wanted, names)
        return name, _rows(book, name)
    best: tuple[tuple[int, int], str, list[Row]] = ((-1, 0), "", [])
    for sheet in book.sheets_metadata:
        if sheet.visible == SheetVisibleEnum.Visible:
            rows = _rows(book, sheet.name)
            head = rows[:HEAD_ROWS]
            numbers, dated = sum(kinds(row).count(Kind.NUMBER) for row in head), _dated_values(head)
            if dated >= _PLAINLY_DATA:
                return sheet.name, rows
            merit = (dated if dated > 2 else 0, numbers)
            best = max(best, (merit, sheet.name, rows), key=lambda candidate: candidate[0])
    return best[1:]


def _dated_values(rows: list[Row]) -> int:
    """How many numbers have a time: beside them, or above them in a row of periods."""
    count, periods = 0, False
    for row in rows:
        seen = kinds(row)
        numbers = seen.count(Kind.NUMBER)
        if is_timeline(row):
            periods = True
        elif Kind.DATE in seen or (periods and numbers > 2):
            count += numbers
        elif numbers and any(_NUMERIC_TIME.fullmatch(cell) for cell in row[:4]):
            count += numbers - 1
    return count


def _rows(book: CalamineWorkbook, name: str) -> list[Row]:
    cells = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    return [[_spell(cell) for cell in row] for row in cells]


def _spell(cell: object) -> str:
    """A cell as text that reads back as exactly its value."""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.234 could be thousands
    if isinstance(cell, datetime):  # times that were filled down drift by milliseconds
        nearest = (min(cell, datetime(9999, 12, 31)) + timedelta(milliseconds=500)).replace(microsecond=0)
        return str(nearest if abs(nearest - cell) < timedelta(milliseconds=10) else cell)
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return cell.isoformat() if isinstance(cell, date | time) else " ".join(str(cell).split())
