"""From a predictor's quantiles to intervals that held on validation windows, at any levels."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from morrow._core import policy
from morrow._core.arrays import Array, interpolation, namespace, placed_like
from morrow._core.forecast import DECILES, Forecast, from_median, normal_scores
from morrow._scoring import Validation

_PRIOR_STRETCH = 1.1  # a model's own intervals come from data that it has seen, and run narrow
_DECILE_RANGE = float(np.ptp(normal_scores(DECILES)))


@dataclass(frozen=True, eq=False)
class Calibration:
    """
    Attributes:
        levels: The deciles, and any other levels that were asked for.
        stretch: [horizon, levels]; multiplies each quantile's distance from the median.
        covariance: [horizon]; of standardised errors 0, 1, 2, … steps apart. Totals are built from it.
    """

    levels: tuple[float, ...]
    stretch: np.ndarray
    covariance: np.ndarray

    def __post_init__(self) -> None:
        sizes = len(self.covariance), len(self.levels)
        if self.stretch.shape != sizes or not set(DECILES) <= set(self.levels):
            raise ValueError("the calibration's sizes disagree")

    @classmethod
    def assumed(cls, horizon: int, levels: tuple[float, ...]) -> "Calibration":
        """For data too short to hold anything out."""
        levels = tuple(sorted({*levels, *DECILES}))
        covariance = 0.3 + 0.7 * 0.5 ** np.arange(horizon)
        return cls(levels, np.full((horizon, len(levels)), _PRIOR_STRETCH), covariance)

    @classmethod
    def measured(cls, forecast: Forecast, validation: Validation, levels: tuple[float, ...]) -> "Calibration":
        trust = validation.evidence / (validation.evidence + policy.CALIBRATION_DOUBT)
        return cls.assumed(validation.actual.shape[1], levels).revised(forecast, validation, trust)

    def revised(self, forecast: Forecast, validation: Validation, trust: float) -> "Calibration":
        """Moved the share `trust` of the way to what `validation` shows.

        Both ends of an interval share a stretch, since a bias in one period seldom lasts into the next.
        """
        floor = np.where(validation.windows.never_negative(), 0.0, -np.inf)
        found = _stretches(forecast, validation, floor, self.levels)
        stretch = self.stretch ** (1 - trust) * found**trust
        calibrated = replace(self, stretch=stretch).apply(forecast, floor == 0)
        covariance = _covariance(calibrated, validation.actual)
        return Calibration(self.levels, stretch, trust * covariance + (1 - trust) * self.covariance)

    def towards(self, other: "Calibration", share: float) -> "Calibration":
        """With its stretches moved so far towards those of `other`, whose levels may differ."""
        theirs = other.stretch @ interpolation(other.levels, self.levels)
        return replace(self, stretch=self.stretch ** (1 - share) * theirs**share)

    def allowing_for_ignorance(self, length: int, evidence: float) -> "Calibration":
        """Wider where the horizon is long beside the `length` of the history, and `evidence` is thin.

        Members give the errors of a model that is known. A trend or a season from so few steps is not.
        """
        doubt = policy.CALIBRATION_DOUBT / (evidence + policy.CALIBRATION_DOUBT)
        reach = np.sqrt(np.arange(1, len(self.stretch) + 1) * len(self.stretch)) / max(length, 1)
        return replace(
            self, stretch=self.stretch * (1 + policy.IGNORANCE * doubt * reach.clip(0, 0.4))[:, None]
        )

    def including(self, levels: tuple[float, ...]) -> "Calibration":
        """With more levels, each stretched like its neighbours."""
        if set(levels) <= set(self.levels):
            return self
        levels = tuple(sorted({*levels, *self.levels}))
        return Calibration(levels, self.stretch @ interpolation(self.levels, levels), self.covariance)

    def apply(self, forecast: Forecast, never_negative: Array | None) -> Forecast:
        """`never_negative` is [windows]."""
        xp = namespace(forecast.mean)
        median = forecast.quantiles[..., forecast.levels.index(0.5), None]
        offsets = from_median(forecast.quantiles, forecast.levels, self.levels)
        offsets = offsets * placed_like(self.stretch, median)
        quantiles = xp.sort(median + offsets, axis=-1, stable=False)
        if never_negative is None:
            return Forecast(forecast.mean, quantiles, self.levels)
        return Forecast(
            xp.where(never_negative[:, None] & (forecast.mean < 0), 0.0, forecast.mean),
            xp.where(never_negative[:, None, None] & (quantiles < 0), 0.0, quantiles),
            self.levels,
        )


@dataclass(frozen=True, eq=False)
class ValidationErrors:
    """What happened on validation windows, as normal scores of the calibrated forecast.

    If that was right they are standard normal, and what is left is how steps and series err together.

    Attributes:
        ticks, series: [windows]; each origin's tick, and the series' number in the fitted data.
        scores: [windows, horizon]; NaN where nothing was observed.
    """

    ticks: np.ndarray
    series: np.ndarray
    scores: np.ndarray

    def __post_init__(self) -> None:
        if self.scores.ndim != 2 or not self.ticks.shape == self.series.shape == self.scores.shape[:1]:
            raise ValueError("the validation errors' sizes disagree")

    @classmethod
    def of(cls, forecast: Forecast, validation: Validation, calibration: Calibration) -> "ValidationErrors":
        """Of the newest origins, whole, as far as there is room."""
        from scipy.special import ndtri

        windows = validation.windows
        ticks = windows.ticks(0, 1)[:, 0]
        kept = np.lexsort((windows.series, -ticks))
        if (rollup := windows.panel.rollup) and (windows.item < rollup.series).any():
            kept = kept[windows.item[kept] < rollup.series]
        kept = kept[: max(1, policy.KEPT_ERRORS // forecast.mean.shape[1])]
        calibrated, actual = (
            calibration.apply(forecast[kept], windows[kept].never_negative()),
            validation.actual[kept],
        )
        # A value that has a probability of its own, such as zero sales, takes the middle of it.
        level = (calibrated.cdf(actual) + calibrated.cdf(np.nextafter(actual, -np.inf))) / 2
        return cls(ticks[kept], windows.series[kept], ndtri(level.clip(1e-9, 1 - 1e-9)).astype("f2"))

    def aligned(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct ticks and series, and the scores as [ticks, series, horizon], NaN where unjudged."""
        (ticks, row), (series, column) = (
            np.unique(x, return_inverse=True) for x in (self.ticks, self.series)
        )
        block = np.full((len(ticks), len(series), self.scores.shape[1]), np.nan, "f4")
        block[row, column] = self.scores
        return ticks, series, block


