"""Writing a table that arrives in pieces, so that it is never held whole."""

import gzip
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from morrow._core.errors import MorrowError
from morrow._core.files import atomic, check_writable

Pieces = Iterable[pd.DataFrame]
SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL_LENGTH = 1_048_576, 16_384, 32_767


def check_table_path(path: str | os.PathLike[str] | None) -> None:
    """Refuse a destination that cannot take a table, before any work is spent."""
    if path is not None:
        _writer(path)
        check_writable(path)


def write_table(pieces: Pieces, path: str | os.PathLike[str] | None) -> None:
    """Write frames with the same columns as one table. With no `path`, CSV goes to standard output."""
    if path is None:
        _stream_csv(pieces, sys.stdout)
        return
    write = _writer(path)
    with atomic(path) as draft:
        write(pieces, draft)


def _writer(path: str | os.PathLike[str]) -> Callable[[Pieces, Path], None]:
    writers = {".csv": _csv, ".csv.gz": _csv, ".parquet": _parquet, ".json": _json, ".xlsx": _workbook}
    for ending, write in writers.items():
        if Path(path).name.lower().endswith(ending):
            return write
    raise MorrowError(f"Cannot write a table to {path}. End its name in one of: {', '.join(writers)}.")


def _csv(pieces: Pieces, path: Path) -> None:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        _stream_csv(pieces, file)


def _stream_csv(pieces: Pieces, file: TextIO) -> None:
    for count, piece in enumerate(pieces):
        piece.to_csv(file, index=False, header=count == 0, lineterminator="\n")


def _parquet(pieces: Pieces, path: Path) -> None:
    tables = (pa.Table.from_pandas(piece, preserve_index=False) for piece in pieces)
    first = next(tables, pa.table({}))
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


def _json(pieces: Pieces, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        opening = "["
        for piece in pieces:
            names = [str(name) for name in piece.columns]
            for row in _rows(piece):
                record = dict(zip(names, row, strict=True))
                file.write(f"{opening}\n{json.dumps(record, ensure_ascii=False, default=_iso)}")
                opening = ","
        file.write("[]\n" if opening == "[" else "\n]\n")


def _iso(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _rows(piece: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    """Rows of Python's own values, with None for what is missing or infinite."""
    columns = []
    for _, column in piece.items():
        if column.dtype == np.float32:  # so that 0.1 is not written 0.10000000149
            column = column.astype(str).astype(float)
        cells = column.astype(object).where(column.notna(), None).tolist()
        columns.append([None if isinstance(cell, float) and math.isinf(cell) else cell for cell in cells])
    return zip(*columns, strict=True)


def _workbook(pieces: Pieces, path: Path) -> None:
    import xlsxwriter

    book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent})
    sheet, line = book.add_worksheet(), 0
    sheet.freeze_panes(1, 0)
    day, instant = (book.add_format({"num_format": form}) for form in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"))
    try:
        for piece in pieces:
            _check_fits(line + len(piece) + (line == 0), piece)
            sheet.set_column(0, piece.shape[1] - 1, 19)
            styles = [day if _is_whole_days(column) else instant for _, column in piece.items()]
            for row in [*([] if line else [tuple(map(str, piece.columns))]), *_rows(piece)]:
                for at, cell in enumerate(row):
                    if isinstance(cell, datetime) and cell.tzinfo is None and cell >= datetime(1900, 3, 1):
                        sheet.write_datetime(line, at, cell, styles[at])
                    elif isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 1e15):
                        sheet.write(line, at, cell)
                    elif cell is not None:  # also what Excel cannot hold: zones, old dates, long integers
                        sheet.write_string(line, at, _iso(cell))
                line += 1
    finally:
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError, which `atomic` explains


def _is_whole_days(column: pd.Series) -> bool:
    return column.dtype.kind == "M" and bool((column.dt.normalize() == column).all())


def _check_fits(rows: int, piece: pd.DataFrame) -> None:
    texts = (column.astype(str) for _, column in piece.items() if column.dtype.kind == "O")
    too_long = any(column.str.len().max() > SHEET_CELL_LENGTH for column in texts)
    if rows > SHEET_ROWS or piece.shape[1] > SHEET_COLUMNS or too_long:
        raise MorrowError(
            f"A sheet holds at most {SHEET_ROWS:,} rows, {SHEET_COLUMNS:,} columns and "
            f"{SHEET_CELL_LENGTH:,} characters a cell, and this table is larger. Write .csv or .parquet."
        )
