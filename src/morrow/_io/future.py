"""Known covariates for the times after each history: from a plan that the user gives, or computed."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.files import missing_array
from morrow._core.messages import MorrowError, Note, within
from morrow._core.options import ReadOptions
from morrow._core.panel import Panel, Schema
from morrow._io.columns import id_groups
from morrow._io.knowledge import Computed
from morrow._io.layout import History, Layout
from morrow._io.periods import ids_of
from morrow._io.table_panel import TableLayout
from morrow._tables import Rows, read_rows
from morrow._tables.timing import doubled_by_clock_change
from morrow._tables.words import listed

CUTOFF = "cutoff"
_VALUES_PER_PASS = 1 << 22


@dataclass(frozen=True)
class Plan:
    """`values` [rows, sites or 1, covariates], for the times `times` and the series `ids`.

    `ids` may lack any id column, and then a row serves every value of it. `cutoffs` says when each row was
    predicted, and `reading` how the history was read.
    """

    times: pd.Index
    values: np.ndarray
    ids: pd.DataFrame = field(default_factory=pd.DataFrame)
    cutoffs: pd.Index | None = None
    reading: ReadOptions | None = None

    def groups(self, ids: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Numbers that are equal where a row of this plan serves a row of `ids`; the plan's come first."""
        return id_groups(
            self.ids if len(self.ids.columns) else pd.DataFrame(index=range(len(self.times))), ids
        )

    def strangers(self, ids: pd.DataFrame) -> list[str]:
        """The series of this plan that are not among `ids`."""
        if self.ids.columns.empty:
            return []
        rows = self.ids[~np.isin(*self.groups(ids))].drop_duplicates()
        return [" ".join(map(str, row)) for row in rows.itertuples(index=False)]

    def find(
        self, calendar: Calendar, ids: pd.DataFrame, ticks: np.ndarray, cutoffs: np.ndarray | None
    ) -> np.ndarray:
        """The plan's row for each of `ticks` [series, steps], or -1; as predicted at `cutoffs` [series]."""
        own_group, group = self.groups(ids)
        own_ticks, on_calendar = calendar.ticks(self.times)
        keys = [own_group, own_ticks]
        wanted = [np.repeat(group, ticks.shape[1]), ticks.ravel()]
        if cutoffs is not None and self.cutoffs is not None:
            keys.append(calendar.floor(self.cutoffs))
            wanted.append(np.repeat(cutoffs, ticks.shape[1]))
        rows = np.flatnonzero(on_calendar)
        key = np.zeros(len(rows) + ticks.size, np.int64)
        for own, asked in zip(keys, wanted, strict=True):
            codes, distinct = pd.factorize(np.concatenate([own[rows], asked]))
            key = pd.factorize(key * len(distinct) + codes)[0]
        row_of_key = np.full(key.max() + 1, -1)
        row_of_key[key[: len(rows)][::-1]] = rows[::-1]
        used = np.isin(key[: len(rows)], key[len(rows) :])
        self._check_repeats(calendar, rows[used], row_of_key[key[: len(rows)][used]])
        return row_of_key[key[len(rows) :]].reshape(ticks.shape)

    def _check_repeats(self, calendar: Calendar, rows: np.ndarray, firsts: np.ndarray) -> None:
        rows, firsts = rows[rows != firsts], firsts[rows != firsts]
        ours, theirs = self.values[rows], self.values[firsts]
        differs = ((ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))).any(axis=(1, 2))
        times = self.times[rows[differs]]
        hourly = calendar.steps_per_day >= 24 and isinstance(times, pd.DatetimeIndex)
        if not len(times) or (hourly and doubled_by_clock_change(times.tz_localize(None))):
            return
        raise MorrowError(
            f"future has several rows with different values for {times[0]}. Keep one row for each series and "
            "time, and include the id columns."
        )


def supplied(schema: Schema) -> tuple[str, ...]:
    """The known covariates that come from the user, and not from events or holidays."""
    return schema.known[: len(schema.known) - schema.computed]


def check_supplied(schema: Schema, present: pd.Index | list[str]) -> None:
    if absent := [name for name in supplied(schema) if name not in present]:
        raise MorrowError(
            f"future lacks {listed(absent)}, which is named as known. It has {listed(list(present))}."
        )


def plan_options(options: ReadOptions | None, schema: Schema, calendar: Calendar) -> ReadOptions:
    """What a file of the future shares with the history: how values and dates are written."""
    options = options or ReadOptions()
    return ReadOptions(
        na_values=options.na_values,
        dayfirst=options.dayfirst,
        timezone=calendar.clock.zone,
        time=schema.time,
        id=schema.ids,
    )


def read_plan_rows(future: object, options: ReadOptions, notes: list[Note]) -> tuple[Rows, pd.Index | None]:
    """The rows of a table of the future, and their cutoffs if it has any."""
    try:
        rows = read_rows(future, options)
    except MorrowError as error:  # the time column may go by another name here
        try:
            rows = read_rows(future, replace(options, time=None))
        except MorrowError:
            with within("future"):
                raise error from None
        if rows.time == CUTOFF:
            raise
    notes += [note for note in rows.notes if note.warning]
    has_cutoffs = CUTOFF in rows.frame and rows.time != CUTOFF
    return rows, pd.Index(rows.frame[CUTOFF]) if has_cutoffs else None


