"""Forecasts made from past cutoffs, set beside what then happened, and their scores."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from morrow._core.forecast import Forecast
from morrow._core.messages import MorrowError, Note
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow._engine import FitRequest, Forecaster, fit, predict_windows
from morrow._engine.selection import YARDSTICK
from morrow._evaluation.skill import SkillBootstrap
from morrow._io.future import Plan, as_predicted, supplied
from morrow._io.layout import History
from morrow._scoring import errors, reduce, seasonal_error

MAX_WINDOWS = 20_000
MAX_FORECASTS = 50_000_000

DEFAULT_WINDOWS = 5

Contender = FitRequest | Forecaster  # a fit to make before the cutoffs, or one to use as it is
BREAKDOWNS = ("series", "step", "cutoff", "rollup")
_FORECAST_COLUMNS = ("model", "cutoff", "actual")
_SCORE_COLUMNS = (
    "model", "mae", "rmse", "mase", "sql", "bias", "coverage", "skill", "points", "unscaled",
    "wape", "mape", "skill_low", "skill_high",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Hindcasts:
    """Every model's forecasts of the same windows, oldest cutoff first.

    Attributes:
        gap: The steps between each origin and the first forecast that is scored.
        actual: [windows, horizon]
        scale: [windows]; the seasonal error of the history at each cutoff.
        forecasters: Each model's last fit.
        skipped: How many windows were asked for that a series had no history or no values for.
    """

    history: History
    levels: tuple[float, ...]
    windows: Windows
    gap: int
    actual: np.ndarray
    scale: np.ndarray
    forecasts: dict[str, Forecast]
    forecasters: dict[str, Forecaster]
    cutoffs: int
    skipped: int

    def errors(self, model: str, levels: tuple[float, ...]) -> dict[str, np.ndarray]:
        """The terms of each score, [windows, horizon], with the quantile loss taken over `levels`."""
        return errors(self.forecasts[model], self.actual, self.scale, levels)


def named(contenders: Sequence[Contender], horizon: int, levels: tuple[float, ...]) -> dict[str, Contender]:
    """Each under a name of its own, and the yardstick too, which alone is called plain seasonal-naive.

    Nothing that the models are told, such as a context, may move the yardstick.
    """
    plain = FitRequest(model=YARDSTICK, horizon=horizon, levels=levels)
    found: dict[str, Contender] = {}
    seen = Counter([YARDSTICK.name])
    for one in contenders:
        if isinstance(one, FitRequest) and one.model == YARDSTICK:
            found[YARDSTICK.name] = plain
        elif one not in found.values():
            name = one.model.name if isinstance(one, FitRequest) else one.name
            seen[name] += 1
            found[name if seen[name] == 1 else f"{name} ({seen[name]})"] = one
    return found | {YARDSTICK.name: plain}


def default_windows(panel: Panel, steps: int, stride: int) -> int:
    """Fewer than usual where more would take over half of a typical series."""
    return int(np.clip((np.median(panel.lengths) / 2 - steps) // stride + 1, 1, DEFAULT_WINDOWS))


def realised_notes(panel: Panel) -> list[Note]:
    names = ", ".join(supplied(panel.schema))
    text = f"The realised values of {names} were used, as if predicted without error."
    return [Note(text, "future")] if names else []


def rolling_origins(panel: Panel, steps: int, windows: int, step: int) -> list[np.ndarray]:
    """Each item's history length at each cutoff, counted from its own end. The last window ends the data."""
    if panel.lengths.max() <= steps:
        raise MorrowError(
            f"The longest series has {panel.lengths.max()} steps, too few to hold back {steps} for a "
            "backtest. Shorten the horizon, or give more history."
        )
    if windows > MAX_WINDOWS:
        raise MorrowError(f"A backtest takes at most {MAX_WINDOWS:,} windows; got {windows:,}.")
    return [panel.lengths - steps - back * step for back in reversed(range(windows))]


def hindcast(
    history: History,
    contenders: Mapping[str, Contender],
    origins: Sequence[np.ndarray],
    *,
    levels: tuple[float, ...],
    horizon: int,
    gap: int = 0,
    refit: int = 0,
    plan: Plan | None = None,
) -> Hindcasts:
    """Fit before the first cutoff, and again before every `refit`-th one unless that is 0."""
    panel, steps = history.panel, gap + horizon
    if len(origins) * panel.items * panel.channels * horizon * len(contenders) > MAX_FORECASTS:
        raise MorrowError(
            f"A backtest holds at most {MAX_FORECASTS:,} forecasts. Use fewer windows or series."
        )
    lengths = np.stack(origins)
    windows, cutoff = _possible(panel, lengths, gap, steps)
    used, starts = np.unique(cutoff, return_index=True)
    if not len(used):
        raise MorrowError("No cutoff has both history before it and values after it. Choose other cutoffs.")
    bounds = [*starts, len(windows)]

    def cuts(first: int, stop: int) -> Iterator[Windows]:
        """The windows of some used cutoffs: all together, unless each has covariates of its own."""
        if plan is None:
            yield windows[bounds[first] : bounds[stop]]
            return
        for k in range(first, stop):
            cut = windows[bounds[k] : bounds[k + 1]]
            seen = np.where(np.isin(np.arange(panel.items), cut.item), lengths[used[k]], 0)
            yield replace(cut, panel=as_predicted(history, plan, seen, steps, steps))

    for _ in cuts(0, len(used)):
        pass  # an incomplete plan is refused before any time goes into fitting
    forecasts, forecasters = {}, {}
    for name, one in contenders.items():
        parts = []
        for first, stop in pairwise([*range(0, len(used), refit or len(used)), len(used)]):
            forecasters[name] = (
                one if isinstance(one, Forecaster) else fit(panel.until(lengths[used[first]]), one)
            )
            parts += [
                predict_windows(forecasters[name], cut, levels)[:, gap:steps] for cut in cuts(first, stop)
            ]
        forecasts[name] = Forecast.concatenate(parts, len(windows))

    scale = seasonal_error(windows, panel.calendar.season)
    skipped = len(origins) * int((panel.first_observed < panel.lengths[:, None]).sum()) - len(windows)
    return Hindcasts(
        history,
        levels,
        windows,
        gap,
        windows.labels(steps)[:, gap:],
        scale,
        forecasts,
        forecasters,
        len(used),
        skipped,
    )


