"""Centring and rescaling each window, in float64, so that 1e9 + sin(t) is as easy as sin(t)."""

from dataclasses import dataclass

import numpy as np

from morrow._core.arrays import Array, double, filled, last_observed, namespace, observed_mean, single
from morrow._core.forecast import DECILES, Forecast

_RESOLUTION = 1e-13  # below this share of the level, a deviation is rounding
_LEAST_CHANGE = 0.01
_FOREIGN = 10.0
_LARGEST_LABEL = 1e9  # its square is still a float32


@dataclass(frozen=True)
class Scale:
    """`centre` and `spread` have the history's shape, with a time axis of 1.

    A flat history has a spread of 0: it is forecast as itself, and teaches nothing.
    """

    centre: Array
    spread: Array

    @classmethod
    def of(cls, history: Array) -> "Scale":
        """The mean and deviation of the observed values of `history`, [n, time, ...]."""
        xp = namespace(history)
        centre = observed_mean(history, 1, keepdims=True)
        spread = xp.sqrt(observed_mean((history - centre) ** 2, 1, keepdims=True))
        return cls(centre, xp.where(spread > _RESOLUTION * xp.abs(centre), spread, 0.0))

    @classmethod
    def of_changes(cls, history: Array, lag: int) -> "Scale":
        """As `of`, but the spread is the mean absolute change over `lag` steps.

        That is about the size of a forecast's error, so series that are easy and hard weigh alike.
        """
        xp, plain = namespace(history), cls.of(history)
        change = observed_mean(xp.abs(history[:, lag:] - history[:, :-lag]), 1, keepdims=True)
        change = xp.maximum(filled(change, plain.spread), _LEAST_CHANGE * plain.spread)
        return cls(plain.centre, xp.where(plain.spread > 0, change, 0.0))

    def inputs(self, values: Array) -> Array:
        """Normalised, in float32. Missing values stay NaN."""
        xp = namespace(values)
        return single((values - self.centre) / xp.where(self.spread > 0, self.spread, 1.0))

    def labels(self, values: Array) -> Array:
        """As `inputs`, but NaN throughout where the history was flat."""
        scaled = (values - self.centre) / namespace(values).where(self.spread > 0, self.spread, float("nan"))
        return single(scaled.clip(-_LARGEST_LABEL, _LARGEST_LABEL))

    def restore(self, outputs: Array) -> Array:
        """From normalised [n, horizon, ..., outputs] to the data's units. NaN where the history is empty."""
        return self.centre[..., None] + filled(self.spread)[..., None] * double(outputs)


def within_reach(labels: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Normalised `labels` [n, horizon], as NaN in windows that end up far beyond anything in their history.

    No weights could foresee such a leap, and in units of so calm a history it would swamp every pooled error.
    """
    extent = filled(np.abs(history)).max(axis=1) * (1 + labels.shape[1] / history.shape[1])
    leaps = filled(np.abs(labels)).max(axis=1) > _FOREIGN * extent
    return np.where(leaps[:, None], np.nan, labels)


def seasonally_filled(values: Array, season: int) -> Array:
    """[n, steps], with each gap filled by the mean of its slot in the season, or else by the last value."""
    whole = values.shape[1] // season * season
    usual = observed_mean(values[:, -whole:].reshape(-1, whole // season, season), 1)
    usual = filled(usual, filled(last_observed(values))[:, None])
    return filled(values, usual[:, np.arange(-values.shape[1], 0) % season])


def as_forecast(outputs: Array) -> Forecast:
    """From [n, horizon, outputs]: a mean and then the deciles, or one value that stands for them all."""
    xp = namespace(outputs)
    if outputs.shape[-1] == 1:
        return Forecast(outputs[..., 0], xp.concat([outputs] * len(DECILES), axis=-1), DECILES)
    return Forecast(outputs[..., 0], xp.sort(outputs[..., 1:], axis=-1, stable=False), DECILES)
