"""The forecast of last resort, for a series with next to nothing in a model's context."""

import numpy as np

from morrow._core.arrays import filled, observed_mean
from morrow._core.forecast import DECILES, Forecast, normal_scores
from morrow._core.windows import Windows

_FURTHEST = 100_000
VOLATILITY = 0.25


def repeat_last(windows: Windows, horizon: int, volatility: float = VOLATILITY) -> Forecast:
    """A random walk from the last value. With no change to go by, a step is `volatility` of that value."""
    history = windows.history(min(int(windows.age().max()) + 1, _FURTHEST))
    since = np.isfinite(history)[:, ::-1].argmax(axis=1)
    last = history[np.arange(len(history)), -1 - since]
    change = filled(np.sqrt(observed_mean(np.diff(history) ** 2, 1)), volatility * np.abs(last))
    spread = change[:, None] * np.sqrt(since[:, None] + np.arange(1, horizon + 1))
    mean = np.repeat(last[:, None], horizon, axis=1)
    return Forecast(mean, mean[..., None] + spread[..., None] * normal_scores(DECILES), DECILES)
