"""Forecasts of sums. Quantiles do not add: errors partly cancel, by as much as they did in validation."""

import numpy as np

from morrow._core.forecast import Forecast, normal_scores
from morrow.models._calibration import deviation


def total(forecast: Forecast, covariance: np.ndarray, never_negative: np.ndarray) -> Forecast:
    """The sum over all the steps of `forecast`, as a forecast of one step.

    If the errors moved in lockstep, the quantiles would add. If they were many and independent, the sum
    would be normal. The result lies between the two, according to how much the errors cancel.
    """
    spread, steps = deviation(forecast), forecast.mean.shape[1]
    power = np.abs(np.fft.rfft(spread, 2 * steps)) ** 2
    products = np.fft.irfft(power)[:, :steps]  # [windows, lag]: the sum of spread[i] * spread[i + lag]
    pairs = np.where(np.arange(steps) == 0, 1, 2)
    variance = np.maximum(products @ (pairs * covariance[:steps]), 0.25 * covariance[0] * products[:, 0])
    in_lockstep = covariance[0] * spread.sum(axis=1) ** 2
    ratio = np.sqrt(np.minimum(variance / np.where(in_lockstep > 0, in_lockstep, 1), 1))[:, None]

    mean = forecast.mean.sum(axis=1, keepdims=True)
    added = forecast.quantiles.sum(axis=1) - mean
    normal = np.sqrt(variance)[:, None] * normal_scores(forecast.levels)
    quantiles = mean + ratio**2 * added + (1 - ratio) * normal
    quantiles = np.where(never_negative[:, None], np.maximum(quantiles, 0), quantiles)
    return Forecast(mean, quantiles[:, None], forecast.levels)
