"""Known covariates for times to come, read from a table or a grid and looked up by series and tick."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.errors import MorrowError
from morrow._core.notes import Note
from morrow._core.schema import Schema
from morrow._io.columns import labels
from morrow._io.options import ReadOptions
from morrow._io.tables import Rows, read_rows
from morrow._io.tables.words import listed
from morrow._io.tables.zones import doubled_by_clock_change

CUTOFF = "cutoff"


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
        group = np.zeros(len(self.times) + len(ids), np.int64)
        for name in self.ids:
            texts = [
                np.array([*text, ""], object)[codes]
                for codes, text in map(labels, (self.ids[name], ids[name]))
            ]
            codes, distinct = pd.factorize(np.concatenate(texts))
            group = pd.factorize(group * len(distinct) + codes)[0]
        return group[: len(self.times)], group[len(self.times) :]

    def strangers(self, ids: pd.DataFrame) -> list[str]:
        """The series of this plan that are not among `ids`."""
        own_group, group = self.groups(ids)
        rows = self.ids[~np.isin(own_group, group)].drop_duplicates() if len(self.ids.columns) else self.ids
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
    """The known covariates that come from the user, and not from the list of holidays."""
    return schema.known[:-1] if schema.holidays else schema.known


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
            raise MorrowError(f"In future: {error}") from error
        if rows.time == CUTOFF:
            raise
    notes += [note for note in rows.notes if note.warning]
    has_cutoffs = CUTOFF in rows.frame and rows.time != CUTOFF
    return rows, pd.Index(rows.frame[CUTOFF]) if has_cutoffs else None
