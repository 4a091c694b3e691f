"""What to draw of a backtest: its forecasts, over what then happened."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from morrow._report.evidence import Evidence
from morrow._report.outlook import Outlook, named, typical_size
from morrow._report.traces import Fan, Trace, largest, observed

if TYPE_CHECKING:
    from morrow._report.maps import Maps

_MOST_SERIES = 4
_MOST_STEPS = 500
_MOST_WINDOWS = 40


def hindsight(evidence: Evidence, wanted: Sequence[Any] = ()) -> Outlook:
    """The largest series, or those that are `wanted`; and for a grid, maps of the last window."""
    replay = evidence.replay
    sizes = pd.Series(typical_size(replay.actual, 1)).groupby(replay.windows.series).mean()
    series = sizes.index.to_numpy()
    chosen = named(evidence.keys(series), wanted) if wanted else largest(sizes.to_numpy(), _MOST_SERIES)
    maps = _maps(evidence) if replay.source.panel.grid else []
    return Outlook(replayed_traces(evidence, series[chosen]), len(series), maps)


def replayed_traces(evidence: Evidence, series: np.ndarray) -> list[Trace]:
    return [
        _trace(evidence, number, name) for number, name in zip(series, evidence.names(series), strict=True)
    ]


def _trace(evidence: Evidence, series: int, name: str) -> Trace:
    replay, block = evidence.replay, evidence.block
    forecast, columns = replay.forecasts[evidence.model], replay.actual.shape[1]
    rows = _newest_apart(np.flatnonzero(replay.windows.series == series), evidence)
    fans = []
    for row in rows:
        quantiles = dict(zip(evidence.levels, forecast[row].at(evidence.levels).quantiles.T, strict=True))
        fans.append(Fan.of(_times(evidence, row), forecast.mean[row], quantiles))
    last = replay.windows[rows[-1:]]
    end = replace(last, origin=last.origin + replay.gap + columns * block)
    span = int(end.origin[0] - replay.windows.origin[rows[0]]) // block
    return Trace(name, *observed(replay.source, end, span + max(span // 4, 6), block), fans)


def _newest_apart(rows: np.ndarray, evidence: Evidence) -> np.ndarray:
    """As many of one series' windows as stay legible, and none that overlap."""
    origin, steps = evidence.replay.windows.origin, evidence.replay.actual.shape[1] * evidence.block
    kept = [rows[-1]]
    for row in rows[::-1]:
        near = origin[rows[-1]] - origin[row] + steps <= _MOST_STEPS * evidence.block
        if near and origin[row] + steps <= origin[kept[-1]] and len(kept) < _MOST_WINDOWS:
            kept.append(row)
    return np.array(kept[::-1])


def _times(evidence: Evidence, row: int) -> pd.Index:
    replay, window = evidence.replay, evidence.replay.windows[row : row + 1]
    ticks = window.ticks(0, replay.gap + replay.actual.shape[1] * evidence.block)
    return replay.source.layout.times(window.panel, window.item, ticks[:, replay.gap :: evidence.block])


def _maps(evidence: Evidence) -> "list[Maps]":
    from morrow._io.grids.layout import GridLayout
    from morrow._report.maps import MOST_FIELDS, Maps, with_units

    replay = evidence.replay
    panel, layout, windows = replay.source.panel, replay.source.layout, replay.windows
    if not isinstance(layout, GridLayout) or len(layout.axes.space) < 2:
        return []
    rows = np.flatnonzero(windows.origin == windows.origin.max())
    both = np.full((2, panel.channels, replay.actual.shape[1]), np.nan)
    both[:, windows.channel[rows]] = replay.forecasts[evidence.model].mean[rows], replay.actual[rows]
    times, maps = _times(evidence, rows[0]), []
    for variable, name in enumerate(panel.schema.targets[:MOST_FIELDS]):
        forecast, actual = both[:, variable :: panel.variables].transpose(0, 2, 1)
        layers = {"Forecast": forecast, "Actual": actual}
        maps.append(
            Maps.of(
                with_units(name, layout.template.get(name)), times, layers, layout.template, layout.axes.space
            )
        )
    return maps
