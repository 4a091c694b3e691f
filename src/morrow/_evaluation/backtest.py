"""Forecasts made from past cutoffs, set beside what then happened."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from morrow._core.errors import MorrowError
from morrow._core.forecast import Forecast
from morrow._core.panel import Panel
from morrow._core.windows import Windows
from morrow._io.future import Plan
from morrow._io.source import Source, as_predicted
from morrow._scoring.metrics import errors, seasonal_error
from morrow._scoring.streaming import predict_all
from morrow.models._forecaster import Forecaster

MAX_WINDOWS = 20_000
MAX_FORECASTS = 50_000_000

Fit = Callable[[Panel], Forecaster]


@dataclass(frozen=True, eq=False)
class Replay:
    """Every model's forecasts of the same windows, oldest cutoff first.

    Attributes:
        gap: The steps between each origin and the first forecast that is scored.
        actual: [windows, horizon]
        scale: [windows]; the seasonal error of the history at each cutoff.
        forecasters: Each model's last fit.
        skipped: How many windows were asked for that a series had no history or no values for.
    """

    source: Source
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


def replay(
    source: Source,
    fits: Mapping[str, Fit],
    origins: Sequence[np.ndarray],
    *,
    horizon: int,
    gap: int = 0,
    refit: int = 0,
    plan: Plan | None = None,
) -> Replay:
    """Fit before the first cutoff, and again before every `refit`-th one unless that is 0."""
    panel, steps = source.panel, gap + horizon
    if len(origins) * panel.items * panel.channels * horizon * len(fits) > MAX_FORECASTS:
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
            yield replace(cut, panel=as_predicted(source, plan, seen, steps, steps))

    for _ in cuts(0, len(used)):
        pass  # an incomplete plan is refused before any time goes into fitting
    forecasts, forecasters = {}, {}
    for name, fit in fits.items():
        parts = []
        for first, stop in pairwise([*range(0, len(used), refit or len(used)), len(used)]):
            forecasters[name] = fit(panel.until(lengths[used[first]]))
            parts += [predict_all(forecasters[name], cut)[:, gap:steps] for cut in cuts(first, stop)]
        forecasts[name] = Forecast.concatenate(parts, len(windows))

    scale = seasonal_error(windows, panel.calendar.season)
    skipped = len(origins) * int((panel.first_observed < panel.lengths[:, None]).sum()) - len(windows)
    return Replay(
        source,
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
