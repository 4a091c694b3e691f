"""A clean table as a Panel."""

from dataclasses import replace

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._core.schema import Schema
from morrow._io.columns import encode_all, find_categories
from morrow._io.layout import Source
from morrow._io.spans import Spans, check_same_step, find_spans, place_rows
from morrow._io.table_layout import TableLayout, library_of
from morrow._io.tables import Table


def table_schema(table: Table) -> Schema:
    roles = table.roles
    schema = Schema(
        time=roles.time,
        targets=roles.targets,
        ids=roles.ids,
        known=roles.known,
        past=roles.past,
        static=roles.static,
    )
    return replace(schema, categories=find_categories(table.frame, schema.covariates))


def table_source(data: object, table: Table, schema: Schema, fitted: Calendar | None) -> Source:
    """`table` was read from `data`. `fitted` is the calendar of a model, which the table must then keep."""
    frame, calendar, notes = table.frame, fitted or table.calendar, list(table.notes)
    times, bounds = table.times, table.bounds
    placed = place_rows(calendar, times, bounds, notes)
    if fitted:
        check_same_step(calendar, placed, bounds)
    ids = {name: frame[name].array.take(bounds[:-1]) for name in schema.ids}
    layout = TableLayout(
        pd.DataFrame(ids, index=range(len(bounds) - 1)),
        placed.calendars,
        placed.which,
        getattr(times, "unit", "us"),
        *library_of(data, table.roles.time),
    )
    targets, known, past, static = (
        encode_all(frame, names, schema.categories, notes)
        for names in (schema.targets, schema.known, schema.past, schema.static)
    )
    observed = ~np.isnan(targets).all(axis=1)
    if not observed.any():
        raise MorrowError(f"{schema.targets[0]!r} has no values. Name a column that has some with --target.")
    spans = find_spans(calendar, placed, bounds, observed if schema.known else None)
    if not schema.known and not observed[bounds[1:] - 1].any():
        text = "The last rows have no target. They count as gaps, and forecasts begin after them."
        notes.append(Note(f"{text} To forecast those times, remove the rows."))
    shared = _shares_rows(spans.rows)
    if shared:
        notes.append(Note("Rows that share a step, as in an hour that the clocks repeat, are averaged."))
    panel = Panel(
        schema=schema,
        calendar=calendar,
        targets=_spread(targets, spans, "mean" if shared else None),
        known=_spread(known, spans, "first" if shared else None),
        past=_spread(past, spans, "first" if shared else None),
        static=_by_series(static, bounds, schema, layout)[:, None],
        offsets=spans.offsets,
        starts=spans.starts,
        lengths=spans.lengths,
    )
    if calendar.slack:
        history = np.where(
            observed | (not schema.known), np.arange(len(times)), np.repeat(bounds[:-1], np.diff(bounds))
        )
        lasts = times[np.maximum.reduceat(history, bounds[:-1])]
        layout = replace(layout, unfinished=_unfinished(panel, layout, lasts))
    return Source(panel, layout, notes)


def changing_static(name: str, layout: TableLayout, item: int) -> MorrowError:
    return MorrowError(
        f"{name!r} is named as static, but it changes within {layout.name(item) or 'the series'}. "
        "Name it with --known or --past instead."
    )


def _by_series(values: np.ndarray, bounds: np.ndarray, schema: Schema, layout: TableLayout) -> np.ndarray:
    """The static covariates [rows, static] as [items, static]."""
    low, high = np.fmin.reduceat(values, bounds[:-1]), np.fmax.reduceat(values, bounds[:-1])
    for item, column in np.argwhere(low < high):
        raise changing_static(schema.static[column], layout, item)
    return low


def _unfinished(panel: Panel, layout: TableLayout, lasts: pd.Index) -> np.ndarray | None:
    """See TableLayout. `lasts` are the times of the last rows of history."""
    following = layout.ahead(panel, np.arange(panel.items), panel.ends, 1)[1]
    between = (following - lasts).total_seconds() // panel.calendar.step_seconds - 1
    doubled = lasts.tz_localize(None).tz_localize(lasts.tz, ambiguous="NaT").isna()
    if not doubled.any():
        return None
    to_come = np.where(doubled & (between <= panel.calendar.slack), between, 0).clip(0)
    return np.stack([panel.ends, to_come], axis=1).astype(np.int64)


def _shares_rows(rows: np.ndarray) -> bool:
    return bool((rows[1:] <= rows[:-1]).any())


def _spread(values: np.ndarray, spans: Spans, merge: str | None) -> np.ndarray:
    """[data's rows, columns] to [panel's rows, 1, columns], with NaN in the gaps."""
    values, rows, total = values[spans.kept], spans.rows, int(spans.offsets[-1])
    if merge and values.size:
        merged = pd.DataFrame(values).groupby(rows).agg(merge)
        values, rows = merged.to_numpy(), merged.index.to_numpy()
    if len(rows) == total and not merge:
        return values[:, None]
    spread = np.full((total, 1, values.shape[1]), np.nan, values.dtype)
    spread[rows, 0] = values
    return spread
