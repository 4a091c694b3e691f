"""Putting rows in order: one per series and step."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.calendar_anchors import Placement, place
from morrow._core.calendar_inference import check_span
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._io.tables.ids import ranked
from morrow._io.tables.roles import Roles
from morrow._io.tables.words import listed
from morrow._io.tables.zones import doubled_by_clock_change, skipped_by_clock_change


@dataclass(frozen=True)
class Keyed:
    """A frame with each row's series, numbered from 0, and its time, which is also the column `time`.

    The rest of this module needs the rows `sorted`.
    """

    frame: pd.DataFrame
    series: np.ndarray
    times: pd.Index
    time: str

    def sorted(self, ids: tuple[str, ...] = ()) -> "Keyed":
        """In the order of series and time."""
        onward = np.diff(self.series)
        if np.all((onward > 0) | ((onward == 0) & (np.diff(self.instants) >= 0))):
            return self
        order = np.argsort(self.series * len(self.series) + ranked(self.times), kind="stable")
        series = self.series[order]
        heads = order[np.searchsorted(series, np.arange(series[-1] + 1))]
        columns = {  # repeating each id is much quicker than gathering text from all over the table
            name: column.array.take(heads).take(series) if name in ids else column.array.take(order)
            for name, column in self.frame.items()
        }
        times = pd.Index(columns[self.time], copy=False)
        return Keyed(pd.DataFrame(columns, copy=False), series, times, self.time)

    def take(self, rows: np.ndarray) -> "Keyed":
        frame = self.frame.take(rows).reset_index(drop=True)
        return Keyed(frame, self.series[rows], self.times[rows], self.time)

    @property
    def instants(self) -> np.ndarray:
        times = self.times
        return times.asi8 if isinstance(times, pd.DatetimeIndex) else times.to_numpy()

    @property
    def repeats(self) -> np.ndarray:
        """[rows]: whether a row has the series and time of the one before."""
        return np.concatenate([[False], (np.diff(self.series) == 0) & (np.diff(self.instants) == 0)])

    @property
    def bounds(self) -> np.ndarray:
        """[series + 1]: the row at which each begins, and the number of rows."""
        return np.searchsorted(self.series, np.arange(self.series[-1] + 2))


def merged(rows: Keyed, how: str, roles: Roles) -> Keyed:
    """One row for each run that shares a series and a time. Only targets are summed."""
    repeats = rows.repeats
    if not repeats.any():
        return rows
    groups, heads = rows.frame.groupby(np.cumsum(~repeats), sort=False), rows.take(np.flatnonzero(~repeats))
    columns = {}
    for name, column in heads.frame.items():
        if name in (roles.time, *roles.ids):
            columns[name] = column.array
        elif column.dtype.kind not in "iuf" or name in roles.static:
            columns[name] = groups[name].agg("max" if column.dtype.kind == "b" else "first").array
        elif name in roles.known + roles.past and how not in ("first", "last"):
            columns[name] = groups[name].mean().array
        else:
            columns[name] = (groups[name].sum(min_count=1) if how == "sum" else groups[name].agg(how)).array
    return replace(heads, frame=pd.DataFrame(columns))


def without_repeats(rows: Keyed, roles: Roles, suspects: Callable[[], list[str]], notes: list[Note]) -> Keyed:
    """Average an hour that a clock change doubled, drop exact copies, and refuse any other repeat."""
    repeats = np.flatnonzero(rows.repeats)
    if not len(repeats):
        return rows
    later, earlier = (rows.frame.take(at).reset_index(drop=True) for at in (repeats, repeats - 1))
    differs = ((later != earlier).fillna(True) & ~(later.isna() & earlier.isna())).any(axis=1).to_numpy(bool)
    times = rows.times[repeats[differs] if differs.any() else repeats]
    twice = isinstance(times, pd.DatetimeIndex) and times.tz is None and np.all(np.diff(repeats[differs]) > 1)
    copies = int(np.sum(~differs))
    if twice and rows.times.hour.nunique() > 1 and doubled_by_clock_change(times.unique()):
        text = f"A clock change doubles the hour of {times[0]}; its two values are averaged."
        notes.append(Note(text, "timezone"))
        copies = int(np.sum(~rows.times[repeats].floor("D").isin(times.floor("D"))))
    elif differs.any():
        raise _repeat_error(rows, repeats[differs][0], roles, suspects())
    if copies:
        notes.append(
            Note(f"{copies} row(s) repeat another exactly, and count once.", "aggregate", warning=True)
        )
    rows = rows.take(np.delete(np.arange(len(rows.series)), repeats[~differs]))
    return merged(rows, "mean", roles)


def _repeat_error(rows: Keyed, row: int, roles: Roles, suspects: list[str]) -> MorrowError:
    whose = "".join(f" for {name} {rows.frame[name].iloc[[row]].item()!r}" for name in roles.ids)
    ids = (
        f"If {listed(suspects)} tells the series apart" if suspects else "If a column tells the series apart"
    )
    flag = f"--id {','.join(suspects)}" if suspects else "--id"
    return MorrowError(
        f"The time {rows.times[row]} is repeated{whose}, with different values. {ids}, give it as id "
        f"({flag}). To merge such rows, give aggregate='sum' or 'mean' (--aggregate), "
        "with freq if they are uneven."
    )


def note_skipped_hour(rows: Keyed, calendar: Calendar, notes: list[Note]) -> None:
    if calendar.steps_per_day > 1 and rows.times.tz is None:
        first = rows.times[: np.searchsorted(rows.series, 1)]
        if skipped := skipped_by_clock_change(first.to_numpy()):
            notes.append(
                Note(f"A clock change skips the hour of {skipped}; it counts as missing.", "timezone")
            )


def _placed(rows: Keyed, calendar: Calendar) -> Placement:
    return place(calendar, calendar.clock.read(rows.times), rows.bounds)


def check_steps(rows: Keyed, calendar: Calendar) -> None:
    if (share := _placed(rows, calendar).on_calendar.mean()) < 0.75:
        raise MorrowError(
            f"Only {share:.0%} of the rows come {calendar.describe()}. To merge rows into such steps, "
            "give aggregate='sum' or 'mean' (--aggregate); or leave freq out."
        )


def with_zeros(rows: Keyed, calendar: Calendar, roles: Roles, notes: list[Note]) -> Keyed:
    """Add a row of zeros for each absent step, from a series' first row to the table's last value."""
    firsts, placed = rows.bounds[:-1], _placed(rows, calendar)
    observed = rows.frame[list(roles.targets)].notna().any(axis=1).to_numpy()
    starts, end = placed.ticks[firsts], placed.ticks[observed].max()
    check_span(calendar, starts, np.maximum(starts, end), len(observed))
    lengths = np.maximum(end - starts + 1, 0)
    origins = np.cumsum(lengths) - lengths - starts  # a series' tick t is slot origin + t
    absent = np.ones(lengths.sum(), bool)
    absent[(origins[rows.series] + placed.ticks)[placed.ticks <= end]] = False
    series = np.repeat(np.arange(len(firsts)), lengths)[absent]
    ticks = np.flatnonzero(absent) - origins[series]
    parts = []
    for which, own in enumerate(placed.calendars):
        chosen = np.flatnonzero(placed.which[series] == which)
        times = own.times(ticks[chosen])
        real = own.floor(times) == ticks[chosen]  # not in an hour that the clocks skip
        parts.append(pd.Series(times[real].astype(rows.times.dtype), index=series[chosen[real]]))
    times = pd.concat(parts)
    if times.empty:
        return rows
    added = rows.frame[[*roles.ids, *roles.static]].take(firsts[times.index]).reset_index(drop=True)
    added = added.assign(**{roles.time: times.array}, **dict.fromkeys(roles.targets, np.int8(0)))
    notes.append(Note(f"{len(added):,} absent row(s) are zero.", "missing"))
    truths = {
        name: "boolean" for name, column in rows.frame.items() if column.dtype == "bool" and name not in added
    }
    frame = pd.concat([rows.frame.astype(truths), added], ignore_index=True)
    series = np.concatenate([rows.series, times.index])
    return Keyed(frame, series, pd.Index(frame[rows.time]), rows.time).sorted()
