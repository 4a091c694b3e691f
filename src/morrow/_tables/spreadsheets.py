"""Delimited text and workbooks: cutting them into cells of text, among which `outline` finds the table."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from morrow._core.messages import MorrowError, Note, unknown
from morrow._core.options import ReadOptions
from morrow._tables.escaping import unescape, unescape_table
from morrow._tables.outline import (
    HEAD_ROWS,
    MAX_CELL_LENGTH,
    HeadedOptions,
    Kind,
    RawTable,
    Row,
    check_cell_length,
    check_columns,
    cut_body,
    find_outline,
    is_timeline,
    kind,
    kinds,
    pad,
)
from morrow._tables.words import plain

_HEAD_BYTES = 8 << 20
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_FILLED_CELL = re.compile(rb'(<(?:\w+:)?c [^>]*?r=")([A-Z]{1,3})(\d{1,9})("[^>]*(?<!/)>)')
_NUMERIC_TIME = re.compile(r"(1[89]|20)\d\d([01]\d([0-3]\d)?)?|1\d{9}")  # 2024, 20241231, Unix time
_PLAINLY_DATA = 10
_WIDEST_GAP = 100
_ANY_SHEET_CELLS = 1_000_000
MAX_SHEET_CELLS = 50_000_000


def to_utf8(content: bytes, encoding: str | None, notes: list[Note]) -> bytes:
    if encoding is None:
        # Digits drown the signs of any language, so no text is sampled: the first that fits wins.
        match = from_bytes(
            content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
        ).best()
        encoding = match.encoding if match else "UTF-8"
    if encoding == "cp1252":
        notes.append(Note("The text is read as cp1252.", "encoding"))
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError:
        raise MorrowError(
            f"The file is not {encoding} text, nor a table in a known format.",
            mend="Give its encoding (--encoding).",
            options=["encoding"],
        ) from None


def read_text(content: bytes, options: ReadOptions, notes: list[Note]) -> RawTable:
    """The table in UTF-8 `content`."""
    lines = content[:_HEAD_BYTES].splitlines(keepends=True)
    lines = lines[: min(HEAD_ROWS, max(1, len(lines) - (len(content) > _HEAD_BYTES)))]
    head = [line.decode(errors="ignore") for line in lines]
    separator = options.separator or _separator_of_header(head, options) or _separator(head)
    check_columns(max(line.count(separator) + 1 for line in head) if separator != " " else 0)
    # Line by line, so that a stray quote in a title cannot swallow the table.
    rows = [next(_parse([line], separator), []) for line in _with_whole_names(head)]
    rows = [list(map(unescape, row)) for row in rows]
    outline = find_outline(rows, options, notes)
    body = memoryview(content)[sum(map(len, lines[: outline.start])) :]
    # Arrow is many times as fast, but takes only tidy rows of one length.
    tidy = separator != " " and not outline.undated and not any(f'{separator} "' in line for line in head)
    quotes = content.count(b'"', len(content) - len(body)) if b'"' in content else 0
    cells = (
        _parse_tidy(body, separator, len(rows[outline.start]), quotes > 0)
        if tidy and quotes % 2 == 0
        else None
    )
    if cells is None:
        cells = pad(list(_parse(io.StringIO(str(body, "utf-8"), newline=""), separator)))
    if quotes:
        _check_quotes(cells, separator)
    if b"'" in content:
        cells = unescape_table(cells)
    return replace(cut_body(cells, outline, notes), separator=separator)


def _with_whole_names(head: list[str]) -> list[str]:
    """Join each quoted cell that runs over a few lines. Empty lines keep the count."""
    lines = list(head)
    for at, line in enumerate(lines):
        if line.count('"') % 2:
            closing = next((n for n in range(at + 1, min(at + 9, len(lines))) if lines[n].count('"') % 2), at)
            lines[at : closing + 1] = [
                " ".join(map(str.strip, lines[at : closing + 1])),
                *[""] * (closing - at),
            ]
    return lines


def _separator_of_header(head: list[str], options: ReadOptions) -> str | None:
    """The one that cuts a known name out of some line."""
    if not isinstance(options, HeadedOptions):
        return None
    for separator in "\t;|,":
        rows = [row for line in head for row in _parse([line], separator) if len(row) > 1]
        if options.header_among(rows) is not None:
            return separator
    return None


def _separator(head: list[str]) -> str:
    """The one that cuts out the most dates and numbers. Sniffers go by regularity, which titles upset."""
    lines = [line[:1000] for line in islice(head, 0, None, max(1, len(head) // 40))]

    def merit(separator: str) -> int:
        rows = [row[:40] for line in lines for row in _parse([line], separator) if len(row) > 1]
        worth = {Kind.DATE: 3, Kind.NUMBER: 1}
        return sum(
            worth.get(kind(cell), 0) - len(re.findall(r"\d[;|\t]\S", cell)) for row in rows for cell in row
        )

    merits = {
        separator: merit(separator) for separator in "\t;|," if any(separator in line for line in lines)
    }
    best = max(merits, key=merits.__getitem__, default=",")
    if 2 * merits.get(best, 0) > len(lines):
        return best
    # Below a header of one word, the space in "2024-01-31 08:00" parts nothing.
    lone = len(head) > 1 and len(head[0].split()) == 1 and kind(head[1].strip()) in (Kind.DATE, Kind.NUMBER)
    return " " if merit(" ") > merits.get(best, 0) and not lone else best


def _parse(lines: list[str] | io.StringIO, separator: str) -> Iterator[Row]:
    spaced = (re.sub(r"[ \t]+", " ", line).strip() for line in lines) if separator == " " else lines
    try:
        for row in csv.reader(spaced, delimiter=separator, skipinitialspace=separator != " "):
            if separator == " " and row[:1] == ["#"]:  # the mark of a comment is no column
                row[:2] = [" ".join(row[:2])]
            yield list(map(str.strip, row))
    except csv.Error as error:
        check_cell_length(MAX_CELL_LENGTH + ("field limit" in str(error)))
        raise MorrowError(f"The text cannot be read as a table: {error}. Save it again as CSV.") from None


def _parse_tidy(body: memoryview, separator: str, width: int, quoted: bool) -> pa.Table | None:
    names = [str(at) for at in range(width)]
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=names, block_size=max(1 << 22, 20_000 * width)),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None


def _check_quotes(cells: pa.Table, separator: str) -> None:
    """An unclosed quote turns the rows after it into one cell, and they would be lost."""
    for column in cells.columns:
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            rows = list(_parse(cell.splitlines()[1:], separator))
            if any(len(row) == cells.num_columns and Kind.DATE in map(kind, row) for row in rows):
                raise MorrowError(f"The quote before {cell[:40]!r} is never closed. Close or remove it.")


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
        outline = find_outline(rows[:HEAD_ROWS], options, notes)
        return replace(cut_body(pad(rows[outline.start :]), outline, notes), sheet=chosen)


@contextmanager
def naming_sheet(chosen: str | None) -> Iterator[None]:
    """Whatever is wrong with a sheet that the user did not choose, the choice may be the cause."""
    try:
        yield
    except MorrowError as error:
        if chosen is None:
            raise
        mend = f"{error.mend} The sheet {chosen!r} was read; sheet (--sheet) picks another.".lstrip()
        raise MorrowError(error.cause, mend=mend, options=[*error.options, "sheet"]) from error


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
    from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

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
