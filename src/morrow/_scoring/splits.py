"""Where the published protocols cut a table into training, validation and test rows."""

from typing import NamedTuple

from morrow._core.errors import MorrowError, unknown
from morrow._core.panel import Panel

SPLITS = ("ratio", "ett")


class Borders(NamedTuple):
    """The row at which each part ends."""

    train: int
    validation: int
    test: int


def borders(panel: Panel, split: str, protocol: str = "tslib", train_ratio: float | None = None) -> Borders:
    """ "ett" is 12, 4 and 4 months of 30 days. "ratio" is 7:1:2, which the two protocols round differently.

    `train_ratio` is TFB's share of training rows among those before the test.
    """
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    rows = int(panel.lengths.min())
    if split == "ett":
        month = 30 * panel.calendar.steps_per_day
        if rows < 20 * month:
            raise MorrowError(
                f"The ett split takes {20 * month:,} rows, and there are {rows:,}. Use the ratio split."
            )
        cut = Borders(12 * month, 16 * month, 20 * month)
    elif protocol == "tslib":
        cut = Borders(int(rows * 0.7), rows - int(rows * 0.2), rows)
    else:
        cut = Borders(int(int(rows * 0.8) * 0.875), int(rows * 0.8), rows)
    return cut._replace(train=int(cut.validation * train_ratio)) if train_ratio else cut