def as_predicted(source: History, plan: Plan, lengths: np.ndarray, steps: int, horizon: int) -> Panel:
    """The panel cut at `lengths` [items], followed by the known covariates as they were predicted then.

    A cutoff is the time of an item's last row. Items that are cut to nothing need no rows in `plan`.
    """
    if plan.cutoffs is None:
        raise MorrowError(
            f"In a backtest, future needs a column {CUTOFF!r}: the last observed time when each row was "
            "predicted. Add it, or leave future out to use the realised values."
        )
    panel = source.panel.until(lengths)
    return extended(panel, source.layout, plan, plan.reading, steps, horizon, by_cutoff=True)


def _find(panel: Panel, layout: Layout, plan: Plan, ticks: np.ndarray, by_cutoff: bool = False) -> np.ndarray:
    ids = ids_of(layout)
    rows = np.empty(ticks.shape, np.int64)
    for calendar, items in layout.calendars(panel, np.arange(panel.items)):
        cutoffs = panel.ends[items] - 1 if by_cutoff else None
        rows[items] = plan.find(calendar, ids.iloc[items], ticks[items], cutoffs)
    return rows


def ending_where_plan_begins(panel: Panel, layout: Layout, plan: Plan) -> Panel:
    """Trailing rows with no target are unobserved history, not future, if the plan only begins after them."""
    stored = np.diff(panel.offsets)
    if (stored == panel.lengths).all():
        return panel
    early, late = (_find(panel, layout, plan, np.stack([panel.ends, panel.starts + stored], axis=1)) >= 0).T
    return replace(panel, lengths=np.where(late & ~early, stored, panel.lengths))


def extended(
    panel: Panel,
    layout: Layout,
    plan: Plan | None,
    options: ReadOptions | None,
    steps: int,
    horizon: int,
    by_cutoff: bool = False,
) -> Panel:
    schema, ticks = panel.schema, panel.ends[:, None] + np.arange(steps)
    count = len(supplied(schema))
    if plan is None:
        values, rows = panel.known, (panel.offsets[:-1] + panel.lengths)[:, None] + np.arange(steps)
        rows[rows >= panel.offsets[1:, None]] = -1
    else:
        values, rows = plan.values, _find(panel, layout, plan, ticks, by_cutoff)
    if count:
        _check_complete(panel, layout, rows >= 0, horizon, plan is not None, by_cutoff)
    offsets = np.concatenate([[0], np.cumsum(panel.lengths + steps)])
    sites, dtype = max(panel.known.shape[1], values.shape[1]), np.result_type(panel.known, values)
    known = _histories(panel, panel.known, offsets, sites, dtype)
    ahead = offsets[1:, None] + np.arange(-steps, 0)
    known[ahead[rows >= 0], :, :count] = values[rows[rows >= 0], :, :count]
    if schema.computed:
        item = np.repeat(np.arange(panel.items), steps)
        known[ahead.ravel(), :, count:] = Computed(schema, panel, layout, options).at(item, ticks.ravel())[
            :, None
        ]
    targets, past = (
        _histories(panel, array, offsets, array.shape[1], array.dtype)
        for array in (panel.targets, panel.past)
    )
    return replace(panel, targets=targets, known=known, past=past, offsets=offsets)


def _histories(
    panel: Panel, array: np.ndarray, offsets: np.ndarray, sites: int, dtype: np.dtype
) -> np.ndarray:
    """A copy of `array`'s rows of history, moved to `offsets`, with NaN after each."""
    moved = missing_array((int(offsets[-1]), sites, array.shape[2]), dtype)
    if not moved.size:
        return moved
    bounds = np.concatenate([[0], np.cumsum(panel.lengths)])
    size = max(1, _VALUES_PER_PASS // moved[0].size)
    for start in range(0, bounds[-1], size):
        row = np.arange(start, min(start + size, bounds[-1]))
        item = np.searchsorted(bounds, row, side="right") - 1
        moved[offsets[item] + row - bounds[item]] = array[panel.offsets[item] + row - bounds[item]]
    return moved


def _check_complete(
    panel: Panel, layout: Layout, present: np.ndarray, horizon: int, planned: bool, by_cutoff: bool
) -> None:
    if present.all():
        return
    closed = (panel.ends < panel.ends.max()) & bool(panel.schema.hierarchy)  # they count as zero
    items = np.flatnonzero((panel.lengths > 0) & ~closed)
    steps, times = layout.ahead(panel, items, panel.ends[items], horizon)
    absent = np.argwhere(~np.take_along_axis(present[items], steps, axis=1))
    if not len(absent):
        return
    (at, step), names = absent[0], listed(supplied(panel.schema))
    item = items[at : at + 1]
    whose = layout.name(item[0]) if isinstance(layout, TableLayout) else ""
    where = (f"{whose} at " if whose else "") + str(times[at * horizon + step])
    if by_cutoff:
        where += f" with the cutoff {layout.times(panel, item, panel.ends[item] - 1)[0]}"
    if planned:
        raise MorrowError(
            f"future has no row for {where}. Give {names} for all {horizon} steps ahead.", options=["future"]
        )
    raise MorrowError(
        f"The forecast needs {names} for {horizon} steps ahead, but there is no row for {where}.",
        mend="Give those rows with --future, or add them to the data with an empty target.",
        options=["future"],
    )
