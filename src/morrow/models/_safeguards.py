"""Checks of any model's calibrated forecast against the history that it was made from.

Each first picks out the few windows that it could concern, so that ordinary ones cost next to nothing.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from morrow._core.arrays import filled, observed_mean
from morrow._core.forecast import Forecast
from morrow._core.windows import Windows

_RECENT = 4  # the newest steps, on which a model may be tried again
_FAR = 3.0
_WIDTH_OVER_DRIFT = 3.2  # a normal's 80 % interval, over its mean absolute value
_VARIOGRAM_STEPS, _MOST_LAGS = 2048, 16


def lost_track(forecast: Forecast, windows: Windows, predict: Callable[[Windows], Forecast]) -> np.ndarray:
    """[windows]: where the series has left all that the model knows, as one that explodes does.

    The forecast then begins far from the last value. So does one of a holiday or a promotion, so the model is
    also tried on the newest steps: it must miss each by far more than its interval and than their change.
    """
    recent = windows.history(2 * _RECENT)
    changes = np.abs(np.diff(recent))
    lost = _misses(forecast, recent[:, -1], changes[:, -_RECENT:].max(axis=1))
    for back in range(1, _RECENT + 1):
        if len(rows := np.flatnonzero(lost)):
            earlier = replace(windows[rows], origin=windows.origin[rows] - back)
            change = changes[rows, _RECENT - back : 2 * _RECENT - back].max(axis=1)
            lost[rows] = _misses(predict(earlier), recent[rows, -back], change)
    return lost


def _misses(forecast: Forecast, value: np.ndarray, change: np.ndarray) -> np.ndarray:
    low, median, high = forecast[:, :1].at((0.1, 0.5, 0.9)).quantiles[:, 0].T
    return np.abs(median - value) > np.maximum(_FAR * change, (high - low) * _FAR / 2) + 1e-9 * np.abs(value)


def widened_over_gaps(forecast: Forecast, windows: Windows) -> Forecast:
    """After a gap of g steps at the end of a history, step h lies h + g past the last value.

    Its interval grows by as much as the series itself drifts further in h + g steps than in h, but not
    past the width that this drift alone would give.
    """
    rows = np.flatnonzero(np.isnan(windows.history(1)[:, 0]) & (windows.age() > 0))
    if not len(rows):
        return forecast
    gapped, horizon = windows[rows], forecast.mean.shape[1]
    season = windows.panel.calendar.season
    season = season if 4 * season <= _VARIOGRAM_STEPS else 1
    history = gapped.history(-(-min(_VARIOGRAM_STEPS, int(gapped.age().max())) // season) * season)
    gap, steps = np.isfinite(history)[:, ::-1].argmax(axis=1, keepdims=True), np.arange(1, horizon + 1)
    drift = _variogram(history, season)
    near, far = (
        np.take_along_axis(drift, np.minimum(lags, drift.shape[1]) - 1, 1)
        for lags in (steps + 0 * gap, steps + gap)
    )
    low, median, high = np.moveaxis(forecast[rows].at((0.1, 0.5, 0.9)).quantiles[..., None], 2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        growth = np.fmin(far / near, _WIDTH_OVER_DRIFT * far / (high - low)[..., 0])
    growth = filled(growth, 1.0).clip(1, 1 + gap / steps)
    wider = median + (forecast.quantiles[rows] - median) * growth[..., None]
    forecast.quantiles[rows] = np.where(gapped.never_negative()[:, None, None], np.maximum(wider, 0), wider)
    return forecast


def _variogram(history: np.ndarray, season: int) -> np.ndarray:
    """[n, lags]: how far the seasonally adjusted `history` moves in up to 1, 2, … steps."""
    cycles = history.reshape(len(history), -1, season)
    usual = filled(observed_mean(cycles, 1, keepdims=True))
    enough = np.isfinite(history).sum(axis=1)[:, None, None] >= 3 * season
    adjusted = (cycles - usual * enough).reshape(history.shape)
    lags = np.unique(np.geomspace(1, _VARIOGRAM_STEPS // 2, _MOST_LAGS).round()).astype(int)
    moves = np.zeros((len(history), len(lags)))
    for k, lag in enumerate(lags[lags < history.shape[1]]):
        change = np.abs(adjusted[:, lag:] - adjusted[:, :-lag])
        moves[:, k] = np.where(np.isfinite(change).sum(axis=1) >= lag, observed_mean(change, 1), 0)
    every = np.arange(1, lags[-1] + 1)
    return np.maximum.accumulate(moves, axis=1) @ np.stack(
        [np.interp(every, lags, row) for row in np.eye(len(lags))]
    )


def with_plausible_mean(forecast: Forecast, windows: Windows, context: int) -> Forecast:
    """Only a tenth of the distribution lies beyond each end of the 80 % interval.

    So the mean may lie outside it by the interval's width, plus a tenth of the way to the history's extreme.
    That leaves room for skewed and intermittent series.
    """
    low, high = (forecast.quantiles[..., forecast.levels.index(level)] for level in (0.1, 0.9))
    outside = (forecast.mean > high) | (forecast.mean < low)
    if len(rows := np.flatnonzero(outside.any(axis=1))):
        history, low, high = windows[rows].history(context), low[rows], high[rows]
        least, most = np.fmin.reduce(history, 1, keepdims=True), np.fmax.reduce(history, 1, keepdims=True)
        forecast.mean[rows] = forecast.mean[rows].clip(
            low - (high - low) - 0.1 * np.fmax(low - least, 0),
            high + (high - low) + 0.1 * np.fmax(most - high, 0),
        )
    return forecast
