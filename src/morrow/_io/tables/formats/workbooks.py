"""Excel and OpenDocument sheets to a frame of text cells."""

import io
import re
import zipfile
from datetime import date, datetime, time, timedelta

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from morrow._core.errors import MorrowError, unknown
from morrow._core.notes import Note
from morrow._io.options import ReadOptions
from morrow._io.tables.cells import Kind, Row, kind
from morrow._io.tables.formats.body import cut_body, pad
from morrow._io.tables.formats.header import HEAD_ROWS, find_layout
from morrow._io.tables.limits import MAX_SHEET_CELLS
from morrow._io.tables.words import plain


def read_workbook(content: bytes, options: ReadOptions, notes: list[Note]) -> pd.DataFrame:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        name, rows = _sheet(book, options.sheet)
    except BaseException as error:  # a panic of the Rust library is not an Exception
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        raise MorrowError(f"The workbook is damaged or locked ({error}). Save it again.") from None
    if options.sheet is None and len(book.sheet_names) > 1:
        notes.append(Note(f"The sheet {name!r} is read, of {', '.join(book.sheet_names)}.", "sheet"))
    layout = find_layout(rows[:HEAD_ROWS], options, notes)
    return cut_body(pad(rows[layout.start :]), layout, notes)


def check_extent(archive: zipfile.ZipFile) -> None:
    """A sheet is loaded as a full rectangle, so one value in its far corner would take all memory."""
    for member in archive.namelist():
        if member.startswith("xl/worksheets/") and member.endswith(".xml"):
            places = re.findall(
                rb'<(?:\w+:)?c [^>]*?r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>', archive.read(member)
            )
            letters = max({column for column, _ in places}, key=lambda name: (len(name), name), default=b"")
            width = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
            height = max((int(row) for _, row in places), default=0)
            if width * height > MAX_SHEET_CELLS:
                raise MorrowError(
                    f"A sheet reaches column {letters.decode()} and row {height:,}; the limit is "
                    f"{MAX_SHEET_CELLS:,} cells. Delete stray cells far from the table, or save it as CSV."
                )


def _sheet(book: CalamineWorkbook, wanted: str | int | None) -> tuple[str, list[Row]]:
    """The sheet that was asked for, or else the first that holds a table rather than notes."""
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
    best: tuple[int, str, list[Row]] = (-1, "", [])
    for sheet in book.sheets_metadata:
        if sheet.visible == SheetVisibleEnum.Visible:
            rows = _rows(book, sheet.name)
            values = sum(kind(cell) in (Kind.NUMBER, Kind.DATE) for row in rows[:100] for cell in row[:40])
            if values >= 20:
                return sheet.name, rows
            best = max(best, (values, sheet.name, rows), key=lambda candidate: candidate[0])
    return best[1:]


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
