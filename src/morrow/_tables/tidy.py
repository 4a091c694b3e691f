"""Putting rows in order: one per series and step.

These rules serve a table that is held whole and, with a `Scope` and a `Tally`, each piece of a larger one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.calendar.inference import Placement, check_span, place
from morrow._core.calendar.periods import Periods
from morrow._core.messages import MorrowError, Note
from morrow._core.options import ReadOptions
from morrow._tables.columns import ranked
from morrow._tables.roles import Roles
from morrow._tables.timing import doubled_by_clock_change, skipped_by_clock_change
from morrow._tables.words import listed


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

    def observed(self, targets: tuple[str, ...]) -> np.ndarray:
        """[rows]: whether a row has a value of any of `targets`."""
        return self.frame[list(targets)].notna().any(axis=1).to_numpy()


@dataclass(frozen=True)
class Scope:
    """What some rows cannot tell about the table that they belong to.

    Attributes:
        periods: Those into which rows are merged, if that was asked for.
        zeros_until: The last tick at which an absent row is zero, if that was asked for.
        holds: [2, targets]; whether the rows hold each series' first and its last value.
    """

    periods: Periods | None
    zeros_until: int | None
    holds: np.ndarray


@dataclass
class Tally:
    """What was done to the rows, to be said once for a whole table."""

    copies: int = 0
    zeros: int = 0
    unfinished: set[int] = field(default_factory=set)
    lost: list[str] = field(default_factory=list)

    def notes(self, periods: Periods | None = None) -> list[Note]:
        notes = []
        if self.copies:
            text = f"{self.copies} row(s) repeat another exactly, and count once."
            notes.append(Note(text, "aggregate", warning=True))
        if self.zeros:
            notes.append(Note(f"{self.zeros:,} absent row(s) are zero.", "missing"))
        if periods and self.unfinished:
            notes.append(periods.note(np.array(list(self.unfinished))))
        if self.lost:
            names = listed(sorted(self.lost))
            text = f"{len(self.lost):,} series fill no whole period, and are left out: {names}."
            notes.append(Note(text, "aggregate", warning=True))
        return notes


def on_steps(
    rows: Keyed,
    calendar: Calendar,
    roles: Roles,
    options: ReadOptions,
    how: str | None,
    observed_at: pd.Index | None,
    notes: list[Note],
) -> Keyed:
    """Whole series, merged into the calendar's steps with `how` and with zeros, as far as asked.

    `observed_at` is as in RawTable.
    """
    if not how and options.missing != "zero":
        return rows
    observed, periods, until = rows.observed(roles.targets), None, None
    times = rows.times[observed] if observed_at is None else observed_at
    if how:
        periods = Periods.of(calendar, how, np.sort(pd.unique(calendar.clock.read(times))))
    if options.missing == "zero":
        until = last_tick(
            times, rows.series[observed], calendar, merging=bool(how) or observed_at is not None
        )
    tally = Tally()
    rows = stepped(
        rows, calendar, roles, Scope(periods, until, np.ones((2, len(roles.targets)), bool)), tally
    )
    if periods and not rows.observed(roles.targets).any():
        raise periods.none_finished()
    notes += tally.notes(periods)
    return rows


def stepped(rows: Keyed, calendar: Calendar, roles: Roles, scope: Scope, tally: Tally) -> Keyed:
    """`rows` in the steps of `calendar`, with the zeros and without the periods that `scope` calls for."""
    given = rows
    if scope.periods:
        steps = calendar.times(calendar.floor(rows.times)).astype(rows.times.dtype)
        rows = replace(rows, frame=rows.frame.assign(**{roles.time: steps}), times=steps).sorted()
        rows = merged(rows, scope.periods.how, roles)
    if scope.zeros_until is not None:
        count, rows = len(rows.series), _with_zeros(rows, calendar, roles, scope.zeros_until)
        tally.zeros += len(rows.series) - count
    if scope.periods:
        cut = _unfinished(given, rows, roles, scope.periods, scope)
        rows = _without_cells(given, rows, cut, calendar, roles, tally)
    return rows


def last_tick(times: pd.Index, series: np.ndarray, calendar: Calendar, merging: bool) -> int:
    """The latest tick of `times`, in order of `series`. Unless merged, each keeps its own calendar."""
    if merging:
        return int(calendar.floor(times).max())
    bounds = np.flatnonzero(np.diff(series, prepend=-1, append=-1))
    return int(place(calendar, calendar.clock.read(times), bounds).ticks.max())


def _unfinished(given: Keyed, rows: Keyed, roles: Roles, periods: Periods, scope: Scope) -> np.ndarray:
    """[rows, targets]: the cells of `rows`, merged from `given`, that lie in unfinished periods."""
    readings, ticks = periods.calendar.clock.read(given.times), periods.calendar.floor(rows.times)
    moment = np.cumsum(~given.repeats)
    cut = np.repeat(np.isin(ticks, periods.unfinished)[:, None], len(roles.targets), axis=1)
    for at, name in enumerate(roles.targets):
        seen = np.flatnonzero(given.frame[name].notna())
        if not len(seen := seen[np.diff(moment[seen], prepend=0) > 0]):
            continue
        series, heads = np.unique(given.series[seen], return_index=True)
        edges, short = periods.edges(readings[seen], np.append(heads, len(seen)))
        short &= scope.holds[:, [at]]
        short[1] &= scope.zeros_until is None  # with zeros, every series lasts as long as the table
        for edge, is_short in zip(edges, short, strict=True):
            own = pd.Series(edge[is_short], series[is_short]).reindex(range(given.series[-1] + 1))
            cut[:, at] |= own.to_numpy()[rows.series] == ticks
    return cut


def _without_cells(
    given: Keyed, rows: Keyed, cut: np.ndarray, calendar: Calendar, roles: Roles, tally: Tally
) -> Keyed:
    """Empty the cells `cut` [rows, targets], and drop the rows and the series that are left with nothing."""
    filled = rows.frame[list(roles.targets)].notna().to_numpy()
    touched, ticks = (cut & filled).any(axis=1), calendar.floor(rows.times)
    if not touched.any():
        return rows
    tally.unfinished.update(np.unique(ticks[touched]).tolist())
    remains = (filled & ~cut).any(axis=1)
    dropped = touched & ~remains
    if roles.known:  # where rows of the future follow, the last period is the first of them
        continues = ~given.observed(roles.targets)[given.bounds[1:] - 1]
        latest = np.maximum.reduceat(np.where(remains, ticks, ticks.min() - 1), rows.bounds[:-1])
        dropped &= ~continues[rows.series] | (ticks < latest[rows.series])
    lost = np.logical_and.reduceat(dropped, rows.bounds[:-1])
    for ids in rows.frame[list(roles.ids)].take(rows.bounds[:-1][lost]).itertuples(index=False):
        tally.lost.append(" ".join(map(str, ids)))
    rows, cut = rows.take(np.flatnonzero(~dropped)), cut[~dropped]
    emptied = {
        name: rows.frame[name].mask(cells)
        for name, cells in zip(roles.targets, cut.T, strict=True)
        if cells.any()
    }
    return replace(rows, frame=rows.frame.assign(**emptied), series=pd.factorize(rows.series)[0])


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
    """`distinct`, for a whole table."""
    rows = distinct(rows, roles, suspects, notes, tally := Tally())
    notes += tally.notes()
    return rows


def distinct(
    rows: Keyed, roles: Roles, suspects: Callable[[], list[str]], notes: list[Note], tally: Tally
) -> Keyed:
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
    tally.copies += copies
    rows = rows.take(np.delete(np.arange(len(rows.series)), repeats[~differs]))
    return merged(rows, "mean", roles)


def _repeat_error(rows: Keyed, row: int, roles: Roles, suspects: list[str]) -> MorrowError:
    whose = "".join(f" for {name} {rows.frame[name].iloc[[row]].item()!r}" for name in roles.ids)
    ids = (
        f"If {listed(suspects)} tells the series apart" if suspects else "If a column tells the series apart"
    )
    flag = f"--id {','.join(suspects)}" if suspects else "--id"
    return MorrowError(
        f"The time {rows.times[row]} is repeated{whose}, with different values.",
        mend=f"{ids}, give it as id ({flag}). To merge such rows, give aggregate='sum' or 'mean' "
        "(--aggregate), with freq if they are uneven.",
        options=["id", "aggregate", "freq"],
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
            f"Only {share:.0%} of the rows come {calendar.describe()}.",
            mend="To merge rows into such steps, give aggregate='sum' or 'mean' (--aggregate); or leave "
            "freq out.",
            options=["aggregate", "freq"],
        )


def _with_zeros(rows: Keyed, calendar: Calendar, roles: Roles, end: int) -> Keyed:
    """Add a row of zeros for each absent step, from a series' first row to the tick `end`."""
    firsts, placed = rows.bounds[:-1], _placed(rows, calendar)
    starts = placed.ticks[firsts]
    check_span(calendar, starts, np.maximum(starts, end), len(rows.series))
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
    truths = {
        name: "boolean" for name, column in rows.frame.items() if column.dtype == "bool" and name not in added
    }
    frame = pd.concat([rows.frame.astype(truths), added], ignore_index=True)
    series = np.concatenate([rows.series, times.index])
    return Keyed(frame, series, pd.Index(frame[rows.time]), rows.time).sorted()
