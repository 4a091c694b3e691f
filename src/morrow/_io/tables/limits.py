"""The sizes past which a table is refused before memory is spent on it. docs/files.md lists them."""

from morrow._core.errors import MorrowError

MAX_COLUMNS = 50_000
MAX_CELL_LENGTH = 100_000
MAX_BYTES = 8 << 30
MAX_SHEET_CELLS = 50_000_000
# Real tables pack to between a half and a fiftieth of their size. A file built to exhaust memory does better.
MAX_PACKING = 200
ANY_PACKING_BYTES = 128 << 20


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise MorrowError(
            f"The table has {count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Save it with one row per series and time."
        )


def check_cell_length(length: int) -> None:
    if length > MAX_CELL_LENGTH:
        raise MorrowError(
            f"A cell is longer than the limit of {MAX_CELL_LENGTH:,} characters. "
            "Look for a quote that is never closed, or remove the long text."
        )


def check_unpacked(size: int, packed: int) -> None:
    limit = min(MAX_BYTES, max(ANY_PACKING_BYTES, MAX_PACKING * packed))
    if size > limit:
        raise MorrowError(
            f"The unpacked size passes the limit of {limit >> 20:,} MiB for a file like this. "
            "If it really is a table, unpack it first, or split it into a folder of Parquet files."
        )
