"""Which columns tell one series from another."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from morrow._io.tables import words
from morrow._io.tables.columns import ColumnReader

_LAYOUT_IDS = ("unique_id", "item_id")  # Nixtla's and AutoGluon's
_MAX_SUCCESSIVE = 20  # more runs than this are the days or weeks of one series
_MAX_CANDIDATES = 12
# Rows that repeat within a series are rare accidents, such as the hour of a clock change.
_ACCIDENTS = 0.02


def numbered(ranks: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """[rows]: one rank for each combination of several `ranks` [rows]."""
    joint = np.zeros(rows, np.int64)
    for depth, rank in enumerate(ranks):
        joint = pd.factorize(joint * (rank.max() + 1) + rank, sort=True)[0] if depth else rank
    return joint


def ranked(times: pd.Series | pd.Index) -> np.ndarray:
    """[rows]: the place of each time among the distinct ones."""
    instants = pd.DatetimeIndex(times).asi8 if times.dtype.kind == "M" else np.asarray(times)
    if np.all(instants[1:] > instants[:-1]):
        return np.arange(len(instants))
    elapsed = instants - instants.min()
    some = np.concatenate([elapsed[:1000], elapsed[:: 1 + len(elapsed) // 1000]])
    steps, rest = np.divmod(elapsed, max(1, np.gcd.reduce(some)))
    if not rest.any() and 0 <= steps.min() <= steps.max() < 4 * len(steps):
        return (np.cumsum(np.bincount(steps) > 0) - 1)[steps]  # much quicker than sorting or hashing
    return np.unique(instants, return_inverse=True)[1]


def is_called_id(name: str) -> bool:
    parts = words.words(name)
    return words.is_called(name, words.ID) or (len(parts) > 1 and parts[-1] in words.ID_ENDING)


class IdSearch:
    """Looks among the columns `free` for the fewest that leave one row per series and time."""

    def __init__(self, columns: ColumnReader, times: pd.Series, free: list[str]) -> None:
        self._columns, self._free, self._rows = columns, free, len(times)
        self._times = ranked(times)
        self._steps = int(self._times.max()) + 1
        self._key_counts = {frozenset[str](): self._steps}

    def ids(self, merging: bool) -> tuple[str, ...]:
        """With `merging`, rows may share a time, so a column needs more to be believed."""
        layout = [name for name in _LAYOUT_IDS if name in self._free][:1]
        if layout and merging:
            return tuple(layout)
        found = layout if self._separates(layout) else self._fewest()
        if found != layout and not (self._separates(found) and self._is_plausible(found)):
            return ()
        if merging:
            return tuple(found) if 3 * self._count(found) <= self._rows else ()
        # A series may be too short to matter above, or overlap no other, so a column's name is believed.
        for name in filter(is_called_id, self._free):
            if self._keys(found) < self._rows:
                wanted = (
                    self._keys([*found, name]) > self._keys(found) and 2 * self._count([name]) <= self._rows
                )
            else:
                wanted = not found and words.is_called(name, words.ID) and self._are_unbroken([name])
            found = [*found, name] if wanted else found
        return tuple(name for name in self._free if name in found)

    def lattice(self) -> tuple[str, str] | None:
        """Latitude and longitude, if they tell the series apart."""
        pair = [name for called in (words.LATITUDE, words.LONGITUDE) for name in self._called(called)[:1]]
        if len(pair) < 2 or self._separates([]) or not self._separates(pair):
            return None
        return (pair[0], pair[1]) if 2 * self._count(pair) <= self._rows else None

    def successive(self) -> list[str]:
        """The columns of labels that could name series that follow one another without overlapping."""
        labels = [name for name in self._free[:_MAX_CANDIDATES] if self._columns.is_label(name)]
        few = [name for name in labels if 1 < self._count([name]) <= _MAX_SUCCESSIVE]
        named = [name for name in few if "" not in self._columns.ranked(name)[1]]  # and no mere remark
        return [name for name in named if self._are_unbroken([name])]

    def likeliest(self) -> list[str]:
        """For a message: the columns that come nearest to telling the series apart."""
        return self._fewest()

    def _called(self, vocabulary: frozenset[str]) -> list[str]:
        return [name for name in self._free if words.is_called(name, vocabulary)]

    def _fewest(self) -> list[str]:
        free = [name for name in self._free if not words.is_called(name, words.PLACE)]
        labels = [name for name in free if is_called_id(name) or self._columns.is_label(name)]
        labels.sort(key=lambda name: not is_called_id(name))
        chosen = self._fewest_of(labels)
        if self._separates(chosen):
            return chosen
        # Measurements also differ from row to row, but they take more values than there are series.
        numbers = [name for name in free if name not in labels]
        few = [name for name in numbers[:_MAX_CANDIDATES] if self._count([name]) <= self._crowd]
        return self._fewest_of(labels + few[: len(numbers) - 1]) or chosen

    def _fewest_of(self, names: list[str]) -> list[str]:
        names = [name for name in names[:_MAX_CANDIDATES] if self._count([name]) < self._rows]
        for name in names:
            if self._separates([name]) and self._is_plausible([name]):
                return [name]
        chosen: list[str] = []
        for name in sorted(names, key=lambda name: self._count([name]) > 3 * self._crowd):
            if not self._separates(chosen) and self._keys([*chosen, name]) > self._keys(chosen):
                chosen.append(name)
        for name in reversed(list(chosen)):
            if self._keys(others := [other for other in chosen if other != name]) == self._keys(chosen):
                chosen = others
        return chosen

    def _is_plausible(self, names: list[str]) -> bool:
        """Series are named as such, or run side by side, or at least run without breaks."""
        count = self._count(names)
        if all(map(is_called_id, names)):
            return count < self._rows or self._steps == 1
        side_by_side = count < self._rows and count <= 3 * self._crowd and self._rows >= 1.2 * self._steps
        return side_by_side or self._are_unbroken(names)

    def _are_unbroken(self, names: list[str]) -> bool:
        """Whether series mostly have a row at each of the table's times, from their first to their last."""
        spans = pd.Series(self._times).groupby(self._series(names)).agg(["min", "max"])
        return (
            len(spans) <= max(1, self._rows // 2)
            and (spans["max"] - spans["min"] + 1).sum() <= 1.1 * self._rows
        )

    def _separates(self, names: list[str]) -> bool:
        return self._keys(names) >= self._rows - int(_ACCIDENTS * self._rows)

    def _series(self, names: list[str]) -> np.ndarray:
        return numbered((self._columns.ranked(name)[0] for name in names), self._rows)

    def _count(self, names: list[str]) -> int:
        return int(self._series(names).max()) + 1

    def _keys(self, names: list[str]) -> int:
        """How many distinct pairs of series and time there are."""
        if (key := frozenset(names)) not in self._key_counts:
            self._key_counts[key] = self._count_keys(names)
        return self._key_counts[key]

    def _count_keys(self, names: list[str]) -> int:
        keys = self._series(names) * self._steps + self._times
        if keys.max() > 20 * self._rows:
            return len(pd.unique(keys))
        seen = np.zeros(keys.max() + 1, bool)
        seen[keys] = True
        return int(np.count_nonzero(seen))

    @cached_property
    def _crowd(self) -> int:
        """The most rows that share a time."""
        return int(np.bincount(self._times).max())
