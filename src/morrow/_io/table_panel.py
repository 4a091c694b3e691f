"""A clean table as a Panel."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._core.schema import Schema
from morrow._io.columns import add_once, encode_all, find_categories
from morrow._io.layout import Source
from morrow._io.spans import Placer, Spans, check_same_step, find_spans
from morrow._io.table_layout import TableLayout, library_of
from morrow._io.tables import Roles, Table


def table_schema(table: Table) -> Schema:
    roles = table.roles
    return roles_schema(roles, find_categories(table.frame, (*roles.known, *roles.past, *roles.static)))


def roles_schema(roles: Roles, categories: dict[str, tuple[str, ...]]) -> Schema:
    return Schema(
        time=roles.time,
        targets=roles.targets,
        ids=roles.ids,
        known=roles.known,
        past=roles.past,
        static=roles.static,
        categories=categories,
    )


def table_source(data: object, table: Table, schema: Schema, fitted: Calendar | None) -> Source:
    """`table` was read from `data`. `fitted` is the calendar of a model, which the table must then keep."""
    maker = PanelMaker(schema, Placer(fitted or table.calendar), bool(fitted), list(table.notes))
    panel, layout = maker.make(table.frame, table.times, table.bounds)
    library, dates = library_of(data, table.roles.time)
    return Source(panel, replace(layout, library=library, dates=dates), maker.finish(panel.items))


@dataclass
class PanelMaker:
    """Turns a clean table, or each piece of one, into a Panel. `finish` speaks for all of them."""

    schema: Schema
    placer: Placer
    fitted: bool
    notes: list[Note]
    has_values: bool = False
    ends_in_values: bool = False

    def make(
        self, frame: pd.DataFrame, times: pd.Index, bounds: np.ndarray, continued: bool = False
    ) -> tuple[Panel, TableLayout]:
        """Rows that are `continued` in another piece are all history."""
        schema, calendar, notes = self.schema, self.placer.calendar, self.notes
        placed = self.placer.place(times, bounds)
        if self.fitted:
            check_same_step(calendar, placed, bounds)
        ids = pd.DataFrame(
            {name: frame[name].array.take(bounds[:-1]) for name in schema.ids}, index=range(len(bounds) - 1)
        )
        layout = TableLayout(ids, placed.calendars, placed.which, getattr(times, "unit", "us"))
        targets, known, past, static = (
            encode_all(frame, names, schema.categories, notes)
            for names in (schema.targets, schema.known, schema.past, schema.static)
        )
        observed = ~np.isnan(targets).all(axis=1)
        self.has_values |= bool(observed.any())
        self.ends_in_values |= not continued and bool(observed[bounds[1:] - 1].any())
        has_future = bool(schema.known) and not continued
        spans = find_spans(calendar, placed, bounds, observed if has_future else None)
        if shared := _shares_rows(spans.rows):
            add_once(
                notes, Note("Rows that share a step, as in an hour that the clocks repeat, are averaged.")
            )
        panel = Panel(
            schema=schema,
            calendar=calendar,
            targets=_spread(targets, spans, "mean" if shared else None),
            known=_spread(known, spans, "first" if shared else None),
            past=_spread(past, spans, "first" if shared else None),
            static=by_series(static, bounds, schema, layout)[:, None],
            offsets=spans.offsets,
            starts=spans.starts,
            lengths=spans.lengths,
        )
        if calendar.slack:
            history = np.where(
                observed | (not has_future), np.arange(len(times)), np.repeat(bounds[:-1], np.diff(bounds))
            )
            lasts = times[np.maximum.reduceat(history, bounds[:-1])]
            layout = replace(layout, unfinished=_unfinished(panel, layout, lasts))
        return panel, layout

    def finish(self, series: int) -> list[Note]:
        self.placer.report(series, self.notes)
        if not self.has_values:
            name = self.schema.targets[0]
            raise MorrowError(f"{name!r} has no values. Name a column that has some with --target.")
        if not self.schema.known and not self.ends_in_values:
            text = "The last rows have no target. They count as gaps, and forecasts begin after them."
            self.notes.append(Note(f"{text} To forecast those times, remove the rows."))
        return self.notes


def by_series(values: np.ndarray, bounds: np.ndarray, schema: Schema, layout: TableLayout) -> np.ndarray:
    """The static covariates [rows, static] as [items, static]."""
    low, high = np.fmin.reduceat(values, bounds[:-1]), np.fmax.reduceat(values, bounds[:-1])
    for item, column in np.argwhere(low < high):
        raise MorrowError(
            f"{schema.static[column]!r} is named as static, but it changes within "
            f"{layout.name(item) or 'the series'}. Name it with --known or --past instead."
        )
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
