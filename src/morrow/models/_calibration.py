"""From a predictor's deciles to intervals that held on validation windows, at any levels."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from morrow._core.arrays import Array, beside, namespace
from morrow._core.forecast import DECILES, Forecast, normal_scores
from morrow._scoring.validation import Validation

_MEDIAN = DECILES.index(0.5)
_BUCKETS = 5
_VALUES = 20_000
_DOUBT = 4.0  # with this many independent windows, the measured stretch and the prior weigh the same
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
        """Both ends of an interval share a stretch: a bias in one period seldom lasts into the next."""
        horizon = validation.actual.shape[1]
        prior = cls.assumed(horizon, levels)
        trust = validation.evidence / (validation.evidence + _DOUBT)
        floor = np.where(validation.windows.never_negative(), 0.0, -np.inf)
        found = _stretches(forecast, validation, floor, prior.levels)
        stretch = prior.stretch ** (1 - trust) * found**trust
        calibrated = cls(prior.levels, stretch, prior.covariance).apply(forecast, floor == 0)
        covariance = _covariance(calibrated, validation.actual)
        return cls(prior.levels, stretch, trust * covariance + (1 - trust) * prior.covariance)

    def including(self, levels: tuple[float, ...]) -> "Calibration":
        """With more levels, each stretched like its neighbours."""
        if set(levels) <= set(self.levels):
            return self
        levels = tuple(sorted({*levels, *self.levels}))
        return Calibration(levels, self.stretch @ _interpolation(self.levels, levels), self.covariance)

    def apply(self, forecast: Forecast, never_negative: Array) -> Forecast:
        """`never_negative` is [windows]."""
        xp, median = namespace(forecast.mean), forecast.quantiles[..., _MEDIAN, None]
        offsets = _offsets(forecast.quantiles, self.levels) * beside(self.stretch, median)
        quantiles = xp.sort(median + offsets, axis=-1, stable=False)
        return Forecast(
            xp.where(never_negative[:, None] & (forecast.mean < 0), 0.0, forecast.mean),
            xp.where(never_negative[:, None, None] & (quantiles < 0), 0.0, quantiles),
            self.levels,
        )


def deviation(forecast: Forecast) -> np.ndarray:
    """[windows, steps]: the standard deviation of a normal distribution with the same 80 % interval."""
    low, high = (forecast.quantiles[..., forecast.levels.index(level)] for level in (0.1, 0.9))
    return (high - low) / _DECILE_RANGE


def _interpolation(known: Any, wanted: Any) -> np.ndarray:
    """[known, wanted]: the matrix that interpolates linearly, and holds the end values beyond the ends."""
    return np.stack([np.interp(wanted, known, row) for row in np.eye(len(known))])


def _offsets(deciles: Array, levels: tuple[float, ...]) -> Array:
    """Each level's distance from the median: linear in normal scores, between deciles and beyond them."""
    offsets = deciles - deciles[..., _MEDIAN, None]
    if levels == DECILES:
        return offsets
    known, wanted = normal_scores(DECILES), normal_scores(levels)
    mixture = _interpolation(known, wanted)
    return offsets @ beside(mixture * np.maximum(np.abs(wanted) / known[-1], 1), offsets)


def _stretches(
    forecast: Forecast, validation: Validation, floor: np.ndarray, levels: tuple[float, ...]
) -> np.ndarray:
    """[horizon, levels]: the best stretch for a few buckets of steps, pooled halfway and interpolated."""
    horizon, rng = validation.actual.shape[1], np.random.default_rng(0)
    tails = sorted({round(min(level, 1 - level), 6) for level in levels} - {0.5})
    tails = tails if len(tails) <= 8 else [tails[round(k)] for k in np.linspace(0, len(tails) - 1, 8)]
    edges = np.unique(np.round(np.linspace(0, 1, _BUCKETS + 1) ** 1.7 * horizon).astype(int))
    centres, found = [], []
    for start, stop in pairwise(edges):
        window, step = np.nonzero(np.isfinite(validation.actual[:, start:stop]))
        kept = rng.permutation(len(window))[:_VALUES]
        window, step = window[kept], step[kept] + start
        if len(window):
            deciles, scale = forecast.quantiles[window, step], validation.scale[window]
            error, room = (
                (x - deciles[:, _MEDIAN]) / scale for x in (validation.actual[window, step], floor[window])
            )
            pairs = [(tail, _offsets(deciles, (tail, 1 - tail)).T / scale) for tail in tails]
            found.append([_best_log_stretch(error, offsets, room, tail) for tail, offsets in pairs])
            centres.append((start + stop - 1) / 2)
    logs = np.array(found)
    logs = logs.mean(axis=0) + (logs - logs.mean(axis=0)) * validation.evidence / (validation.evidence + 30)
    by_step = _interpolation(centres, np.arange(horizon)).T @ logs
    distances = np.minimum(levels, 1 - np.array(levels))
    return np.exp(by_step @ _interpolation(tails, distances))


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
