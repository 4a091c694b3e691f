"""Where a panel's gaps are, and copies of them laid over observed values to learn from."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from morrow._core.panel import Panel
from morrow._core.windows import Windows

_TRIES = 12
_FOLDS = 6
_BLOCKS = 30


@dataclass(frozen=True, eq=False)
class Holes:
    """Values to fill, each with the gap that it lies in. Every array is [n].

    Attributes:
        row: The value's row within its item.
        before, after: The steps from it to the nearest row on each side that is not in the gap.
        bounded: [n, 2]; whether a value stands there, and not the end of the series.
        real_row: The row of the real hole that this one copies, which shows what else goes missing with it.
    """

    item: np.ndarray
    channel: np.ndarray
    row: np.ndarray
    before: np.ndarray
    after: np.ndarray
    bounded: np.ndarray
    real_row: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return replace(self, **{entry.name: getattr(self, entry.name)[index] for entry in fields(self)})

    @classmethod
    def of(cls, panel: Panel) -> Self:
        """Every missing value in the history of a series that has any value."""
        item = np.repeat(np.arange(panel.items), np.diff(panel.offsets))
        row = np.arange(len(item)) - panel.offsets[item]
        wanted = (row < panel.lengths[item])[:, None] & (panel.first_observed < panel.lengths[:, None])[item]
        channel, stored = np.nonzero((np.isnan(panel.targets).reshape(len(row), -1) & wanted).T)
        item, row = item[stored], row[stored]
        opens = (np.diff(stored, prepend=-1) != 1) | (np.diff(channel, prepend=-1) != 0) | (row == 0)
        gap, firsts = np.cumsum(opens) - 1, np.flatnonzero(opens)
        before = np.arange(len(row)) - firsts[gap] + 1
        after = np.diff(firsts, append=len(row))[gap] + 1 - before
        bounded = np.stack([row >= before, row + after < panel.lengths[item]], axis=1)
        return cls(item, channel, row, before, after, bounded, row)

    def copies(self, panel: Panel, rng: np.random.Generator, size: int, held_out: bool) -> Self:
        """Some of these holes, each moved onto an observed value of its own series where one is found.

        Every sixth block of time is held out, so that validation is not on the values that were learned.
        """
        holes = self[rng.integers(len(self), size=size)]
        item, channel = holes.item[:, None], holes.channel[:, None]
        rows = rng.integers(panel.lengths[item], size=(size, _TRIES * (_FOLDS if held_out else 1)))
        fold = rows * _BLOCKS // panel.lengths[item] % _FOLDS
        suits = np.isfinite(values_at(panel, item, channel, rows)) & ((fold == _FOLDS // 2) == held_out)
        return replace(holes, row=rows[np.arange(size), suits.argmax(axis=1)])


def values_at(panel: Panel, item: np.ndarray, channel: np.ndarray, row: np.ndarray) -> np.ndarray:
    """The targets at indices that broadcast together; NaN outside an item's history."""
    inside = (row >= 0) & (row < panel.lengths[item])
    stored = (panel.offsets[item] + row * inside) * panel.channels + channel
    return np.where(inside, panel.targets.reshape(-1).take(stored, mode="clip"), np.nan)


def aligned(panel: Panel, series: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """[series, lags]: the values so many ticks before the last of these series ends."""
    item, channel = np.divmod(series, panel.channels)
    return Windows(panel, item, panel.ends[item].max() - panel.starts[item], channel).lagged(lags)
