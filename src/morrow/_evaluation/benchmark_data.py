"""A benchmark's file as a Panel. The protocols count rows, so no row is merged, filled in or left out."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from morrow._core.calendar import Calendar
from morrow._core.calendar_inference import infer_calendar
from morrow._core.errors import MorrowError, unknown
from morrow._core.panel import Panel
from morrow._core.schema import Schema
from morrow._io.options import ReadOptions
from morrow._io.source import load
from morrow._io.tables.reader import read_rows

_MOSTLY = 0.99


def read_benchmark(data: object) -> Panel:
    """A wide table or TFB's long one as one item, and any other table, such as a .tsf file, as many."""
    rows = read_rows(data, ReadOptions(id=("cols",)))
    table = rows.frame.set_index(rows.time)
    if set(table.columns) == {"cols", "data"}:
        table = _pivoted(table)
    numeric = all(dtype.kind in "iuf" for dtype in table.dtypes)
    if numeric and table.index.nunique() >= _MOSTLY * len(table):
        return panel_of_rows(table)
    panel = load(data, ReadOptions()).panel
    if panel.grid:
        raise MorrowError(
            "This table's latitudes and longitudes make a grid. Save it as NetCDF, and give that."
        )
    return panel


def panel_of_rows(table: pd.DataFrame) -> Panel:
    """One item with a step for each row of `table`, whose index holds the times."""
    table = table.sort_index(kind="stable")
    calendar, start = _calendar_of(table.index.unique())
    values = table.to_numpy(float)
    nothing = np.empty((len(table), 1, 0))
    return Panel(
        schema=Schema(time=str(table.index.name), targets=tuple(map(str, table.columns))),
        calendar=calendar,
        targets=np.ascontiguousarray(np.where(np.isfinite(values), values, np.nan)[:, None]),
        known=nothing,
        past=nothing,
        static=nothing[:1],
        offsets=np.array([0, len(table)]),
        starts=start,
        lengths=np.array([len(table)]),
    )


def _calendar_of(times: pd.Index) -> tuple[Calendar, np.ndarray]:
    """The calendar and the first tick, [1]. Where `times` are no dates, or uneven, time is the row number."""
    if isinstance(times, pd.DatetimeIndex) and not _were_numbers(times):
        with suppress(MorrowError):
            calendar, _ = infer_calendar(times)
            return calendar, calendar.floor(times[:1])
    return infer_calendar(pd.RangeIndex(2))[0], np.zeros(1, np.int64)


def _were_numbers(times: pd.DatetimeIndex) -> bool:
    """TFB reads whole numbers as nanoseconds from 1970."""
    return bool((times.tz_localize(None).normalize() == pd.Timestamp("1970-01-01")).all())


def _pivoted(table: pd.DataFrame) -> pd.DataFrame:
    groups = table.groupby("cols", sort=False, observed=True)["data"]
    channels = {name: channel.sort_index(kind="stable") for name, channel in groups}
    (first, reference), *_ = channels.items()
    for name, channel in channels.items():
        if not channel.index.equals(reference.index):
            raise MorrowError(
                f"The channels {first!r} and {name!r} have different dates. "
                "In TFB's layout every channel has a row for every date."
            )
    return pd.DataFrame({name: channel.to_numpy() for name, channel in channels.items()}, reference.index)


def for_features(panel: Panel, features: str, target: str | None) -> tuple[Panel, list[int]]:
    """The variables that go in, and the positions among them of those that are scored.

    M is all in and out, S is the target alone, and MS is all in and the target out.
    """
    names = panel.schema.targets
    if features not in ("M", "S", "MS"):
        raise unknown("choice of features", features, ("M", "S", "MS"))
    if target is not None and target not in names:
        raise unknown("column", target, names)
    if features == "M":
        if target is not None:
            raise MorrowError("Features M forecast every column. With a target, choose features S or MS.")
        return panel, list(range(len(names)))
    column = names.index(target or ("OT" if "OT" in names else names[-1]))
    if features == "MS":
        return panel, [column]
    schema = replace(panel.schema, targets=(names[column],))
    return replace(panel, schema=schema, targets=np.ascontiguousarray(panel.targets[..., [column]])), [0]
