"""Whole futures: each step keeps the forecast's distribution, and errs with other steps and series as it did.

This is a Gaussian copula. Its correlation over steps and its correlation over series both come from the
normal scores of the validation errors. The second is a few common factors, never a matrix of all the series.
"""

from dataclasses import dataclass

import numpy as np

from morrow._core.arrays import filled, observed_mean, ratio
from morrow._core.forecast import Forecast, normal_scores
from morrow._core.windows import Windows
from morrow._engine import Forecaster

KNOTS = (0.001, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99, 0.999)
_SCORES = normal_scores(KNOTS)
_WHOLE_HORIZON = 400  # up to so many steps, each pair has a correlation of its own
_FACTORS = 16
_TAIL = np.maximum(_SCORES - _SCORES[KNOTS.index(0.9)], 0)


@dataclass(frozen=True, eq=False)
class Dependence:
    """
    Attributes:
        root: [horizon, horizon], which turns independent steps into correlated ones. A long horizon has only
            a correlation for each lag, and then this is the root of its spectrum, [horizon + 1].
        loadings: [series + 1, factors] of the fitted series; the last row is for any other.
    """

    root: np.ndarray
    loadings: np.ndarray

    @classmethod
    def of(cls, forecaster: Forecaster, across_series: bool = True) -> "Dependence":
        """Without kept errors, as in a file of format 1, the series are independent."""
        errors, by_lag = forecaster.errors, forecaster.calibration.covariance
        by_lag, horizon = by_lag / by_lag[0] if by_lag[0] > 0 else np.eye(len(by_lag))[0], len(by_lag)
        loadings = _loadings(*errors.aligned()) if errors and across_series else np.zeros((1, 0))
        if horizon > _WHOLE_HORIZON:
            spectrum = np.fft.rfft(np.concatenate([by_lag, by_lag[-1:], by_lag[:0:-1]])).real.clip(0)
            return cls(np.sqrt(spectrum / np.fft.irfft(spectrum)[0]), loadings)
        correlation = by_lag[np.abs(np.arange(horizon) - np.arange(horizon)[:, None])]
        if errors:
            scores, worth = errors.scores.astype(float).clip(-4, 4), _worth(errors.ticks, horizon)
            pairs = np.isfinite(scores).T.astype(float) @ np.isfinite(scores)
            products = ratio(filled(scores).T @ filled(scores), pairs)
            found = ratio(products, np.sqrt(np.outer(products.diagonal(), products.diagonal())))
            correlation += worth / (worth + 10) * filled(found - correlation)
        values, vectors = np.linalg.eigh(correlation)
        root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
        return cls(root / np.linalg.norm(root, axis=0), loadings)

    def over_steps(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """Standard normal scores [*shape, horizon] that are correlated along the last axis only."""
        if self.root.ndim == 2:
            return rng.standard_normal((*shape, len(self.root))) @ self.root
        noise = rng.standard_normal((*shape, 2 * len(self.root) - 2))
        return np.fft.irfft(np.fft.rfft(noise) * self.root)[..., : len(self.root) - 1]

    def scores(self, common: np.ndarray, fitted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[series, paths, horizon], given the `common` factors [factors, paths, horizon].

        `fitted` [series] is each one's number in the fitted data, or −1.
        """
        loadings = self.loadings[np.where(fitted < len(self.loadings), fitted, -1)]
        own = np.sqrt((1 - (loadings**2).sum(axis=1)).clip(0))[:, None, None]
        return np.tensordot(loadings, common, 1) + own * self.over_steps(rng, len(fitted), common.shape[1])


def _worth(ticks: np.ndarray, horizon: int) -> float:
    """Roughly how many independent windows start at `ticks`."""
    return float(len(ticks) / len(np.unique(ticks)) * (1 + np.ptp(ticks) / horizon)) ** 0.85


def _loadings(ticks: np.ndarray, series: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """From `scores` [ticks, series, horizon]. The first factor is the correlation that all pairs share.

    What single pairs add to that is shrunk by how much of it so few errors would show by chance.
    """
    rows = scores.transpose(1, 0, 2).reshape(len(series), -1).astype(float).clip(-4, 4)
    rows = filled(rows - observed_mean(rows, 1, True))
    rows = ratio(rows, np.linalg.norm(rows, axis=1, keepdims=True), 0.0)
    count, loadings = len(series), np.zeros((series.max() + 2, 1 + _FACTORS))
    if count < 2:
        return loadings
    vectors, values, _ = np.linalg.svd(rows, full_matrices=False)
    pairs, own = count * (count - 1), (rows**2).sum(axis=1)
    shared = ((rows.sum(axis=0) ** 2).sum() - own.sum()) / pairs
    variety = ((values**4).sum() - (own**2).sum()) / pairs - shared**2
    steps = min(rows.shape[1], np.ptp(ticks) + scores.shape[2])  # windows overlap
    trust = float(np.clip(1 - (1 - shared**2) ** 2 / (steps / 2) / max(variety, 1e-12), 0, 1))
    kept = np.sqrt(trust) * (vectors * values)[:, :_FACTORS]
    lost = shared - ((kept.sum(axis=0) ** 2).sum() - (kept**2).sum()) / pairs
    loadings[:, 0] = np.sqrt(max(shared, 0))
    loadings[series, 0], loadings[series, 1 : 1 + kept.shape[1]] = np.sqrt(max(lost, 0)), kept
    loadings[np.setdiff1d(np.arange(len(loadings)), series), 1:] = 0
    return loadings / np.linalg.norm(loadings, axis=1, keepdims=True).clip(1, None)


def evenly_spread(scores: np.ndarray) -> np.ndarray:
    """[..., paths, steps], in the same order along the paths, but at evenly spaced probabilities.

    So each step's paths have its quantiles, and are not only drawn from them.
    """
    from scipy.special import ndtri

    count = scores.shape[-2]
    if count < 20:  # so few would always be the same ones
        return scores
    even = np.empty_like(scores)
    np.put_along_axis(even, scores.argsort(axis=-2), ndtri((np.arange(count)[:, None] + 0.5) / count), -2)
    return even


def knot_weights(scores: np.ndarray) -> np.ndarray:
    """[..., knots]: how the quantiles at `KNOTS` make up the value at each of these normal scores."""
    return np.stack([np.interp(scores, _SCORES, row) for row in np.eye(len(KNOTS))], axis=-1)


def at_knots(forecast: Forecast, forecaster: Forecaster, windows: Windows) -> np.ndarray:
    """[windows, steps, knots]: the quantiles, within what each series can take.

    Where the mean lies well above what they imply, as with rare sales, the top tenth is raised to carry it.
    """
    knots = forecast.quantile(KNOTS)
    low = np.minimum(forecaster.limits(windows)[0], forecast.quantiles[..., 0])[..., None]
    high = np.maximum(forecaster.limits(windows)[1], forecast.quantiles[..., -1])[..., None]
    knots = knots.clip(low, high)
    shares = knot_weights(normal_scores((np.arange(500) + 0.5) / 500)).mean(axis=0)
    width = knots[..., KNOTS.index(0.9)] - knots[..., KNOTS.index(0.1)]
    lacking = (forecast.mean - knots @ shares - 0.1 * width).clip(0)
    return np.minimum(knots + lacking[..., None] * _TAIL / (_TAIL @ shares), high)


def values_at(knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """From `knots` [series, steps, knots] and `scores` [series, paths, steps] to [series, steps, paths]."""
    place = np.interp(scores, _SCORES, np.arange(len(KNOTS))).transpose(0, 2, 1)
    below = np.minimum(place.astype(np.int64), len(KNOTS) - 2)
    low, high = (np.take_along_axis(knots, below + k, 2) for k in (0, 1))
    return np.minimum(low + (place - below) * (high - low), high)
