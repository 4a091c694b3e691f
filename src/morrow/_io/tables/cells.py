"""What a single cell or row of text looks like."""

from collections.abc import Sequence
from enum import Enum
from functools import lru_cache

from morrow._io.tables.numbers import is_missing, is_quantity
from morrow._io.tables.times.stamps import is_stamp, time_of_day

Row = Sequence[str]
JUDGED_COLUMNS = 40  # a wider row is judged by its start


class Kind(Enum):
    EMPTY, TEXT, NUMBER, DATE = range(4)


@lru_cache(maxsize=1 << 14)
def kind(cell: str) -> Kind:
    if is_missing(cell):
        return Kind.EMPTY
    if len(cell) < 40 and (is_quantity(cell) or (":" in cell and time_of_day(cell) is not None)):
        return Kind.NUMBER
    return Kind.DATE if is_stamp(cell) else Kind.TEXT


def kinds(row: Row) -> list[Kind]:
    return [] if is_comment(row) else [kind(cell) for cell in row[:JUDGED_COLUMNS]]


def filled(row: Row) -> int:
    return sum(map(bool, row[:JUDGED_COLUMNS]))


def is_comment(row: Row) -> bool:
    return bool(row) and (row[0].startswith(("# ", "##", "//")) or (row[0][:1] == "#" and len(row) == 1))


def fits(row: Row, at: int, wanted: Kind) -> bool:
    return at < len(row) and kind(row[at]) is wanted and not is_comment(row)
