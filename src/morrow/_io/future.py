"""Rows after each history, filled with the covariates that are known for them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._io.columns import encode_all
from morrow._io.grids import is_grid
from morrow._io.holiday_flags import holiday_flags, merges_into_named_weeks, uncovered_years
from morrow._io.layout import Layout, Source
from morrow._io.options import ReadOptions
from morrow._io.plans import CUTOFF, Plan, check_supplied, plan_options, read_plan_rows, supplied
from morrow._io.scratch import missing_array
from morrow._io.table_layout import TableLayout
from morrow._io.tables.words import listed

_VALUES_PER_PASS = 1 << 22


def with_future(
    source: Source, future: object, steps: int, horizon: int, options: ReadOptions | None = None
) -> Source:
    """`source` with `steps` rows of known covariates after each history, of which `horizon` must exist.

    They come from `future` or, without it, from the rows that already follow each history.
    """
    panel, layout, notes = source.panel, source.layout, list(source.notes)
    if future is not None and not supplied(panel.schema):
        notes.append(Note("future is not used, since no covariate is named as known.", "known", warning=True))
    if not panel.schema.known:
        return replace(source, notes=notes)
    plan = None
    if future is not None and supplied(panel.schema):
        plan = read_plan(source, future, options, notes)
        panel = _ending_where_plan_begins(panel, layout, plan)
    if region := panel.schema.holidays:
        notes += uncovered_years(panel.calendar, panel.ends.min(), panel.ends.max() + horizon - 1, region)
    return Source(_extended(panel, layout, plan, options, steps, horizon), layout, notes)


def read_plan(source: Source, future: object, options: ReadOptions | None, notes: list[Note]) -> Plan:
    panel, layout, schema = source.panel, source.layout, source.panel.schema
    reading, options = options, plan_options(options, schema, panel.calendar)
    if not isinstance(layout, TableLayout):
        from morrow._io.grids.panel import read_grid_plan

        return replace(read_grid_plan(source, future, options, notes), reading=reading)
    if is_grid(future):
        raise MorrowError("future is a grid, but the history is a table. Give the future as a table too.")
    rows, cutoffs = read_plan_rows(future, options, notes)
    check_supplied(schema, rows.frame.columns)
    values = encode_all(rows.frame, supplied(schema), schema.categories, notes)
    ids = rows.frame[[name for name in schema.ids if name in rows.frame]]
    plan = Plan(pd.Index(rows.frame[rows.time]), values[:, None], ids, cutoffs, reading)
    if strangers := plan.strangers(layout.ids):
        text = f"future has rows for {listed(strangers)}, but the history has none, so they get no forecast."
        notes.append(Note(text, warning=True))
    return plan


def as_predicted(source: Source, plan: Plan, lengths: np.ndarray, steps: int, horizon: int) -> Panel:
    """The panel cut at `lengths` [items], followed by the known covariates as they were predicted then.

    A cutoff is the time of an item's last row. Items that are cut to nothing need no rows in `plan`.
    """
    if plan.cutoffs is None:
        raise MorrowError(
            f"In a backtest, future needs a column {CUTOFF!r}: the last observed time when each row was "
            "predicted. Add it, or leave future out to use the realised values."
        )
    panel = source.panel.until(lengths)
    return _extended(panel, source.layout, plan, plan.reading, steps, horizon, by_cutoff=True)


def _find(panel: Panel, layout: Layout, plan: Plan, ticks: np.ndarray, by_cutoff: bool = False) -> np.ndarray:
    ids = layout.ids if isinstance(layout, TableLayout) else pd.DataFrame(index=[0])
    rows = np.empty(ticks.shape, np.int64)
    for calendar, items in layout.calendars(panel, np.arange(panel.items)):
        cutoffs = panel.ends[items] - 1 if by_cutoff else None
        rows[items] = plan.find(calendar, ids.iloc[items], ticks[items], cutoffs)
    return rows


def _ending_where_plan_begins(panel: Panel, layout: Layout, plan: Plan) -> Panel:
    """Trailing rows with no target are unobserved history, not future, if the plan only begins after them."""
    stored = np.diff(panel.offsets)
    if (stored == panel.lengths).all():
        return panel
    early, late = (_find(panel, layout, plan, np.stack([panel.ends, panel.starts + stored], axis=1)) >= 0).T
    return replace(panel, lengths=np.where(late & ~early, stored, panel.lengths))


def _extended(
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
    if schema.holidays:
        flags = holiday_flags(panel.calendar, ticks, schema.holidays, merges_into_named_weeks(options))
        known[ahead, :, count] = flags[..., None]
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
    items = np.flatnonzero(panel.lengths > 0)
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
        raise MorrowError(f"future has no row for {where}. Give {names} for all {horizon} steps ahead.")
    raise MorrowError(
        f"The forecast needs {names} for {horizon} steps ahead, but there is no row for {where}. "
        "Give those rows with --future, or add them to the data with an empty target."
    )
