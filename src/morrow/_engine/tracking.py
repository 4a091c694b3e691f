"""How a blend follows each series: its members forecast that series' newest steps again, and are judged.

Validation weighs the members over all series and over the past. This moves weight to those that suit one
series now, as after a change of level, and widens an interval that has just been far too narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from morrow._core.arrays import Array, double, filled, namespace, placed_like, ratio, seen
from morrow._core.forecast import DECILES, Forecast

_MEDIAN = DECILES.index(0.5)
_LONGEST = 60
_LUCK = 0.3  # losses that differ by less, in logs, mostly differ by chance
_LOSS_OF_A_WIDTH = 0.24  # the quantile loss of a right normal forecast, over its 80 % interval's width


@dataclass(frozen=True)
class Tracking:
    """
    Attributes:
        backs: How many steps before the origin each earlier forecast is made.
        keenness: A member's weight is divided by this power of its recent loss.
        tolerance: How many times too narrow an interval may have been before it is widened. It is narrowed
            only past the square of that, since calm spells are commoner than shocks.
    """

    backs: tuple[int, ...]
    keenness: float
    tolerance: float

    def __post_init__(self) -> None:
        if not (0 < len(self.backs) <= 4 and all(0 < back <= _LONGEST for back in self.backs)):
            raise ValueError("it tracks from too far back")

    @classmethod
    def of(cls, horizon: int, keenness: float, tolerance: float) -> "Tracking":
        far = min(max(horizon, 4), _LONGEST)
        return cls((far // 3, far), keenness, tolerance)

    def weights(
        self, prior: Sequence[float], earlier: Sequence[Sequence[Forecast] | None], history: Array
    ) -> list[Array]:
        """[n, 1] for each member. One with no `earlier` forecasts keeps its place among the others."""
        losses = {k: self._loss(own, history) for k, own in enumerate(earlier) if own}
        usual = sum(prior[k] * loss for k, loss in losses.items()) / sum(prior[k] for k in losses)
        xp = namespace(usual)
        raw = []
        for k, weight in enumerate(prior):
            excess = xp.log(0.1 + 0.9 * filled(ratio(losses.get(k, usual), usual), 1.0))
            raw.append(weight * xp.exp(-self.keenness * excess * xp.abs(excess) / (xp.abs(excess) + _LUCK)))
        total = sum(raw)
        return [weight / total for weight in raw]

    def rescaled(self, forecast: Forecast, earlier: Sequence[Forecast], history: Array) -> Forecast:
        """`forecast`, as much wider or narrower as the blend's `earlier` forecasts say, beyond the tolerance."""
        xp = namespace(history)
        widths = [one.quantiles[..., -1] - one.quantiles[..., 0] for one in earlier]
        expected = _LOSS_OF_A_WIDTH * self._mean(widths, history)
        now = _LOSS_OF_A_WIDTH * (forecast.quantiles[..., -1] - forecast.quantiles[..., 0])
        expected = xp.maximum(filled(expected), filled(self._mean([now] * len(earlier), history)))
        excess = filled(ratio(self._loss(earlier, history), expected), 1.0)
        wider = xp.sqrt((excess / self.tolerance).clip(1, 9))
        narrower = xp.sqrt((excess * self.tolerance**2).clip(0.25, 1))
        median = forecast.quantiles[..., _MEDIAN, None]
        return Forecast(
            forecast.mean, median + (forecast.quantiles - median) * (wider * narrower)[..., None], DECILES
        )

    def _loss(self, earlier: Sequence[Forecast], history: Array) -> Array:
        """[n, 1]: the quantile loss of forecasts from each of `backs`."""
        terms = []
        for forecast, actual in zip(earlier, self._answers(history, earlier[0].mean.shape[1]), strict=True):
            error = actual[..., None] - forecast.quantiles[:, : actual.shape[1]]
            slope = placed_like(np.array(DECILES), error) - double(error < 0)
            terms.append(2 * namespace(error).mean(error * slope, axis=-1))
        return self._mean(terms, history)

    def _mean(self, terms: Sequence[Array], history: Array) -> Array:
        """[n, 1]: over the steps that have an answer. The earlier origin counts as much as the later."""
        xp, total, count = namespace(history), 0.0, 0.0
        for term, actual in zip(terms, self._answers(history, max(x.shape[1] for x in terms)), strict=True):
            term = term[:, : actual.shape[1]] + 0 * actual
            total = total + xp.mean(filled(term), axis=1, keepdims=True)
            count = count + xp.mean(seen(term), axis=1, keepdims=True)
        return ratio(total, count)

    def _answers(self, history: Array, horizon: int) -> list[Array]:
        return [history[:, -back:][:, :horizon] for back in self.backs]
