"""Held-out windows with their answers: what early stopping, weighting and calibration are judged on."""

import math
import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from morrow._core.arrays import filled, observed_mean
from morrow._core.forecast import Forecast
from morrow._core.windows import Windows
from morrow._scoring.fallback import repeat_last
from morrow._scoring.metrics import quantile_loss, seasonal_error
from morrow._scoring.streaming import Predicts, predict_all

_SCALE_HISTORY = 4096
_LARGEST_SHARE, _LEAST_CAP = 0.05, 3.0
_RECENT = 64


@dataclass(frozen=True, eq=False)
class Validation:
    """`actual` is [windows, horizon], and `scale` [windows] makes the series' errors comparable."""

    windows: Windows
    actual: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, windows: Windows, horizon: int) -> "Validation | None":
        """Windows with no answer are left out; None if that leaves none."""
        actual = windows.labels(horizon)
        answered = np.isfinite(actual).any(axis=1)
        if not answered.any():
            return None
        windows, actual = windows[answered], actual[answered]
        _, first, series = np.unique(windows.series, return_index=True, return_inverse=True)
        ends = Windows(
            windows.panel,
            windows.item[first],
            windows.panel.lengths[windows.item[first]],
            windows.channel[first],
        )
        season = windows.panel.calendar.season
        scale = seasonal_error(ends, season, _SCALE_HISTORY)[series]
        # A series that repeats exactly has no seasonal error, yet must still tell good models from bad.
        spread = np.maximum(np.nanstd(actual, axis=1), 1e-3 * np.nanmax(np.abs(actual), axis=1))
        spread = np.where(spread > 0, spread, 1.0)
        scale = np.where(scale > 1e-9 * spread, scale, spread)
        return cls(windows, actual, scale * _excess(windows, actual, scale, series))

    def __getitem__(self, index: np.ndarray) -> "Validation":
        return Validation(self.windows[index], self.actual[index], self.scale[index])

    def stretches(self) -> np.ndarray:
        """[windows]: a number shared by the windows that start within the same horizon of time."""
        ticks = self.windows.panel.starts[self.windows.item] + self.windows.origin
        return np.unique(ticks // self.actual.shape[1], return_inverse=True)[1]

    @cached_property
    def evidence(self) -> float:
        """Roughly how many independent windows these are worth.

        Series at one time count by their root, and all the sites of an item by at most 2: they err together.
        """
        windows, stretch = self.windows, self.stretches()
        panel = windows.panel
        series = windows.item * panel.variables + windows.channel % panel.variables
        counts = np.bincount(np.unique(np.stack([stretch, series]), axis=1)[0])
        return float(np.sqrt(counts * min(panel.channels / panel.variables, 4)).sum())

    def thinned(self, size: int, joint: bool = False) -> "Validation":
        """About `size` windows, the same ones every time. With `joint`, whole frames are kept."""
        return self if len(self.windows) <= size else self[self.sample(size, joint)]

    def sample(self, size: int, joint: bool) -> np.ndarray:
        """[windows]: which ones `thinned` keeps."""
        windows = self.windows
        unit = np.arange(len(windows))
        if joint:
            frame = windows.item * (windows.origin.max() + 1) + windows.origin
            _, unit = np.unique(frame, return_inverse=True)
        units = int(unit.max()) + 1
        kept = np.random.default_rng(0).permutation(units)[: max(1, units * size // len(windows))]
        return np.isin(unit, kept)

    def loss(self, forecast: Forecast) -> float:
        """The scaled quantile loss of a forecast of these windows. NaN if the forecast has a gap."""
        terms = quantile_loss(self.actual, forecast.quantiles, forecast.levels) / self.scale[:, None]
        return float(terms[np.isfinite(self.actual)].mean())

    def forecast(self, predictor: Predicts) -> Forecast:
        """A window deep in a gap, which gets no forecast, is forecast as it would be in use."""
        forecast = predict_all(predictor, self.windows)
        blank = np.flatnonzero(np.isnan(forecast.mean[:, 0]))
        blank = blank[
            np.isnan(self.windows[blank].history(1)[:, 0])
        ]  # any other NaN is the predictor's fault
        if len(blank):
            plain = repeat_last(self.windows[blank], predictor.horizon)
            forecast.mean[blank], forecast.quantiles[blank] = plain.mean, plain.quantiles
        return forecast

    def score(self, predictor: Predicts) -> float:
        return self.loss(self.forecast(predictor))

    def affordable(self, predictor: Predicts, seconds: float) -> int:
        """How many of the windows `predictor` can forecast in so long, judged from ever larger samples."""
        count, size = len(self.windows), 1
        while math.isfinite(seconds):
            sample, started = self.thinned(size, predictor.joint).windows, time.monotonic()
            predict_all(predictor, sample)
            spent = max(time.monotonic() - started, 1e-6)
            possible, size = int(len(sample) * seconds / spent), 8 * len(sample)
            if possible >= count or spent > seconds / 16 or len(sample) == count:
                return min(max(possible, 1), count)
        return count


def _excess(windows: Windows, actual: np.ndarray, scale: np.ndarray, series: np.ndarray) -> np.ndarray:
    """[windows]: what keeps any one series' errors from outweighing the rest, where it is far harder.

    A series is as hard as its answers are far from its recent mean. It may count for three ordinary series,
    or for a twentieth of them all.
    """
    misses = observed_mean(np.abs(actual - observed_mean(windows.history(_RECENT), 1, True)), 1) / scale
    hardness = np.bincount(series, filled(misses)) / np.bincount(series)
    ordinary = np.sort(hardness[hardness > 0])
    if len(ordinary) < 2:
        return np.ones(len(windows))
    cap = ordinary[: int(0.9 * len(ordinary))].mean() * max(_LEAST_CAP, _LARGEST_SHARE * len(ordinary))
    return np.maximum(hardness / cap, 1)[series]