def _possible(panel: Panel, lengths: np.ndarray, gap: int, steps: int) -> tuple[Windows, np.ndarray]:
    """From [cutoffs, items]: the windows with history and an answer, and the number of each one's cutoff."""
    cutoff, item = np.nonzero((lengths > 0) & (lengths < panel.lengths))
    windows = Windows.at(panel, item, lengths[cutoff, item])
    kept = (windows.age() > 0) & np.isfinite(windows.labels(steps)[:, gap:]).any(axis=1)
    return windows[kept], np.repeat(cutoff, panel.channels)[kept]


def forecast_table(past: Hindcasts) -> pd.DataFrame:
    layout, panel, windows = past.history.layout, past.history.panel, past.windows
    horizon = past.actual.shape[1]
    ticks = windows.ticks(0, past.gap + horizon)[:, past.gap :]
    times, frames = layout.times(panel, windows.item, ticks), []
    cutoffs = cutoff_times(past).repeat(horizon)
    for name, forecast in past.forecasts.items():
        frame = layout.long(
            panel, windows.item, windows.channel, times, forecast.at(past.levels), _FORECAST_COLUMNS
        )
        frame.insert(0, "model", name)
        frame.insert(frame.columns.get_loc("variable") - 1, "cutoff", cutoffs)
        frame.insert(frame.columns.get_loc("mean"), "actual", past.actual.ravel())
        # The hour that the clocks skip in spring is a tick, but not a time.
        frames.append(frame[panel.calendar.floor(times) == ticks.ravel()] if panel.calendar.slack else frame)
    return pd.concat(frames, ignore_index=True)


def cutoff_times(past: Hindcasts) -> pd.Index:
    """[windows]: the last time that each forecast saw."""
    return past.history.layout.times(past.history.panel, past.windows.item, past.windows.ticks(1, 0))


def score_table(past: Hindcasts, breakdown: str | None = None) -> pd.DataFrame:
    keys = _keys(past, breakdown)
    group = keys.groupby(list(keys), sort=False, dropna=False, observed=True).ngroup().to_numpy()
    plain = past.errors(YARDSTICK.name, past.levels)
    yardstick, bootstrap = reduce(plain, keys), SkillBootstrap(past.windows, group, plain["sql"])
    tables = []
    for name in past.forecasts:
        terms = plain if name == YARDSTICK.name else past.errors(name, past.levels)
        table = yardstick if name == YARDSTICK.name else reduce(terms, keys)
        skill = 1 - table["sql"] / yardstick["sql"].where(yardstick["sql"] > 0)
        low, high = bootstrap.interval(terms["sql"])
        table = table.assign(
            model=name, skill=skill, skill_low=np.minimum(low, skill), skill_high=np.maximum(high, skill)
        )
        tables.append(table[["model", *(keys if breakdown else ()), *_SCORE_COLUMNS[1:]]])
    return pd.concat(tables, ignore_index=True)


def _keys(past: Hindcasts, breakdown: str | None) -> pd.DataFrame:
    windows, horizon = past.windows, past.actual.shape[1]
    if breakdown == "series":
        keys = past.history.layout.keys(past.history.panel, windows.item, windows.channel, _SCORE_COLUMNS)
        return keys.iloc[np.repeat(np.arange(len(keys)), horizon)].reset_index(drop=True)
    if breakdown == "rollup":
        if not (rollup := windows.panel.rollup):
            raise MorrowError("These series have no levels to score. Give the backtest a hierarchy.")
        return pd.DataFrame({"rollup": np.array(rollup.levels)[rollup.level[windows.item]].repeat(horizon)})
    if breakdown == "step":
        return pd.DataFrame({"step": np.tile(past.gap + 1 + np.arange(horizon), len(windows))})
    if breakdown == "cutoff":
        return pd.DataFrame({"cutoff": cutoff_times(past).repeat(horizon)})
    return pd.DataFrame({"all": np.zeros(past.actual.size, np.int8)})
