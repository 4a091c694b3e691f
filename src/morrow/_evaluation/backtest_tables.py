"""A backtest's forecasts and scores, under the caller's names."""

import numpy as np
import pandas as pd

from morrow._evaluation.backtest import Replay
from morrow._scoring.metrics import reduce
from morrow.models import SeasonalNaive

BREAKDOWNS = ("series", "step", "cutoff")
_FORECAST_COLUMNS = ("model", "cutoff", "actual")
_SCORE_COLUMNS = ("model", "mae", "rmse", "mase", "sql", "bias", "coverage", "skill", "points", "unscaled")


def forecast_table(replay: Replay, levels: tuple[float, ...]) -> pd.DataFrame:
    layout, panel, windows = replay.source.layout, replay.source.panel, replay.windows
    horizon = replay.actual.shape[1]
    ticks = windows.ticks(0, replay.gap + horizon)[:, replay.gap :]
    times, frames = layout.times(panel, windows.item, ticks), []
    cutoffs = cutoff_times(replay).repeat(horizon)
    for name, forecast in replay.forecasts.items():
        frame = layout.long(
            panel, windows.item, windows.channel, times, forecast.at(levels), _FORECAST_COLUMNS
        )
        frame.insert(0, "model", name)
        frame.insert(frame.columns.get_loc("variable") - 1, "cutoff", cutoffs)
        frame.insert(frame.columns.get_loc("mean"), "actual", replay.actual.ravel())
        # The hour that the clocks skip in spring is a tick, but not a time.
        frames.append(frame[panel.calendar.floor(times) == ticks.ravel()] if panel.calendar.slack else frame)
    return pd.concat(frames, ignore_index=True)


def cutoff_times(replay: Replay) -> pd.Index:
    """[windows]: the last time that each forecast saw."""
    return replay.source.layout.times(replay.source.panel, replay.windows.item, replay.windows.ticks(1, 0))


def score_table(replay: Replay, levels: tuple[float, ...], breakdown: str | None = None) -> pd.DataFrame:
    keys = _keys(replay, breakdown)
    tables = {name: reduce(replay.errors(name, levels), keys) for name in replay.forecasts}
    yardstick = tables[SeasonalNaive.name]["sql"]
    for name, table in tables.items():
        table.insert(0, "model", name)
        table.insert(
            table.columns.get_loc("points"), "skill", 1 - table["sql"] / yardstick.where(yardstick > 0)
        )
    return pd.concat(tables.values(), ignore_index=True).drop(columns=[] if breakdown else keys.columns)


def _keys(replay: Replay, breakdown: str | None) -> pd.DataFrame:
    windows, horizon = replay.windows, replay.actual.shape[1]
    if breakdown == "series":
        keys = replay.source.layout.keys(replay.source.panel, windows.item, windows.channel, _SCORE_COLUMNS)
        return keys.iloc[np.repeat(np.arange(len(keys)), horizon)].reset_index(drop=True)
    if breakdown == "step":
        return pd.DataFrame({"step": np.tile(replay.gap + 1 + np.arange(horizon), len(windows))})
    if breakdown == "cutoff":
        return pd.DataFrame({"cutoff": cutoff_times(replay).repeat(horizon)})
    return pd.DataFrame({"all": np.zeros(replay.actual.size, np.int8)})
