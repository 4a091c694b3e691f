"""What a backtest shows: a verdict, and the breakdowns behind it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from morrow._core.arrays import observed_mean
from morrow._core.forecast import Forecast
from morrow._evaluation.backtest import Replay
from morrow._evaluation.backtest_tables import score_table
from morrow._report import words
from morrow._tasks.sums import total
from morrow.models import SeasonalNaive

YARDSTICK = SeasonalNaive.name
_TIE = 0.02
_INTERVALS = ((0.1, 0.9), (0.2, 0.8), (0.3, 0.7), (0.4, 0.6))


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each column of `replay` is a total of `block` steps."""

    replay: Replay
    levels: tuple[float, ...]
    block: int = 1

    @staticmethod
    def of_totals(replay: Replay, levels: tuple[float, ...], block: int) -> "Evidence":
        """`replay`'s horizon is a multiple of `block`. A total that lacks a value is not scored."""
        if block == 1:
            return Evidence(replay, levels)
        starts, never_negative = range(0, replay.actual.shape[1], block), replay.windows.never_negative()
        forecasts = {}
        for name, forecast in replay.forecasts.items():
            covariance = replay.forecasters[name].calibration.covariance
            sums = [total(forecast[:, start : start + block], covariance, never_negative) for start in starts]
            mean, quantiles = np.hstack([s.mean for s in sums]), np.hstack([s.quantiles for s in sums])
            forecasts[name] = Forecast(mean, quantiles, forecast.levels)
        actual = np.add.reduceat(replay.actual, starts, axis=1)
        summed = replace(replay, actual=actual, scale=block * replay.scale, forecasts=forecasts)
        return Evidence(summed, levels, block)

    @cached_property
    def scores(self) -> pd.DataFrame:
        return score_table(self.replay, self.levels).set_index("model")

    @cached_property
    def model(self) -> str:
        """The one that the verdict is about: the best, other than the yardstick."""
        rivals = self.scores[self._measure].drop(YARDSTICK).sort_values(kind="stable")
        return str(next(iter(rivals.index), YARDSTICK))

    @property
    def yardstick(self) -> str:
        member = self.replay.forecasters[YARDSTICK].ensemble.members[0]
        return words.repeating(self.replay.source.panel.calendar, getattr(member.model, "season", None) or 1)

    @property
    def in_units(self) -> bool:
        """Whether plain errors tell the verdict's story, as they do when all the series share one scale."""
        panel = self.replay.source.panel
        return panel.items * panel.variables == 1 or self._measure == "mae"

    @property
    def contested(self) -> bool:
        """Whether the unscaled errors of one variable's many series favour the other side."""
        own, plain = (float(self.scores["mae"][name]) for name in (self.model, YARDSTICK))
        comparable = not self.in_units and self.replay.source.panel.variables == 1
        return comparable and self.tone != "level" and (plain - own) * self.gain < 0

    @cached_property
    def gain(self) -> float:
        """The share by which the model's errors were smaller than the yardstick's."""
        own, plain = (float(self.scores[self._measure][name]) for name in (self.model, YARDSTICK))
        if plain == 0:
            return 0.0 if own <= 1e-9 * np.nanmax(np.abs(self.replay.actual)) else -np.inf
        return 1 - own / plain

    @property
    def tone(self) -> str:
        return "better" if self.gain >= _TIE else "worse" if self.gain <= -_TIE else "level"

    @property
    def verdict(self) -> str:
        windows = f"over {words.counted(self.replay.cutoffs, 'past window')}"
        if self.model == YARDSTICK:
            return f"This is the yardstick itself, {self.yardstick}, scored {windows}."
        if self.tone == "level":
            return f"About as accurate as {self.yardstick}, {windows}."
        if np.isinf(self.gain):
            return f"Worse than {self.yardstick}, which made no error {windows}."
        return f"{words.percent(abs(self.gain))} {self.tone} than {self.yardstick}, {windows}."

    def series_won(self) -> tuple[int, int]:
        """In how many series the model's errors were the smaller, and in how many the two differed."""
        own, plain = (self.by_series(name)["mae"].dropna() for name in (self.model, YARDSTICK))
        return int((own < plain).sum()), int((own != plain).sum())

    def by_series(self, model: str) -> pd.DataFrame:
        """Indexed by `Windows.series`."""
        terms, series = self._terms[model], self.replay.windows.series
        sums = pd.DataFrame({name: np.nansum(term, axis=1) for name, term in terms.items()})
        counts = pd.DataFrame({name: np.isfinite(term).sum(axis=1) for name, term in terms.items()})
        return sums.groupby(series).sum() / counts.groupby(series).sum()

    def by_step(self, model: str) -> np.ndarray:
        return np.asarray(observed_mean(self._terms[model]["mae" if self.in_units else "mase"], 0))

    def worst(self, count: int) -> pd.DataFrame:
        """The series with the largest scaled errors, with their `name` and the yardstick's error, `plain`."""
        table = self.by_series(self.model).assign(plain=self.by_series(YARDSTICK)["mae"])
        table = table.dropna(subset="mae").sort_values(self._measure, ascending=False, kind="stable")[:count]
        return table.assign(name=self.names(table.index.to_numpy()))

    def coverage(self) -> list[tuple[float, float]]:
        """The share of values that each central interval should hold, and the share that it did."""
        forecast, actual = self.replay.forecasts[self.model], self.replay.actual
        outer = [(x, round(1 - x, 6)) for x in self.levels if x < 0.1 and round(1 - x, 6) in self.levels]
        held = []
        for pair in (*outer[:2], *_INTERVALS):
            low, high = np.moveaxis(forecast.at(pair).quantiles, -1, 0)
            inside = ((low <= actual) & (actual <= high)).sum()
            held.append((pair[1] - pair[0], float(inside / np.isfinite(actual).sum())))
        return held

    def keys(self, series: np.ndarray) -> pd.DataFrame:
        source = self.replay.source
        return source.layout.keys(source.panel, *np.divmod(series, source.panel.channels))

    def names(self, series: Sequence[Any] | np.ndarray) -> list[str]:
        panel = self.replay.source.panel
        keys = self.keys(np.asarray(series, int))
        return words.series_names(keys, variable=panel.variables > 1, grid=bool(panel.grid))

    @property
    def _measure(self) -> str:
        """Scaled errors let every series count alike. Constant series have no scale."""
        return "mase" if self.scores["mase"].notna().all() else "mae"

    @cached_property
    def _terms(self) -> dict[str, dict[str, np.ndarray]]:
        kept = ("mae", "mase", "coverage")
        terms = ((name, self.replay.errors(name, (0.5,))) for name in self.replay.forecasts)
        return {name: {score: errors[score] for score in kept} for name, errors in terms}
