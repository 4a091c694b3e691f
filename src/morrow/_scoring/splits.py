"""Where the published protocols cut a table into training, validation and test rows."""

from typing import NamedTuple

import numpy as np

from morrow._core.errors import MorrowError, unknown
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow._scoring.validation import Validation

_VALIDATION_WINDOWS = 12_000
_FEWEST_ORIGINS = 48


class Borders(NamedTuple):
    """The row at which each part ends, for each item."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def borders(panel: Panel, split: str, protocol: str = "tslib", train_ratio: float | None = None) -> Borders:
    """The "ett" split is 12, 4 and 4 months of 30 days; "ratio" is 7:1:2, which the protocols round apart.

    `train_ratio` is TFB's share of training rows among those before the test.
    """
    rows = panel.lengths
    if split == "ett":
        month = np.full_like(rows, 30 * panel.calendar.steps_per_day)
        if rows.min() < 20 * month[0]:
            raise MorrowError(
                f"The ett split takes {20 * month[0]:,} rows, and there are {rows.min():,}. Use split ratio."
            )
        cut = Borders(12 * month, 16 * month, 20 * month)
    elif split != "ratio":
        raise unknown("split", split, ("ratio", "ett"))
    elif protocol == "tslib":
        cut = Borders(_share(rows, 0.7), rows - _share(rows, 0.2), rows)
    else:
        cut = Borders(_share(_share(rows, 0.8), 0.875), _share(rows, 0.8), rows)
    return cut._replace(train=_share(cut.validation, train_ratio)) if train_ratio else cut


def _share(rows: np.ndarray, fraction: float) -> np.ndarray:
    return (rows * fraction).astype(np.int64)


def validation_after(panel: Panel, train: np.ndarray, horizon: int) -> Validation | None:
    """Windows over the rows of `panel` that follow each item's first `train`: a fixed sample, if many."""
    counts = np.maximum(panel.lengths - train - horizon + 1, panel.lengths > train)
    total, most = int(counts.sum()), max(_FEWEST_ORIGINS, _VALIDATION_WINDOWS // panel.channels)
    chosen = np.sort(np.random.default_rng(0).choice(total, min(total, most), replace=False))
    item = np.searchsorted(np.cumsum(counts), chosen, side="right")
    windows = Windows.at(panel, item, train[item] + chosen - (np.cumsum(counts) - counts)[item])
    return Validation.of(windows[windows.age() > 0], horizon)
