"""The one container: regular blocks of time × site × variable, stored end to end."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from morrow._core.arrays import Array
from morrow._core.calendar import Calendar
from morrow._core.schema import Schema

_BLOCK = 1 << 21  # values per pass, so that a memory-mapped panel is never held whole


@dataclass(frozen=True, kw_only=True, eq=False)
class Panel:
    """Items on one calendar. NaN means missing.

    A long table is many items of one site, a wide table is one item of many variables, and a grid is one
    item of height × width sites, in row-major order. A *channel* is `site * variables + variable`, and a
    *series* is one channel of one item.

    Item i owns rows `offsets[i]:offsets[i + 1]`, and its first row is at the calendar's tick `starts[i]`.
    Its first `lengths[i]` rows are history. Of any later rows, only the known covariates can be read.

    Attributes:
        targets: [rows, sites, variables], float32 or float64.
        known, past: [rows, sites or 1, covariates], in the schema's order.
        static: [items, sites or 1, covariates].
        grid: (height, width), for a grid.
        negative_before: [items, channels]; whether rows that were cut from the front went below zero.
        erratic: [series]; those that are forecast, but neither learned from nor validated on.
        muted: The name of a covariate that windows read as missing throughout.
        precut: Whether each item is one ready-cut example, whose only horizon is its last rows.
    """

    schema: Schema
    calendar: Calendar
    targets: Array
    known: Array
    past: Array
    static: Array
    offsets: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    grid: tuple[int, int] | None = None
    negative_before: np.ndarray | None = None
    erratic: np.ndarray | None = None
    muted: str | None = None
    precut: bool = False

    def __post_init__(self) -> None:
        rows, schema = int(self.offsets[-1]), self.schema
        sites = self.grid[0] * self.grid[1] if self.grid else 1
        covariates = [(self.known, rows, schema.known), (self.past, rows, schema.past)]
        consistent = (
            self.targets.shape == (rows, sites, len(schema.targets))
            and len(self.starts) == len(self.lengths) == len(self.offsets) - 1
            and self.offsets[0] == 0
            and np.all((self.lengths >= 0) & (self.lengths <= np.diff(self.offsets)))
            and all(
                array.shape in {(count, 1, len(names)), (count, sites, len(names))}
                for array, count, names in [*covariates, (self.static, self.items, schema.static)]
            )
        )
        if not consistent:
            raise ValueError("the panel's arrays disagree with its schema or its offsets")

    @property
    def items(self) -> int:
        return len(self.lengths)

    @property
    def variables(self) -> int:
        return len(self.schema.targets)

    @property
    def channels(self) -> int:
        return int(self.targets.shape[1]) * self.variables

    @property
    def ends(self) -> np.ndarray:
        """[items]: the tick that follows each item's history."""
        return self.starts + self.lengths

    @property
    def typical_length(self) -> int:
        """The length of the item that a typical row belongs to."""
        return int((self.lengths.astype(float) ** 2).sum() / max(self.lengths.sum(), 1))

    def until(self, lengths: np.ndarray) -> "Panel":
        """The panel as it was when each item had only `lengths` [items] rows. Nothing is copied."""
        return replace(self, lengths=np.clip(lengths, 0, self.lengths))

    def tail(self, steps: int | np.ndarray) -> "Panel":
        """A copy of each item's last `steps` rows of history, and of the rows that follow them."""
        dropped = np.maximum(self.lengths - steps, 0)
        kept = np.diff(self.offsets) - dropped
        offsets = np.concatenate([[0], np.cumsum(kept)])
        spans = list(zip((self.offsets[:-1] + dropped).tolist(), self.offsets[1:].tolist(), strict=True))
        targets, known, past = (
            np.concatenate([array[start:stop] for start, stop in spans])
            for array in map(np.asarray, (self.targets, self.known, self.past))
        )
        return replace(
            self,
            targets=targets,
            known=known,
            past=past,
            offsets=offsets,
            starts=self.starts + dropped,
            lengths=self.lengths - dropped,
            negative_before=self.first_negative < dropped[:, None],
        )

    @cached_property
    def first_observed(self) -> np.ndarray:
        """[items, channels]: the row of each series' first value; past its history if it has none."""
        return self._first_row(np.isfinite)

    @cached_property
    def first_negative(self) -> np.ndarray:
        """[items, channels]: the row of each series' first value below zero; past its history if none."""
        first = self._first_row(np.less, 0)
        return first if self.negative_before is None else np.where(self.negative_before, -1, first)

    def _first_row(self, test: np.ufunc, *operands: float) -> np.ndarray:
        first = np.full((self.items, self.channels), np.iinfo(np.int64).max)
        for start, block in self._blocks():
            hit = test(block, *operands)
            rises = hit.copy()  # only the first of a run of hits can be a first, which leaves few
            rises[1:] &= ~hit[:-1]
            low, high = np.searchsorted(self.offsets, [start, start + len(block)])
            borders = self.offsets[low:high] - start
            rises[borders] = hit[borders]
            row, channel = np.divmod(np.flatnonzero(rises), self.channels)
            item = np.searchsorted(self.offsets, row + start, side="right") - 1
            np.minimum.at(first, (item, channel), row + start - self.offsets[item])
        return first

    def _blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        step = max(1, _BLOCK // self.channels)
        for start in range(0, len(self.targets), step):
            yield start, np.asarray(self.targets[start : start + step]).reshape(-1, self.channels)
