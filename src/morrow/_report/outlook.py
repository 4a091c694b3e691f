"""What to draw of a forecast, taken from the result as the caller got it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from morrow._core.arrays import observed_mean
from morrow._core.errors import MorrowError, unknown
from morrow._core.windows import Windows
from morrow._io.layout import Source
from morrow._report.traces import Fan, Total, Trace, dated_by, largest, lead_in, observed, totals_name
from morrow._report.words import series_names

if TYPE_CHECKING:
    from morrow._report.maps import Maps

MOST_SERIES = 6


@dataclass(frozen=True, eq=False)
class Outlook:
    """`traces` are a few of the `series` that there are. A grid has `maps` too. `remark` is a caption."""

    traces: list[Trace]
    series: int
    maps: "list[Maps]" = field(default_factory=list)
    remark: str = ""


@dataclass(frozen=True)
class Columns:
    """What each column of a table forecast is. Nixtla-style columns leave out a lone `variable`."""

    keys: list[str]
    time: str
    mean: str
    quantiles: dict[float, str]

    @staticmethod
    def of(frame: pd.DataFrame) -> "Columns":
        names = [str(name) for name in frame.columns]
        mean = next((name for name in ("mean", "morrow") if name in names[1:]), None)
        leading = [name for name in names[: names.index(mean)] if name != "variable"] if mean else []
        if not mean or not leading or frame.empty or {"model", "cutoff", "actual"} <= {*names}:
            raise MorrowError(
                "This table is not a forecast, which has ids, a time, variable, mean and quantiles. "
                "Give plot a forecast, a fitted model, a backtest or a grid."
            )
        quantiles = {float(name): name for name in names if re.fullmatch(r"0\.\d+|\de-\d+", name)}
        for name in names:
            if end := re.fullmatch(r"morrow-(lo|hi)-([\d.]+)", name):
                quantiles[0.5 + float(end[2]) / (200 if end[1] == "hi" else -200)] = name
        return Columns(leading[:-1] + ["variable"] * ("variable" in names), leading[-1], mean, quantiles)

    def first_times(self, frame: pd.DataFrame) -> pd.Index:
        """Those of the first series."""
        return _times(frame[self.time][_numbered(frame[self.keys]) == 0].sort_values())


def outlook(result: Any, source: Source | None, total: Total = None, wanted: Sequence[Any] = ()) -> Outlook:
    """`result` is a pandas frame or a Dataset, and `source` its history. The default is the largest."""
    if not isinstance(result, pd.DataFrame):
        from morrow._report.grid_outlook import grid_outlook

        return grid_outlook(result, source, total, wanted)
    columns = Columns.of(result)
    series = _numbered(result[columns.keys])
    keys = result[columns.keys].iloc[np.unique(series, return_index=True)[1]]
    sizes = result[columns.mean].abs().groupby(series).mean().to_numpy()
    chosen = named(keys, wanted) if wanted else largest(sizes, MOST_SERIES)
    names = _names(keys, source, chosen)
    traces = []
    for name, number, window in zip(names, chosen, _histories(keys.iloc[chosen], source), strict=True):
        rows = result[series == number].sort_values(columns.time, kind="stable")
        quantiles = {level: rows[column].to_numpy(float) for level, column in columns.quantiles.items()}
        fan = Fan.of(_times(rows[columns.time]), rows[columns.mean].to_numpy(float), quantiles)
        traces.append(forecast_trace(name, fan, source, window, total))
    return Outlook(traces, len(keys), remark=totals_remark(source, total))


def forecast_trace(name: str, fan: Fan, source: Source | None, series: Windows | None, total: Total) -> Trace:
    if source is None or series is None:
        return Trace(name, fan.times[:0], np.empty(0), [fan])
    return Trace(name, *observed(source, series, lead_in(source, len(fan.times), total), total), [fan])


def totals_remark(source: Source | None, total: Total) -> str:
    return (
        f"The values are {totals_name(source, total)}, each dated by its {dated_by(source, total)}."
        if source and total is not None
        else ""
    )


def named(keys: pd.DataFrame, wanted: Sequence[Any]) -> np.ndarray:
    """The rows of `keys` that have one of `wanted` as an id or as their variable."""
    texts, rows = keys.astype(str), []
    for name in wanted:
        found = np.flatnonzero((texts == str(name)).any(axis=1))
        if not len(found):
            raise unknown("series", name, pd.unique(texts.to_numpy().ravel("F")))
        rows.append(found[:MOST_SERIES])
    return pd.unique(np.concatenate(rows))


def typical_size(values: np.ndarray, axis: int) -> np.ndarray:
    return np.asarray(observed_mean(np.abs(values.astype(float)), axis))


def _numbered(keys: pd.DataFrame) -> np.ndarray:
    if not keys.shape[1]:
        return np.zeros(len(keys), int)
    return keys.groupby(list(keys), sort=False, dropna=False, observed=True).ngroup().to_numpy()


def _names(keys: pd.DataFrame, source: Source | None, chosen: np.ndarray) -> list[str]:
    if "variable" not in keys:
        keys = keys.assign(variable=source.panel.schema.targets[0] if source else "forecast")
    return series_names(keys.iloc[chosen], variable=keys["variable"].nunique() > 1)


def _histories(keys: pd.DataFrame, source: Source | None) -> list[Windows | None]:
    """Where each of `keys` ends in `source`. Ids match as text, since a file may have changed their type."""
    if source is None:
        return [None] * len(keys)
    ends = Windows.last(source.panel)
    held = source.layout.keys(source.panel, ends.item, ends.channel).iloc[:, : keys.shape[1]].astype(str)
    rows = (np.flatnonzero((held.to_numpy() == key).all(axis=1)) for key in keys.astype(str).to_numpy())
    return [ends[row[:1]] if len(row) else None for row in rows]


def _times(column: pd.Series) -> pd.Index:
    """A forecast that was read back from CSV holds its times as text; one from polars may hold dates."""
    if column.dtype.kind in "iufM" or hasattr(column.iloc[0], "calendar"):
        return pd.Index(column)
    try:
        return pd.DatetimeIndex([pd.Timestamp(time).tz_localize(None) for time in column])
    except (TypeError, ValueError) as error:
        raise MorrowError(
            f"The forecast's column {column.name!r} does not hold times. Keep the columns in Morrow's order."
        ) from error
