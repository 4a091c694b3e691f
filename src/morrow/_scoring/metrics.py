"""Errors value by value, and their reduction over any grouping."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from morrow._core.arrays import filled
from morrow._core.forecast import DECILES, Forecast
from morrow._core.windows import Windows

_GATHERED = 1 << 21


def quantile_loss(actual: np.ndarray, quantiles: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    """Twice the pinball loss, averaged over the levels: [...] and [..., levels] to [...]."""
    error = actual[..., None] - quantiles
    return 2 * (error * (np.array(levels) - (error < 0))).mean(axis=-1)


def seasonal_error(windows: Windows, season: int, longest: int | None = None) -> np.ndarray:
    """[windows]: the history's mean absolute seasonal difference; NaN where that gives no scale.

    A history shorter than a season is differenced by one step. The sites of an item share one scale for
    each variable, or cells where almost nothing happens would decide the score.
    """
    _, first, series = np.unique(windows.series, return_index=True, return_inverse=True)
    newest = np.zeros(len(first), np.int64)
    np.maximum.at(newest, series, windows.origin)
    ends, back = replace(windows[first], origin=newest), newest[series] - windows.origin
    length = max(
        2, int(np.minimum(newest.max(initial=0), longest + back.max(initial=0) if longest else np.inf))
    )
    scale, size = np.full(len(windows), np.nan), max(1, _GATHERED // length)
    order = np.argsort(series, kind="stable")
    bounds = np.searchsorted(series[order], np.arange(0, len(first) + size, size))
    for start, (low, high) in zip(range(0, len(first), size), pairwise(bounds), strict=False):
        history, rows = ends[start : start + size].history(length), order[low:high]
        place = (series[rows] - start, length - back[rows])
        scale[rows] = _running_mean_difference(history, season)[place]
        if np.isnan(scale[rows]).any():
            scale[rows] = filled(scale[rows], _running_mean_difference(history, 1)[place])
    scale[scale == 0] = np.nan
    if windows.panel.channels > windows.panel.variables:
        keys = [windows.item, windows.origin, windows.channel % windows.panel.variables]
        scale = pd.Series(scale).groupby(keys).transform("mean").to_numpy()
    return scale


def _running_mean_difference(history: np.ndarray, lag: int) -> np.ndarray:
    """[series, steps + 1]: column k is over the first k steps, so all of a series' origins cost one pass."""
    difference = np.abs(history[:, lag:] - history[:, :-lag])
    count = np.isfinite(difference).cumsum(axis=1)
    means = np.full((len(history), history.shape[1] + 1), np.nan)
    means[:, lag + 1 :] = filled(difference).cumsum(axis=1) / np.where(count > 0, count, np.nan)
    return means


def errors(
    forecast: Forecast, actual: np.ndarray, scale: np.ndarray, levels: tuple[float, ...] = DECILES
) -> dict[str, np.ndarray]:
    """The terms of every score, each [windows, steps] and NaN where undefined. `scale` is [windows].

    Absolute errors are the median's, squared and signed ones the mean's, and coverage is that of the
    interval from 0.1 to 0.9.
    """
    low, median, high = (forecast.quantiles[..., forecast.levels.index(level)] for level in (0.1, 0.5, 0.9))
    absolute, signed = np.abs(median - actual), forecast.mean - actual
    return {
        "mae": absolute,
        "rmse": signed**2,
        "mase": absolute / scale[:, None],
        "sql": quantile_loss(actual, forecast.at(levels).quantiles, levels) / scale[:, None],
        "bias": signed,
        "coverage": np.where(np.isnan(actual), np.nan, (low <= actual) & (actual <= high)),
    }


def reduce(terms: Mapping[str, np.ndarray], keys: pd.DataFrame) -> pd.DataFrame:
    """Scores for each distinct row of `keys`, which has a row for each value of the flattened `terms`."""
    table = pd.DataFrame({name: term.ravel() for name, term in terms.items()})
    groups = table.groupby([keys[name] for name in keys], sort=False, dropna=False, observed=True)
    scores = groups.mean()
    scores["rmse"] = np.sqrt(scores["rmse"])
    scores["points"] = groups["mae"].count()
    scores["unscaled"] = scores["points"] - groups["mase"].count()
    return scores.reset_index(allow_duplicates=True)