def deviation(forecast: Forecast) -> np.ndarray:
    """[windows, steps]: the standard deviation of a normal distribution with the same 80 % interval."""
    low, high = (forecast.quantiles[..., forecast.levels.index(level)] for level in (0.1, 0.9))
    return (high - low) / _DECILE_RANGE


def _stretches(
    forecast: Forecast, validation: Validation, floor: np.ndarray, levels: tuple[float, ...]
) -> np.ndarray:
    """[horizon, levels]: the best stretch for a few buckets of steps, pooled halfway and interpolated."""
    horizon, rng = validation.actual.shape[1], np.random.default_rng(0)
    tails = sorted({round(min(level, 1 - level), 6) for level in levels} - {0.5})
    tails = tails if len(tails) <= 8 else [tails[round(k)] for k in np.linspace(0, len(tails) - 1, 8)]
    edges = np.unique(
        np.round(np.linspace(0, 1, policy.CALIBRATION_BUCKETS + 1) ** 1.7 * horizon).astype(int)
    )
    centres, found = [], []
    for start, stop in pairwise(edges):
        window, step = np.nonzero(np.isfinite(validation.actual[:, start:stop]))
        kept = rng.permutation(len(window))[: policy.CALIBRATION_VALUES]
        window, step = window[kept], step[kept] + start
        if len(window):
            quantiles, scale = forecast.quantiles[window, step], validation.scale[window]
            median = quantiles[:, forecast.levels.index(0.5)]
            error, room = ((x - median) / scale for x in (validation.actual[window, step], floor[window]))
            pairs = [(x, from_median(quantiles, forecast.levels, (x, 1 - x)).T / scale) for x in tails]
            found.append([_best_log_stretch(error, offsets, room, tail) for tail, offsets in pairs])
            centres.append((start + stop - 1) / 2)
    logs = np.array(found)
    logs = logs.mean(axis=0) + (logs - logs.mean(axis=0)) * validation.evidence / (validation.evidence + 30)
    by_step = interpolation(centres, np.arange(horizon)).T @ logs
    distances = np.minimum(levels, 1 - np.array(levels))
    return np.exp(by_step @ interpolation(tails, distances))


def _best_log_stretch(error: np.ndarray, offsets: np.ndarray, room: np.ndarray, tail: float) -> float:
    """Minimises the pinball loss of an interval's ends, `offsets` [2, values], coarsely and then finely."""
    error, offsets, room = (array.astype("f4") for array in (error, offsets, room))
    levels, best = np.array([[tail], [1 - tail]], "f4"), 0.0

    def loss(log_stretch: float) -> float:
        miss = error - np.maximum(float(np.exp(log_stretch)) * offsets, room)
        return float((miss * levels - np.minimum(miss, 0)).sum())

    for width in (0.75, 0.15, 0.03):
        best = min((best + width * k for k in (0, -1, 1, -2, 2, -3, 3)), key=loss)
    return best


def _covariance(forecast: Forecast, actual: np.ndarray) -> np.ndarray:
    spread, horizon = deviation(forecast), actual.shape[1]
    spread = np.maximum(spread, 0.2 * spread.mean(axis=1, keepdims=True))
    errors = np.clip((actual - forecast.mean) / np.where(spread > 0, spread, np.nan), -4, 4)

    def by_lag(values: np.ndarray) -> np.ndarray:
        return np.fft.irfft((np.abs(np.fft.rfft(values, 2 * horizon)) ** 2).sum(axis=0))[:horizon]

    return by_lag(np.nan_to_num(errors)) / np.maximum(by_lag(np.isfinite(errors).astype(float)), 1)
