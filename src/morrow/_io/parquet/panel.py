"""The second pass over a large table: each batch goes straight to its rows of a memory-mapped Panel."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from morrow._core.calendar import Calendar
from morrow._core.calendar_clock import Clock
from morrow._core.calendar_inference import check_span
from morrow._core.calendar_rules import Fixed
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.panel import Panel
from morrow._core.schema import Schema
from morrow._io.columns import add_once, encode, float_type
from morrow._io.layout import Source
from morrow._io.options import ReadOptions
from morrow._io.parquet.files import BATCH_ROWS, Batch, Files, is_text
from morrow._io.parquet.survey import Survey, as_times, factorized, survey, time_counts
from morrow._io.scratch import missing_array
from morrow._io.spans import is_real, report_strays
from morrow._io.table_layout import TableLayout
from morrow._io.table_panel import changing_static, table_schema
from morrow._io.tables import read_table
from morrow._io.tables.zones import doubled_by_clock_change


def streamed_source(
    files: Files, options: ReadOptions, fitted: Schema | None, calendar: Calendar | None
) -> Source:
    """Rows may come in any order. Memory holds a batch or two, and a few numbers for each series."""
    if options.aggregate:
        raise MorrowError(
            f"{files.path} is too large to aggregate. Save it with one row per series and step."
        )
    schema, notes = _roles(files, options)
    found = survey(files, schema, options, calendar)
    schema = fitted or replace(schema, categories=found.categories)
    layout = TableLayout(
        found.ids, (found.calendar,), np.zeros(len(found.ids), np.int64), getattr(found.firsts, "unit", "us")
    )
    filler = _Filler(files, schema, options, found, layout, notes + found.notes)
    for batch in files.batches([schema.time, *schema.ids, *schema.targets, *schema.covariates]):
        filler.add(batch)
    return Source(filler.finish(), layout, filler.notes)


def _roles(files: Files, options: ReadOptions) -> tuple[Schema, list[Note]]:
    """Roles come from a sample. That is too short to show a calendar, so it gets one that fits all."""
    dated = any(pa.types.is_temporal(kind) for kind in files.schema.types)
    anything = Calendar(Fixed(1), Clock() if dated else Clock("integer"))
    table = read_table(files.sample(), replace(options, missing=None, timezone=None), calendar=anything)
    schema = replace(table_schema(table), categories={})
    kind = files.schema.field(schema.time).type if schema.time in files.schema.names else pa.null()
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_integer(kind)):
        raise MorrowError(
            f"{files.path} is read in pieces, so its time must be one column of timestamps, dates or whole "
            "numbers. Save it so."
        )
    return schema, list(table.notes)


class _Filler:
    def __init__(
        self,
        files: Files,
        schema: Schema,
        options: ReadOptions,
        found: Survey,
        layout: TableLayout,
        notes: list[Note],
    ) -> None:
        self.options, self.found, self.layout, self.notes = options, found, layout, notes
        self.time_type, self.total = files.schema.field(schema.time).type, files.rows
        self.strays, self.stray = 0, None
        starts, lasts = _edges(found, layout)
        if options.missing == "zero" and not schema.known:  # every series then lasts as long as the table
            lasts[:] = lasts.max()
        check_span(found.calendar, starts, lasts, files.rows)
        offsets = np.concatenate([[0], np.cumsum(lasts - starts + 1)])

        def empty(count: int, names: tuple[str, ...]) -> np.ndarray:
            kinds = (files.schema.field(name).type for name in names if name not in schema.categories)
            dtype = float_type(np.dtype(float if is_text(kind) else kind.to_pandas_dtype()) for kind in kinds)
            return missing_array((count, 1, len(names)), dtype)

        self.panel = Panel(
            schema=schema,
            calendar=found.calendar,
            targets=empty(offsets[-1], schema.targets),
            known=empty(offsets[-1], schema.known),
            past=empty(offsets[-1], schema.past),
            static=empty(len(starts), schema.static),
            offsets=offsets,
            starts=starts,
            lengths=np.diff(offsets),
        )
        self.row_of_tick_zero = (offsets[:-1] - starts)[found.item_of]
        self.last_observed = offsets[:-1] - 1
        tracked = schema.known or options.missing == "zero"
        self.present = missing_array((offsets[-1],), np.float16) if tracked else None

    def add(self, batch: Batch) -> None:
        panel, schema = self.panel, self.panel.schema
        moment, counts = factorized(time_counts(batch[schema.time]))
        times = as_times(counts, self.time_type, self.options.timezone)
        ticks, on_calendar = panel.calendar.ticks(times)
        if not on_calendar.all():
            kept = on_calendar[moment]
            self.strays, self.stray = self.strays + int((~kept).sum()), times[~on_calendar][0]
            batch, moment = {name: column.filter(kept) for name, column in batch.items()}, moment[kept]
        series = self.found.series.of(batch)
        rows = self.row_of_tick_zero.take(series) + ticks.take(moment)
        observed = np.zeros(len(rows), bool)
        for array, names in (
            (panel.targets, schema.targets),
            (panel.known, schema.known),
            (panel.past, schema.past),
        ):
            for at, name in enumerate(names):
                values = self._values(batch, name)
                if len(clashes := _write(array[:, 0, at], rows, values)):
                    self._check_repeats(times[moment[clashes]], self.found.item_of[series[clashes[0]]])
                    if name in schema.targets:
                        array[rows[clashes], 0, at] = (array[rows[clashes], 0, at] + values[clashes]) / 2
                if schema.known and name in schema.targets:
                    observed |= ~np.isnan(values)
        for at, name in enumerate(schema.static):
            items = self.found.item_of.take(series)
            if len(clashes := _write(panel.static[:, 0, at], items, self._values(batch, name))):
                raise changing_static(name, self.layout, items[clashes[0]])
        if self.present is not None:
            self.present[rows] = 1
            np.maximum.at(self.last_observed, self.found.item_of[series[observed]], rows[observed])

    def finish(self) -> Panel:
        panel = self.panel
        if self.strays:
            report_strays(panel.calendar, self.stray, self.strays, self.total, self.notes)
        if panel.schema.known:
            lengths = self.last_observed + 1 - panel.offsets[:-1]
            if self.options.missing == "zero":
                lengths = np.clip((panel.starts + lengths).max() - panel.starts, 0, panel.lengths)
            panel = replace(panel, lengths=lengths)
        if self.present is not None:
            for start in range(0, len(self.present), BATCH_ROWS):
                absent = np.isnan(self.present[start : start + BATCH_ROWS])
                self._mend_absent(panel, start + np.flatnonzero(absent))
        return panel

    def _values(self, batch: Batch, name: str) -> np.ndarray:
        column = batch[name].cast(pa.float64()) if pa.types.is_decimal(batch[name].type) else batch[name]
        values = column.to_pandas()
        if sentinels := self.options.na_values:
            numbers = pd.to_numeric(pd.Series(sentinels), errors="coerce").dropna()
            values = values.mask(
                values.isin(
                    numbers.astype(values.dtype) if values.dtype.kind == "f" else [*numbers, *sentinels]
                )
            )
        return encode(values, name, self.panel.schema.categories, self.notes)

    def _check_repeats(self, times: pd.Index, item: int) -> None:
        hourly = self.panel.calendar.steps_per_day >= 24 and isinstance(times, pd.DatetimeIndex)
        if not (hourly and doubled_by_clock_change(times.unique().tz_localize(None))):
            raise MorrowError(
                f"{self.layout.name(item) or 'The series'} has several rows with different values, as at "
                f"{times[0]}. Name all the columns that tell series apart with --id."
            )
        add_once(self.notes, Note("Rows in an hour that the clocks repeat are averaged."))

    def _mend_absent(self, panel: Panel, rows: np.ndarray) -> None:
        items = np.searchsorted(panel.offsets, rows, side="right") - 1
        steps = rows - panel.offsets[items]
        real = is_real(panel.calendar, panel.starts[items] + steps)
        for at in np.flatnonzero(real & (steps >= panel.lengths[items])):
            time = panel.calendar.times(panel.starts[items[at]] + steps[at : at + 1])[0]
            raise MorrowError(
                f"The future rows of {self.layout.name(items[at]) or 'the series'} lack {time}. Add that row."
            )
        if self.options.missing == "zero":
            panel.targets[rows[real]] = 0


def _edges(found: Survey, layout: TableLayout) -> tuple[np.ndarray, np.ndarray]:
    (starts, first_met), (lasts, last_met) = (
        found.calendar.ticks(found.firsts),
        found.calendar.ticks(found.lasts),
    )
    for item in np.flatnonzero(~first_met & ~last_met).tolist():
        raise MorrowError(
            f"The data should come {found.calendar.describe()}, but {layout.name(item) or 'the series'} "
            f"runs from {found.firsts[item]} to {found.lasts[item]}. A table this large must keep one "
            "calendar; split it."
        )
    if found.calendar.slack:  # the first or last row may lie in an hour that the clocks repeat
        around = pd.to_timedelta(
            np.arange(1, found.calendar.slack + 1) * (found.calendar.step_seconds or 0), "s"
        )
        for lag in around:
            within = found.firsts + lag <= found.lasts
            starts = np.where(within, np.minimum(starts, found.calendar.floor(found.firsts + lag)), starts)
            lasts = np.where(within, np.maximum(lasts, found.calendar.floor(found.lasts - lag)), lasts)
    return starts, lasts


def _write(column: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fill `rows` that are still empty. Returns the positions of `values` whose row holds another value."""
    if len(rows) and (np.diff(rows) == 1).all() and np.isnan(run := column[rows[0] : rows[-1] + 1]).all():
        run[:] = values  # a sorted file needs no scattering
        return rows[:0]
    fresh = np.isnan(column[rows]) & ~np.isnan(values)
    if fresh.all():
        column[rows] = values
    else:
        column[rows[fresh]] = values[fresh]
    stored = column[rows]
    return np.flatnonzero((stored < values) | (stored > values))
