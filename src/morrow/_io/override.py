"""A planner's own numbers, read and matched to the series and the steps of a forecast."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from morrow._core.messages import MorrowError, Note, within
from morrow._core.options import ReadOptions
from morrow._io.columns import encode_all, id_groups
from morrow._io.future import plan_options
from morrow._io.layout import History
from morrow._io.table_panel import TableLayout
from morrow._tables import read_rows
from morrow._tables.words import listed


@dataclass(frozen=True, eq=False)
class Override:
    """The mean of series `series[k]`, `steps[k]` ticks after its history, is `values[k]`."""

    series: np.ndarray
    steps: np.ndarray
    values: np.ndarray


def read_override(
    table: object, source: History, reading: ReadOptions, gap: int, reach: int, notes: list[Note]
) -> Override:
    """Every row must name one series, and a time from `gap` to `reach` steps ahead."""
    panel, layout, schema = source.panel, source.layout, source.panel.schema
    if not isinstance(layout, TableLayout):
        raise MorrowError("override names the series of a table, and this is a grid. Leave it out.")
    with within("override"):
        rows = read_rows(table, plan_options(reading, schema, panel.calendar), is_history=False)
    notes += [note for note in rows.notes if note.warning]
    frame, times = rows.frame, pd.Index(rows.frame[rows.time])
    names, targets = ([name for name in role if name in frame] for role in (schema.ids, schema.targets))
    if not targets:
        raise MorrowError(f"override needs a column {listed(schema.targets)}. It has {listed(list(frame))}.")

    def refuse(faulty: np.ndarray, fault: str) -> None:
        for row in np.flatnonzero(faulty):
            cells = [*map(str, frame[names].iloc[row]), str(times[row]).removesuffix(" 00:00:00")]
            raise MorrowError(f"In override, the row for {', '.join(cells)} {fault}")

    own, group = id_groups(frame[names], layout.ids)
    matches = np.bincount(group, minlength=own.max(initial=0) + 1)[own]
    refuse(
        matches == 0,
        "names no series of the data. Give ids as the data spell them; sums follow from their parts.",
    )
    refuse(matches > 1, f"fits several series. Give the columns {listed(schema.ids)}.")
    order = np.argsort(group)
    item, steps = order[np.searchsorted(group[order], own)], np.zeros(len(own), np.int64)
    for calendar, positions in layout.calendars(panel, item):
        ticks, on_calendar = calendar.ticks(times[positions])
        steps[positions] = np.where(on_calendar, ticks - panel.ends[item[positions]], -1)
    ahead, stamps = layout.ahead(panel, item, panel.ends[item], reach)
    if (outside := (steps < ahead[:, gap]) | (steps > ahead[:, -1])).any():
        first, last = (
            str(stamps[outside.argmax() * reach + k]).removesuffix(" 00:00:00") for k in (gap, reach - 1)
        )
        refuse(outside, f"is not a step of the horizon, which runs from {first} to {last}.")

    values = encode_all(frame, targets, {}, notes).astype(float)
    distinct = pd.DataFrame(np.column_stack([item, steps, values])).drop_duplicates()
    refuse(
        np.isin(np.arange(len(item)), distinct.index[distinct.duplicated([0, 1])]),
        "repeats another, with a different value.",
    )
    row, column = np.nonzero(np.isfinite(values))
    channel = np.array([schema.targets.index(name) for name in targets])[column]
    return Override(item[row] * panel.channels + channel, steps[row], values[row, column])
